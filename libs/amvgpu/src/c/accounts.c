// Charges and credits. A process's own `held` is the truth, and its slot only a copy of that, so
// the file mends itself after anything that leaves it mapped.
#include "accounts.h"

// Untouched, and so free, unless the file cannot be used.
static struct accounts spare;

static bool is_listed(const struct member *member) {
    return __atomic_load_n(&member->file->owners[member->slot], __ATOMIC_RELAXED) ==
           member->identity;
}

// Under the lock.
static void publish(struct member *member) {
    struct accounts *file = member->file;
    for (unsigned position = 0; position < MAX_DEVICES; position++)
        file->charges[member->slot][position] = member->held[position];
    member->identity = ++file->joins | UINT64_C(1) << 63;
    __atomic_store_n(&file->owners[member->slot], member->identity, __ATOMIC_RELEASE);
    recount(file);
}

// A process loses its slot by closing descriptors that it did not open.
static void keep_slot(struct member *member) {
    if (!owns_slot(member))
        connect_member(member, &spare, true);
    else if (is_listed(member))
        return;
    lock_accounts(member);
    publish(member);
    unlock_accounts(member);
}

// Under the lock. Limits last as long as a process that uses them, not as long as the file.
static void agree_on_limits(struct member *member, uint64_t limits[MAX_DEVICES]) {
    struct accounts *file = member->file;
    bool alone = true;
    for (unsigned slot = 0; slot < SLOTS; slot++)
        alone &= slot == member->slot || !__atomic_load_n(&file->owners[slot], __ATOMIC_RELAXED);
    for (unsigned position = 0; position < MAX_DEVICES; position++) {
        if (alone || !file->limits[position])
            file->limits[position] = limits[position];
        limits[position] = file->limits[position];
    }
}

void join_accounts(struct member *member, uint64_t limits[MAX_DEVICES]) {
    bool limited = false;
    for (unsigned position = 0; position < MAX_DEVICES; position++)
        limited |= limits[position] != 0;
    connect_member(member, &spare, limited);
    lock_accounts(member);
    if (!has_limits_file())
        agree_on_limits(member, limits);
    publish(member);
    unlock_accounts(member);
}

static void enter(struct member *member) {
    if (!is_listed(member))
        keep_slot(member);
    lock_accounts(member);
}

static void enter_without_the_dead(struct member *member) {
    keep_slot(member);
    evict_dead(member);
    lock_accounts(member);
    recount(member->file);
}

static bool charge_and_leave(struct member *member, unsigned position, uint64_t bytes,
                             uint64_t limit) {
    uint64_t *total = &member->file->totals[position], *held = &member->held[position];
    // Whatever is written to the file, this process alone stays within the limit.
    bool fits = bytes <= limit && *total <= limit - bytes && *held <= limit - bytes;
    if (fits) {
        member->file->charges[member->slot][position] = *held += bytes;
        *total += bytes;
    }
    unlock_accounts(member);
    return fits;
}

bool charge_accounts(struct member *member, unsigned position, uint64_t bytes, uint64_t limit) {
    enter(member);
    if (charge_and_leave(member, position, bytes, limit))
        return true;
    // Looking for the dead takes system calls, so it waits until it could change the answer.
    enter_without_the_dead(member);
    return charge_and_leave(member, position, bytes, limit);
}

void credit_accounts(struct member *member, unsigned position, uint64_t bytes) {
    enter(member);
    uint64_t *total = &member->file->totals[position];
    member->file->charges[member->slot][position] = member->held[position] -= bytes;
    *total -= smaller(*total, bytes);
    unlock_accounts(member);
}

uint64_t accounts_usage(struct member *member, unsigned position) {
    enter_without_the_dead(member);
    uint64_t total = member->file->totals[position];
    unlock_accounts(member);
    return total;
}
