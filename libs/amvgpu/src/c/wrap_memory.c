// Wrappers of the allocators whose memory hipFree releases.
#include "charge.h"

static struct charge memory_charge(const struct library *hip, void **out) {
    return (struct charge){hip, KIND_MEMORY, current_position(hip), out, hip->hipFree, 0};
}

int on_hipMalloc(const struct library *hip, void **out, size_t size) {
    struct charge charge = memory_charge(hip, out);
    if (!charge_up_to(&charge, size))
        return refuse(&charge);
    // hipMallocManaged rejects the size 0, which hipMalloc accepts.
    if (process_at(STAGE_JOINED)->oversubscribe && size) {
        if (hip->hipMallocManaged)
            return charge_settle(&charge, hip->hipMallocManaged(out, size, HIP_ATTACH_GLOBAL));
        static bool warned;
        if (!__atomic_exchange_n(&warned, true, __ATOMIC_RELAXED))
            say(LOG_WARN, "HIP_OVERSUBSCRIBE has no effect: this HIP lacks hipMallocManaged");
    }
    return charge_settle(&charge, hip->hipMalloc(out, size));
}

int on_hipMallocManaged(const struct library *hip, void **out, size_t size, unsigned flags) {
    struct charge charge = memory_charge(hip, out);
    if (!charge_up_to(&charge, size))
        return refuse(&charge);
    return charge_settle(&charge, hip->hipMallocManaged(out, size, flags));
}

int on_hipExtMallocWithFlags(const struct library *hip, void **out, size_t size, unsigned flags) {
    struct charge charge = memory_charge(hip, out);
    if (!charge_up_to(&charge, size))
        return refuse(&charge);
    return charge_settle(&charge, hip->hipExtMallocWithFlags(out, size, flags));
}

// An overflow stays larger than any limit.
static uint64_t area(uint64_t width, uint64_t rows) {
    uint64_t bytes = 0;
    return __builtin_mul_overflow(width, rows, &bytes) ? UINT64_MAX : bytes;
}

// Only HIP knows the pitch, so the padding is reserved afterwards.
static int settle_pitched(struct charge *charge, int status, const size_t *pitch, uint64_t rows) {
    if (status == HIP_OK && charge->bytes && pitch && !charge_up_to(charge, area(*pitch, rows)))
        return charge_undo(charge);
    return charge_settle(charge, status);
}

int on_hipMallocPitch(const struct library *hip, void **out, size_t *pitch, size_t width,
                      size_t height) {
    struct charge charge = memory_charge(hip, out);
    if (!charge_up_to(&charge, area(width, height)))
        return refuse(&charge);
    return settle_pitched(&charge, hip->hipMallocPitch(out, pitch, width, height), pitch, height);
}

int on_hipMemAllocPitch(const struct library *hip, void **out, size_t *pitch, size_t width,
                        size_t height, unsigned item) {
    struct charge charge = memory_charge(hip, out);
    if (!charge_up_to(&charge, area(width, height)))
        return refuse(&charge);
    int status = hip->hipMemAllocPitch(out, pitch, width, height, item);
    return settle_pitched(&charge, status, pitch, height);
}

int on_hipMalloc3D(const struct library *hip, struct pitched *out, struct extent extent) {
    uint64_t rows = area(extent.height, extent.depth), bytes = area(extent.width, rows);
    if (!out || bytes == UINT64_MAX)
        return hip->hipMalloc3D(out, extent);
    struct charge charge = memory_charge(hip, &out->pointer);
    if (!charge_up_to(&charge, bytes))
        return refuse(&charge);
    return settle_pitched(&charge, hip->hipMalloc3D(out, extent), &out->pitch, rows);
}

int on_hipFree(const struct library *hip, void *pointer) {
    struct release release = release_begin(KIND_MEMORY, pointer);
    return release_settle(&release, hip->hipFree(pointer));
}
