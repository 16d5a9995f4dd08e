// Commands that make many calls. Each answers with one number.
#include "probe.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static pthread_barrier_t together;
static size_t size, rounds, successes, holding, most_held;
static bool stop;
static void *kept[1 << 17];

static bool pair(size_t bytes) {
    void *pointer;
    return hipMalloc(&pointer, bytes) == 0 && hipFree(pointer) == 0;
}

static void *allocate_once(void *unused) {
    void *pointer;
    pthread_barrier_wait(&together);
    __atomic_add_fetch(&successes, hipMalloc(&pointer, size) == 0, __ATOMIC_RELAXED);
    return NULL;
}

// Counts for itself how many blocks are held at once.
static void *contend(void *unused) {
    pthread_barrier_wait(&together);
    for (size_t i = 0; i < rounds; i++) {
        void *pointer;
        if (hipMalloc(&pointer, size) != 0)
            continue;
        size_t now = __atomic_add_fetch(&holding, 1, __ATOMIC_RELAXED);
        size_t most = __atomic_load_n(&most_held, __ATOMIC_RELAXED);
        if (now > most)
            __atomic_compare_exchange_n(&most_held, &most, now, 0, 0, 0);
        if (i % 64 == 0)
            usleep(1);
        __atomic_sub_fetch(&holding, 1, __ATOMIC_RELAXED);
        hipFree(pointer);
    }
    return NULL;
}

static void in_threads(size_t count, void *(*work)(void *)) {
    pthread_t threads[64];
    pthread_barrier_init(&together, NULL, count);
    for (size_t i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, work, NULL);
    while (count--)
        pthread_join(threads[count], NULL);
}

static void *churn(void *unused) {
    while (!__atomic_load_n(&stop, __ATOMIC_RELAXED))
        pair(4096);
    return NULL;
}

// How many children could allocate, each forked while another thread is busy in the hook.
static size_t fork_while_busy(size_t count) {
    pthread_t thread;
    pair(1);
    pthread_create(&thread, NULL, churn, NULL);
    size_t fine = 0;
    for (int status; count--; fine += status == 0) {
        if (fork() == 0)
            _exit(!pair(4096));
        wait(&status);
    }
    __atomic_store_n(&stop, true, __ATOMIC_RELAXED);
    pthread_join(thread, NULL);
    return fine;
}

static void forbid_system_calls(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_read, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_write, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){5, rules}))
        abort();
}

static size_t cpu_nanoseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return (size_t)time.tv_sec * 1000000000 + (size_t)time.tv_nsec;
}

bool run_load(const char *name, const size_t *n) {
    size_t result = successes = 0;
    size = n[1], rounds = n[2];
    if (!strcmp(name, "threads")) {
        in_threads(n[0], allocate_once);
        result = successes;
    } else if (!strcmp(name, "contend")) {
        in_threads(n[0], contend);
        result = most_held;
    } else if (!strcmp(name, "fill")) {
        for (size_t i = 0; i < n[0]; i++)
            result += hipMalloc(&kept[i], size) == 0;
    } else if (!strcmp(name, "drain")) { // in a scrambled order
        for (size_t i = 0; i < n[0]; i++)
            result += hipFree(kept[i * 7919 % n[0]]) == 0;
    } else if (!strcmp(name, "pairs")) {
        for (size_t i = 0; i < n[0]; i++)
            result += pair(4096);
    } else if (!strcmp(name, "time_pairs")) {
        size_t start = cpu_nanoseconds();
        for (size_t i = 0; i < n[0]; i++)
            if (!pair(4096))
                abort();
        result = cpu_nanoseconds() - start;
    } else if (!strcmp(name, "fork_while_busy")) {
        result = fork_while_busy(n[0]);
    } else if (!strcmp(name, "forbid_system_calls")) {
        forbid_system_calls();
    } else {
        return false;
    }
    printf("%zu\n", result);
    return true;
}
