// A stand-in for HIP with four devices of 64 GiB. Like the real one, it starts HSA at its first
// call, reuses freed addresses at once and calls some of its own exported functions.
// A stream is the number of its device plus 100.
#include "standin.h"
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define SIZE (UINT64_C(64) << 30)

static __thread int device, last_error;
static int live, next_failure, managed_flags, capturing;
static void *mapped;

static void start(void) {
    if (hsa_init() != 0)
        abort();
}

static int answer(int status) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    if (next_failure) {
        status = next_failure;
        next_failure = 0;
    }
    return last_error = status;
}

static int take(void **out, size_t size) {
    if (answer(!out ? 1 : size > SIZE ? 2 : 0))
        return last_error;
    *out = size ? malloc(1) : NULL;
    __atomic_add_fetch(&live, size != 0, __ATOMIC_RELAXED);
    return 0;
}

static int drop(void *pointer) {
    if (answer(pointer && (uintptr_t)pointer < 4096) || !pointer)
        return last_error;
    free(pointer);
    __atomic_sub_fetch(&live, 1, __ATOMIC_RELAXED);
    return 0;
}

static int describe(void *structure, size_t offset, int which) {
    if (answer(which < 0 || which > 3 ? 101 : 0))
        return last_error;
    memcpy((char *)structure + offset, &(size_t){SIZE}, sizeof(size_t));
    return 0;
}

static int pool(void **out, int which) {
    *out = (void *)(uintptr_t)(200 + which);
    return answer(0);
}

// clang-format off
int standin_fail_next(int status) { next_failure = status; return 0; }
int standin_live(void) { return live; }
int standin_managed_flags(void) { return managed_flags; }
int standin_capturing(int on) { int was = capturing; capturing = on; return was; }

int hipInit(unsigned flags) { return answer(0); }
int hipGetLastError(void) { int status = last_error; last_error = 0; return status; }
int hipCtxSetCurrent(int which) { device = which; return answer(0); }
int hipSetDevice(int which) { return which > 3 ? answer(101) : hipCtxSetCurrent(which); }
int hipGetDevice(int *which) { *which = device; return 0; }
int hipDeviceReset(void) { return answer(0); }
int hipStreamGetDevice(void *stream, int *which) { *which = (int)(uintptr_t)stream - 100; return 0; }
int hipStreamIsCapturing(void *stream, int *status) { *status = capturing; return 0; }

// A plain allocation invalidates a capture.
int hipMalloc(void **out, size_t size) { if (capturing) capturing = 2; return take(out, size); }
int hipModuleLoad(size_t size) { void *code; return answer(hipMalloc(&code, size)); }
int hipMallocManaged(void **out, size_t size, unsigned flags) {
    managed_flags = (int)flags;
    return size ? take(out, size) : answer(1);
}
int hipExtMallocWithFlags(void **out, size_t size, unsigned flags) { return hipMalloc(out, size); }
int hipMallocAsync(void **out, size_t size, void *stream) { return take(out, size); }
int hipMallocFromPoolAsync(void **out, size_t size, void *from, void *stream) { return take(out, size); }
int hipMallocPitch(void **out, size_t *pitch, size_t width, size_t height) {
    *pitch = (width + 255) / 256 * 256;
    return hipMalloc(out, *pitch * height);
}
int hipMemAllocPitch(void **out, size_t *pitch, size_t width, size_t height, unsigned item) {
    return hipMallocPitch(out, pitch, width, height);
}
int hipMalloc3D(void **out, Extent e) {
    return hipMallocPitch(out, (size_t *)&out[1], e.width, e.height * e.depth);
}

int hipMallocArray(void **out, const int *bits, size_t w, size_t h, unsigned flags) { return take(out, 1); }
int hipMalloc3DArray(void **out, const int *bits, Extent e, unsigned flags) { return take(out, 1); }
int hipMallocMipmappedArray(void **out, const int *bits, Extent e, unsigned levels, unsigned flags) {
    return take(out, 1);
}
int hipArrayCreate(void **out, const void *shape) { return shape ? take(out, 1) : answer(1); }
int hipArray3DCreate(void **out, const void *shape) { return hipArrayCreate(out, shape); }
int hipMipmappedArrayCreate(void **out, void *shape, unsigned levels) { return hipArrayCreate(out, shape); }

// Handles are never freed here, so that they may be released more than once.
int hipMemCreate(void **out, size_t size, const int *properties, unsigned long long flags) {
    return take(out, size);
}
int hipMemRelease(void *handle) { return answer(0); }
int hipMemMap(void *address, size_t size, size_t offset, void *handle, unsigned long long flags) {
    mapped = handle;
    return answer(0);
}
int hipMemUnmap(void *address, size_t size) { return answer(0); }
int hipMemRetainAllocationHandle(void **out, void *address) { *out = mapped; return answer(0); }

int hipMemPoolCreate(void **out, const int *properties) { return pool(out, properties[3]); }
int hipDeviceGetDefaultMemPool(void **out, int which) { return pool(out, which); }
int hipDeviceGetMemPool(void **out, int which) { return pool(out, which); }

int hipFree(void *pointer) { return drop(pointer); }
int hipHostFree(void *pointer) { return drop(pointer); }
int hipFreeAsync(void *pointer, void *stream) { return hipFree(pointer); }
int hipFreeArray(void *array) { return drop(array); }
int hipArrayDestroy(void *array) { return hipFreeArray(array); }
int hipFreeMipmappedArray(void *array) { return drop(array); }
int hipMipmappedArrayDestroy(void *array) { return drop(array); }

int hipMemGetInfo(size_t *free, size_t *total) {
    if (answer(0)) return last_error;
    if (free) *free = SIZE - (UINT64_C(4) << 30);
    if (total) *total = SIZE;
    return 0;
}
int hipDeviceTotalMem(size_t *total, int which) { return describe(total, 0, which); }
int hipGetDeviceProperties(void *properties, int which) { return describe(properties, 256, which); }
int hipGetDevicePropertiesR0000(void *properties, int which) { return describe(properties, 256, which); }
int hipGetDevicePropertiesR0600(void *properties, int which) { return describe(properties, 288, which); }
