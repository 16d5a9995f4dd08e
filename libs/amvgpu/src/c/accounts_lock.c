// The lock between processes. It costs no system call when free, and outlives no holder.
#include "accounts.h"
#include <time.h>

#define SPINS 200
#define YIELDS 8
// A living process holds the lock for nanoseconds, unless it is stopped or being debugged.
#define PATIENCE_NS INT64_C(2000000000)

void recount(struct accounts *file) {
    uint64_t totals[MAX_DEVICES] = {0};
    for (unsigned slot = 0; slot < SLOTS; slot++)
        if (__atomic_load_n(&file->owners[slot], __ATOMIC_ACQUIRE))
            for (unsigned position = 0; position < MAX_DEVICES; position++)
                totals[position] += file->charges[slot][position];
    for (unsigned position = 0; position < MAX_DEVICES; position++)
        file->totals[position] = totals[position];
}

static uint64_t ticket(const struct member *member) {
    return member->turn << 16 | (member->slot + 1);
}

static bool swap(struct member *member, uint64_t from, uint64_t to) {
    return __atomic_compare_exchange_n(&member->file->lock, &from, to, 0, __ATOMIC_ACQ_REL,
                                       __ATOMIC_RELAXED);
}

static int64_t now(void) {
    struct timespec time = {0};
    sys(clock_gettime, CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

// Waits for this one hold to end. False if it is not going to.
static bool outwait(const struct member *member, uint64_t hold) {
    const uint64_t slot = (hold & 0xffff) - 1;
    int64_t since = 0;
    for (unsigned round = 0; __atomic_load_n(&member->file->lock, __ATOMIC_RELAXED) == hold;
         round++) {
        if (round < SPINS) {
            spin_once();
        } else if (round < SPINS + YIELDS) {
            sys(sched_yield, 0);
        } else {
            since = since ?: now();
            // A hold from this very slot was its previous owner's.
            if (slot >= SLOTS || slot == member->slot || !slot_is_held(member, (unsigned)slot) ||
                now() - since > PATIENCE_NS)
                return false;
            struct timespec nap = {.tv_nsec = (long)smaller(round - SPINS, 100) * 10000};
            sys(nanosleep, &nap);
        }
    }
    return true;
}

void lock_accounts(struct member *member) {
    member->turn++;
    while (!swap(member, 0, ticket(member))) {
        uint64_t hold = __atomic_load_n(&member->file->lock, __ATOMIC_RELAXED);
        if (hold && !outwait(member, hold) && swap(member, hold, ticket(member))) {
            // The holder may have stopped between its slot and the total.
            recount(member->file);
            return;
        }
    }
}

void unlock_accounts(struct member *member) {
    // If the lock was taken from this process, it may since have written an outdated total.
    while (!swap(member, ticket(member), 0)) {
        lock_accounts(member);
        recount(member->file);
    }
}
