// Sets the process's state up at its first use of the GPU, and again in a forked child.
#include "process.h"
#include "calls.h"
#include "devices.h"
#include <linux/futex.h>

#define PAGE 65536 // the largest on the supported processors

enum { UNLOCKED, LOCKED, CONTENDED };

// MADV_WIPEONFORK takes whole anonymous pages. Those inside this array are, and unlike a new
// mapping they cannot fail to exist.
static char room[3 * PAGE];
_Static_assert(sizeof(struct process) <= PAGE, "the process must fit in the wiped page");

static struct process *self(void) {
    return (struct process *)(((uintptr_t)room + 2 * (uintptr_t)PAGE - 1) & ~(uintptr_t)(PAGE - 1));
}

static void lock(struct process *process) {
    uint32_t expected = UNLOCKED;
    if (__atomic_compare_exchange_n(&process->mutex, &expected, LOCKED, 0, __ATOMIC_ACQUIRE,
                                    __ATOMIC_RELAXED))
        return;
    while (__atomic_exchange_n(&process->mutex, CONTENDED, __ATOMIC_ACQUIRE) != UNLOCKED)
        sys(futex, &process->mutex, FUTEX_WAIT_PRIVATE, CONTENDED);
}

void unlock_process(struct process *process) {
    if (__atomic_exchange_n(&process->mutex, UNLOCKED, __ATOMIC_RELEASE) == CONTENDED)
        sys(futex, &process->mutex, FUTEX_WAKE_PRIVATE, 1);
}

static void join(struct process *process) {
    const char *flag = pinned_value("HIP_OVERSUBSCRIBE");
    process->oversubscribe =
        equal(flag, "1") ||
        (span_of(flag).size == 4 && starts_ignoring_case(span_of(flag), span_of("true")));
    read_limits(process->limits);
    join_accounts(&process->member, process->limits);
    say(LOG_INFO, "joined %s in slot %lu; the first device's limit is %lu bytes", accounts_path(),
        (unsigned long)process->member.slot, process->limits[0]);
}

static void order(struct process *process) {
    // HIP reads `environ` itself, so only ROCr sees a restored list.
    const char *hip_list = own_value("HIP_VISIBLE_DEVICES");
    if (!hip_list || !*hip_list)
        hip_list = own_value("CUDA_VISIBLE_DEVICES");
    order_devices(own_value("ROCR_VISIBLE_DEVICES"), hip_list, process->positions);
}

struct process *process_at(enum stage stage) {
    struct process *process = self();
    if (__atomic_load_n(&process->stage, __ATOMIC_ACQUIRE) >= stage)
        return process;
    // Before the mutex is first taken, or a fork could copy it locked.
    if (sys(madvise, process, PAGE, MADV_WIPEONFORK) < 0)
        say(LOG_WARN, "this kernel lacks MADV_WIPEONFORK, so forked children are miscounted");
    lock(process);
    uint32_t reached = __atomic_load_n(&process->stage, __ATOMIC_RELAXED);
    if (reached < STAGE_JOINED)
        join(process);
    if (reached < STAGE_ORDERED && stage == STAGE_ORDERED)
        order(process);
    if (reached < stage)
        __atomic_store_n(&process->stage, stage, __ATOMIC_RELEASE);
    unlock_process(process);
    return process;
}

struct process *lock_process(void) {
    struct process *process = process_at(STAGE_ORDERED);
    lock(process);
    return process;
}
