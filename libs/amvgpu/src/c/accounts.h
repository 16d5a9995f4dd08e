// The budget that a container's processes share through one mapped file.
//
// A process owns a slot for as long as it holds a record lock on that slot's entry in `owners`.
// The kernel drops the lock when the process dies or execs, does not pass it to a forked child
// and forgets it at a reboot. So no PID is ever stored, and none can be mistaken.
#pragma once
#include "settings.h"

#define SLOTS 1024
#define ACCOUNTS_MAGIC UINT64_C(0x0001555047564d41) // "AMVGPU", then version 1

// ../amvgpu/accounts.py reads `magic`, `owners` and `charges`.
struct accounts {
    uint64_t magic;
    uint64_t joins;
    // In use only when limits come from the environment.
    uint64_t limits[MAX_DEVICES];
    // 0, or a turn number above 16 bits of the holder's slot plus one.
    _Alignas(64) uint64_t lock;
    // The sums of `charges`, kept so that an allocation's cost is the same with many processes.
    uint64_t totals[MAX_DEVICES];
    // 0, or a number that no other member of the slot has had.
    _Alignas(4096) uint64_t owners[SLOTS];
    uint64_t charges[SLOTS][MAX_DEVICES];
};

// One process's place in the file. Its threads take turns at using this.
struct member {
    struct accounts *file;
    long fd; // negative while `file` is private memory
    unsigned slot;
    uint64_t identity, turn;
    uint64_t held[MAX_DEVICES];
};

// accounts_file.c
// Maps the file and takes a slot, or else falls back on `spare` and a budget of its own.
// A process that is not `limited` creates no file and reports no failure.
void connect_member(struct member *member, struct accounts *spare, bool limited);
bool slot_is_held(const struct member *member, unsigned slot);
bool owns_slot(const struct member *member);
// Empties the slots of dead processes. `totals` stays too high until a recount.
void evict_dead(const struct member *member);

// accounts_lock.c
void lock_accounts(struct member *member);
void unlock_accounts(struct member *member);
void recount(struct accounts *file);

// accounts.c
// Without a limits file, `limits` becomes what the running members agreed on.
void join_accounts(struct member *member, uint64_t limits[MAX_DEVICES]);
bool charge_accounts(struct member *member, unsigned position, uint64_t bytes, uint64_t limit);
void credit_accounts(struct member *member, unsigned position, uint64_t bytes);
// What the living members hold.
uint64_t accounts_usage(struct member *member, unsigned position);
