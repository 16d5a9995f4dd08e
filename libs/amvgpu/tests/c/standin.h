// The stand-in HIP and HSA libraries' interface. It shares no header with the hook, so that one
// mistake cannot hide in both.
#pragma once
#define _GNU_SOURCE
#include <stddef.h>
#include <stdint.h>

typedef struct {
    size_t width, height, depth;
} Extent;

int hipMalloc(void **out, size_t size);
int hipMallocManaged(void **out, size_t size, unsigned flags);
int hipExtMallocWithFlags(void **out, size_t size, unsigned flags);
int hipMallocAsync(void **out, size_t size, void *stream);
int hipMallocFromPoolAsync(void **out, size_t size, void *pool, void *stream);
int hipMallocPitch(void **out, size_t *pitch, size_t width, size_t height);
int hipMemAllocPitch(void **out, size_t *pitch, size_t width, size_t height, unsigned item);
int hipMalloc3D(void **pitched, Extent extent);
int hipMallocArray(void **out, const int *bits, size_t width, size_t height, unsigned flags);
int hipMalloc3DArray(void **out, const int *bits, Extent extent, unsigned flags);
int hipMallocMipmappedArray(void **out, const int *bits, Extent extent, unsigned levels,
                            unsigned flags);
int hipArrayCreate(void **out, const void *shape);
int hipArray3DCreate(void **out, const void *shape);
int hipMipmappedArrayCreate(void **out, void *shape, unsigned levels);
int hipMemCreate(void **out, size_t size, const int *properties, unsigned long long flags);
int hipMemMap(void *address, size_t size, size_t offset, void *handle, unsigned long long flags);
int hipMemUnmap(void *address, size_t size);
int hipMemRetainAllocationHandle(void **out, void *address);
int hipMemRelease(void *handle);
int hipMemPoolCreate(void **out, const int *properties);
int hipDeviceGetDefaultMemPool(void **out, int device);
int hipDeviceGetMemPool(void **out, int device);
int hipFree(void *pointer);
int hipFreeAsync(void *pointer, void *stream);
int hipHostFree(void *pointer);
int hipFreeArray(void *array);
int hipArrayDestroy(void *array);
int hipFreeMipmappedArray(void *array);
int hipMipmappedArrayDestroy(void *array);
int hipInit(unsigned flags);
int hipModuleLoad(size_t size);
int hipSetDevice(int device);
int hipCtxSetCurrent(int device);
int hipDeviceReset(void);
int hipGetLastError(void);
int hipMemGetInfo(size_t *free, size_t *total);
int hipDeviceTotalMem(size_t *total, int device);
int hipGetDeviceProperties(void *properties, int device);
int hipGetDevicePropertiesR0000(void *properties, int device);
int hipGetDevicePropertiesR0600(void *properties, int device);

int hsa_init(void);
int hsa_queue_create(uint64_t agent, uint32_t size, uint32_t type, void *callback, void *data,
                     uint32_t private_size, uint32_t group_size, void **out);

// For the tests to steer and inspect the stand-ins.
int standin_fail_next(int status);
int standin_live(void);
int standin_managed_flags(void);
int standin_capturing(int on);
const char *standin_mask(void);
