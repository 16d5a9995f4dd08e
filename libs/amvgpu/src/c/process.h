// Everything that belongs to one process. The kernel zeroes it in a forked child, mutex and all,
// so a fork needs neither a handler nor a getpid() on each call.
#pragma once
#include "accounts.h"
#include "table.h"

struct process {
    uint32_t mutex;
    uint32_t stage;
    // Fixed once the process has joined.
    uint64_t limits[MAX_DEVICES];
    uint8_t positions[MAX_DEVICES];
    bool oversubscribe;
    // Under the mutex.
    struct member member;
    struct table table;
    uint32_t serial;
    bool has_refused;
};

enum stage {
    STAGE_JOINED = 1, // it has a slot, which is how the watchdog sees it
    STAGE_ORDERED,    // HIP has read its device lists
};

// The process, brought to at least that stage.
struct process *process_at(enum stage stage);
struct process *lock_process(void);
void unlock_process(struct process *process);

// ledger.c
// The position of one of this process's HIP devices.
unsigned position_of_device(int device);
// 0 for none.
uint64_t limit_at(unsigned position);
uint64_t usage_at(unsigned position);
bool reserve(unsigned position, uint64_t bytes);
void give_back(unsigned position, uint64_t bytes);
// Stores a record with one reference. False if there is no memory for it.
bool remember(struct record record);
// Copies a record out, having added `change` (-1, 0 or 1) to its references. One left with none
// is removed, and its bytes are then the caller's to give back. A serial of 0 matches any.
bool recall(enum kind kind, const void *key, uint32_t serial, int change, struct record *copy);
// Drops what one HIP library holds on a device, and gives the bytes back.
void forget_device(unsigned copy, unsigned position);
