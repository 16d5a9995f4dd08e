// The stubs that callers are bound to: one for each wrapped function and each copy of its library,
// because the address that was called is all that tells the copies apart.
#include "calls.h"
#include "process.h"

struct library libraries[FAMILIES][COPIES];

// Catches what the caller's address cannot: HIP ending one wrapped function with a jump to another.
static THREAD_LOCAL bool inside_hip;

static bool contains(const struct library *library, const void *address) {
    return (uintptr_t)address - library->start < library->end - library->start;
}

// HIP reads its device lists just before it starts HSA. Later changes renumber nothing.
static enum stage stage_for(const void *hsa_caller) {
    for (unsigned copy = 0; copy < COPIES; copy++)
        if (contains(&libraries[FAMILY_HIP][copy], hsa_caller))
            return STAGE_ORDERED;
    return STAGE_JOINED;
}

#define PASS_LIBRARY(...) (library, ##__VA_ARGS__)

#define COUNTED_STUB(n, name, parameters, arguments)                                               \
    static int name##_##n parameters {                                                             \
        const struct library *library = &libraries[FAMILY_HIP][n];                                 \
        if (inside_hip || contains(library, __builtin_return_address(0)))                          \
            return library->name arguments;                                                        \
        inside_hip = true;                                                                         \
        int status = on_##name PASS_LIBRARY arguments;                                             \
        inside_hip = false;                                                                        \
        return status;                                                                             \
    }

#define REPORTED_STUB(n, name, parameters, arguments)                                              \
    static int name##_##n parameters {                                                             \
        const struct library *library = &libraries[FAMILY_HIP][n];                                 \
        return on_##name PASS_LIBRARY arguments;                                                   \
    }

#define HSA_STUB(n, name, parameters, arguments)                                                   \
    static int name##_##n parameters {                                                             \
        const struct library *library = &libraries[FAMILY_HSA][n];                                 \
        process_at(stage_for(__builtin_return_address(0)));                                        \
        return on_##name PASS_LIBRARY arguments;                                                   \
    }

#define STUBS(n)                                                                                   \
    HIP_COUNTED(COUNTED_STUB, n)                                                                   \
    HIP_REPORTED(REPORTED_STUB, n)                                                                 \
    HSA_WRAPPED(HSA_STUB, n)                                                                       \
    static char *getenv_##n(const char *name) {                                                    \
        return on_getenv(&libraries[FAMILY_LIBC][n], name);                                        \
    }

// clang-format off
STUBS(0) STUBS(1) STUBS(2) STUBS(3)

#define WRAPPED(n, name, ...) \
    {#name, offsetof(struct library, name), {name##_0, name##_1, name##_2, name##_3}},
#define HELPER(n, name, ...) {#name, offsetof(struct library, name), {NULL}},

const struct entry *const entries[FAMILIES] = {
    [FAMILY_HIP] = (const struct entry[]){
        HIP_COUNTED(WRAPPED, 0) HIP_REPORTED(WRAPPED, 0) HIP_HELPERS(HELPER, 0) {0}},
    [FAMILY_HSA] = (const struct entry[]){HSA_WRAPPED(WRAPPED, 0) HSA_HELPERS(HELPER, 0) {0}},
    [FAMILY_LIBC] = (const struct entry[]){WRAPPED(0, getenv, ) {0}},
};
// clang-format on
