// The steps that all allocators and releases share.
#pragma once
#include "calls.h"
#include "process.h"

// More than any device has. HIP refuses it before it touches the GPU.
#define IMPOSSIBLE_SIZE ((size_t)1 << 62)

struct charge {
    const struct library *hip;
    enum kind kind;
    unsigned position;
    void **out;             // where HIP puts the pointer or handle
    int (*undo)(void *key); // the matching release
    uint64_t bytes;         // reserved so far
};

// The position of the calling thread's device.
unsigned current_position(const struct library *hip);
// Raises the reservation to `bytes`. False if that does not fit.
bool charge_up_to(struct charge *charge, uint64_t bytes);
// Takes HIP's answer: records the allocation or gives the bytes back. Returns the caller's answer.
int charge_settle(struct charge *charge, int status);
// Frees an allocation that HIP has made but that cannot be kept, and refuses.
int charge_undo(struct charge *charge);
// Leaves the output and HIP's last error as HIP would if the device were full.
int refuse(const struct charge *charge);

struct release {
    bool known;
    struct record record;
};

// The record goes before HIP is called, because another thread may get the address at once.
struct release release_begin(enum kind kind, const void *key);
int release_settle(const struct release *release, int status);
