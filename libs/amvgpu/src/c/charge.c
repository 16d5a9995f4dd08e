// Reserve, call HIP, then record or roll back.
#include "charge.h"

bool charge_up_to(struct charge *charge, uint64_t bytes) {
    // HIP answers for a null output and for no bytes, without allocating.
    if (!limit_at(charge->position) || !charge->out || bytes <= charge->bytes)
        return true;
    if (!reserve(charge->position, bytes - charge->bytes))
        return false;
    charge->bytes = bytes;
    return true;
}

int refuse(const struct charge *charge) {
    // What hipGetLastError reports, and for how long, differs between releases. A request that
    // HIP itself refuses gets that right for all of them.
    const struct library *hip = charge->hip;
    void *pointer = NULL;
    if (hip->hipMalloc && hip->hipMalloc(&pointer, IMPOSSIBLE_SIZE) == HIP_OK && hip->hipFree)
        hip->hipFree(pointer);
    if (charge->out)
        *charge->out = NULL;
    return HIP_OUT_OF_MEMORY;
}

int charge_undo(struct charge *charge) {
    if (charge->undo)
        charge->undo(*charge->out);
    give_back(charge->position, charge->bytes);
    return refuse(charge);
}

int charge_settle(struct charge *charge, int status) {
    if (!charge->bytes)
        return status;
    if (status != HIP_OK || !*charge->out) {
        give_back(charge->position, charge->bytes);
        return status;
    }
    struct record record = {.key = *charge->out,
                            .bytes = charge->bytes,
                            .kind = (uint8_t)charge->kind,
                            .position = (uint8_t)charge->position,
                            .copy = charge->hip->copy};
    return remember(record) ? status : charge_undo(charge);
}

struct release release_begin(enum kind kind, const void *key) {
    struct release release;
    release.known = recall(kind, key, 0, -1, &release.record);
    return release;
}

int release_settle(const struct release *release, int status) {
    if (!release->known)
        return status;
    const struct record *record = &release->record;
    struct record restored;
    if (status == HIP_OK && !record->references)
        give_back(record->position, record->bytes);
    else if (status != HIP_OK && !recall(record->kind, record->key, 0, 1, &restored))
        remember(*record);
    return status;
}
