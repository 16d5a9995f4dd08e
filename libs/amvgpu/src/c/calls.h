// The functions that are wrapped or used, as X(copy, name, parameters, arguments). The wrapper of
// `name` is `on_name`, which also receives the library that the caller bound to.
#pragma once
#include "hip.h"

// clang-format off
// Wrapped unless HIP itself is the caller, so that nothing is charged twice.
#define HIP_COUNTED(X, n) \
    X(n, hipMalloc, (void **out, size_t size), (out, size)) \
    X(n, hipMallocManaged, (void **out, size_t size, unsigned flags), (out, size, flags)) \
    X(n, hipExtMallocWithFlags, (void **out, size_t size, unsigned flags), (out, size, flags)) \
    X(n, hipMallocPitch, (void **out, size_t *pitch, size_t width, size_t height), \
      (out, pitch, width, height)) \
    X(n, hipMemAllocPitch, (void **out, size_t *pitch, size_t width, size_t height, unsigned item), \
      (out, pitch, width, height, item)) \
    X(n, hipMalloc3D, (struct pitched *out, struct extent extent), (out, extent)) \
    X(n, hipFree, (void *pointer), (pointer)) \
    X(n, hipMallocAsync, (void **out, size_t size, void *stream), (out, size, stream)) \
    X(n, hipMallocFromPoolAsync, (void **out, size_t size, void *pool, void *stream), \
      (out, size, pool, stream)) \
    X(n, hipFreeAsync, (void *pointer, void *stream), (pointer, stream)) \
    X(n, hipMemPoolCreate, (void **out, const struct placement *where), (out, where)) \
    X(n, hipDeviceGetDefaultMemPool, (void **out, int device), (out, device)) \
    X(n, hipDeviceGetMemPool, (void **out, int device), (out, device)) \
    X(n, hipMallocArray, (void **out, const struct channels *item, size_t width, size_t height, \
      unsigned flags), (out, item, width, height, flags)) \
    X(n, hipMalloc3DArray, (void **out, const struct channels *item, struct extent extent, \
      unsigned flags), (out, item, extent, flags)) \
    X(n, hipMallocMipmappedArray, (void **out, const struct channels *item, struct extent extent, \
      unsigned levels, unsigned flags), (out, item, extent, levels, flags)) \
    X(n, hipArrayCreate, (void **out, const struct array_2d *shape), (out, shape)) \
    X(n, hipArray3DCreate, (void **out, const struct array_3d *shape), (out, shape)) \
    X(n, hipMipmappedArrayCreate, (void **out, struct array_3d *shape, unsigned levels), \
      (out, shape, levels)) \
    X(n, hipFreeArray, (void *array), (array)) \
    X(n, hipArrayDestroy, (void *array), (array)) \
    X(n, hipFreeMipmappedArray, (void *array), (array)) \
    X(n, hipMipmappedArrayDestroy, (void *array), (array)) \
    X(n, hipMemCreate, (void **out, size_t size, const struct placement *where, \
      unsigned long long flags), (out, size, where, flags)) \
    X(n, hipMemRetainAllocationHandle, (void **out, void *address), (out, address)) \
    X(n, hipMemRelease, (void *handle), (handle)) \
    X(n, hipMemMap, (void *address, size_t size, size_t offset, void *handle, \
      unsigned long long flags), (address, size, offset, handle, flags)) \
    X(n, hipMemUnmap, (void *address, size_t size), (address, size)) \
    X(n, hipSetDevice, (int device), (device)) \
    X(n, hipDeviceReset, (), ())

// Wrapped for every caller.
#define HIP_REPORTED(X, n) \
    X(n, hipMemGetInfo, (size_t *free, size_t *total), (free, total)) \
    X(n, hipDeviceTotalMem, (size_t *total, int device), (total, device)) \
    X(n, hipGetDeviceProperties, (void *properties, int device), (properties, device)) \
    X(n, hipGetDevicePropertiesR0000, (void *properties, int device), (properties, device)) \
    X(n, hipGetDevicePropertiesR0600, (void *properties, int device), (properties, device))

#define HSA_WRAPPED(X, n) \
    X(n, hsa_init, (), ()) \
    X(n, hsa_queue_create, (struct agent agent, uint32_t size, uint32_t type, void *callback, \
      void *data, uint32_t private_size, uint32_t group_size, void **out), \
      (agent, size, type, callback, data, private_size, group_size, out))

// Only called.
#define HIP_HELPERS(X, n) \
    X(n, hipGetDevice, (int *device), ) \
    X(n, hipStreamGetDevice, (void *stream, int *device), ) \
    X(n, hipStreamIsCapturing, (void *stream, int *status), )
#define HSA_HELPERS(X, n) \
    X(n, hsa_amd_queue_set_priority, (void *queue, int priority), )
// clang-format on

#define AS_FIELD(n, name, parameters, arguments) int(*name) parameters;
#define WITH_LIBRARY(...) (const struct library *library, ##__VA_ARGS__)
#define AS_WRAPPER(n, name, parameters, arguments) int on_##name WITH_LIBRARY parameters;

// One loaded copy of HIP, HSA or libc, with its real functions. Those it lacks are NULL.
struct library {
    uintptr_t start, end;
    uint8_t copy;
    bool loaded;
    char *(*getenv)(const char *name);
    HIP_COUNTED(AS_FIELD, 0)
    HIP_REPORTED(AS_FIELD, 0)
    HSA_WRAPPED(AS_FIELD, 0)
    HIP_HELPERS(AS_FIELD, 0)
    HSA_HELPERS(AS_FIELD, 0)
};

HIP_COUNTED(AS_WRAPPER, 0)
HIP_REPORTED(AS_WRAPPER, 0)
HSA_WRAPPED(AS_WRAPPER, 0)

// entries.c
// A process can hold several copies of a library: PyTorch's wheels bring their own HIP.
#define COPIES 4
enum family { FAMILY_HIP, FAMILY_HSA, FAMILY_LIBC, FAMILIES };
extern struct library libraries[FAMILIES][COPIES];

// A function to look for, and what to put in its place in each copy (NULL for a helper).
struct entry {
    const char *name;
    size_t field; // its offset in `struct library`
    void *stubs[COPIES];
};
// Each list ends with a NULL name.
extern const struct entry *const entries[FAMILIES];

// pins.c
char *on_getenv(const struct library *libc, const char *name);
// The process's current environment.
const char *own_value(const char *name);
// The container's value, or else the process's own.
const char *pinned_value(const char *name);
