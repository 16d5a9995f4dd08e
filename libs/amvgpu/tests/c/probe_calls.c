// Commands that make one call, named after the function. The answer is its status and two outputs.
#include "probe.h"

#define CALL(function, ...)                                                                        \
    if (!strcmp(name, #function))                                                                  \
    status = function(__VA_ARGS__)

bool run_call(const char *name, const size_t *n) {
    // Not zero, so that a test can see an output being cleared.
    void *out[4] = {(void *)1};
    size_t sizes[2] = {0}, properties[256] = {0};
    void *p0 = (void *)n[0], *p1 = (void *)n[1], *p2 = (void *)n[2];
    // Arrays take: width, height, depth, bits or format, channels, levels, flags.
    Extent extent = {n[0], n[1], n[2]};
    int bits[5] = {0};
    for (size_t i = 0; i < n[4] && i < 4; i++)
        bits[i] = (int)n[3];
    struct {
        size_t width, height;
        unsigned format, channels;
    } flat = {n[0], n[1], n[3], n[4]};
    struct {
        Extent extent;
        unsigned format, channels, flags;
    } solid = {extent, n[3], n[4], n[6]};
    int status = -1;

    CALL(hipMalloc, n[1] ? NULL : out, n[0]);
    CALL(hipMallocManaged, out, n[0], 2);
    CALL(hipExtMallocWithFlags, out, n[0], 0);
    CALL(hipMallocAsync, out, n[0], p1);
    CALL(hipMallocFromPoolAsync, out, n[0], p2, p1);
    CALL(hipMallocPitch, out, (size_t *)&out[1], n[0], n[1]);
    CALL(hipMemAllocPitch, out, (size_t *)&out[1], n[0], n[1], 4);
    CALL(hipMalloc3D, out, extent);
    CALL(hipMallocArray, out, bits, n[0], n[1], n[6]);
    CALL(hipMalloc3DArray, out, bits, extent, n[6]);
    CALL(hipMallocMipmappedArray, out, bits, extent, n[5], n[6]);
    CALL(hipArrayCreate, out, n[0] ? &flat : NULL);
    CALL(hipArray3DCreate, out, n[0] ? &solid : NULL);
    CALL(hipMipmappedArrayCreate, out, n[0] ? &solid : NULL, n[5]);
    CALL(hipMemCreate, out, n[0], (int[8]){1, 0, 1, (int)n[1]}, 0);
    CALL(hipMemMap, p0, n[1], 0, p2, 0);
    CALL(hipMemUnmap, p0, n[1]);
    CALL(hipMemRetainAllocationHandle, out, p0);
    CALL(hipMemRelease, p0);
    CALL(hipMemPoolCreate, out, (int[22]){1, 0, 1, (int)n[0]});
    CALL(hipDeviceGetDefaultMemPool, out, (int)n[0]);
    CALL(hipDeviceGetMemPool, out, (int)n[0]);
    CALL(hipFree, p0);
    CALL(hipFreeAsync, p0, p1);
    CALL(hipHostFree, p0);
    CALL(hipFreeArray, p0);
    CALL(hipArrayDestroy, p0);
    CALL(hipFreeMipmappedArray, p0);
    CALL(hipMipmappedArrayDestroy, p0);
    CALL(hipInit, 0);
    CALL(hipModuleLoad, n[0]);
    CALL(hipSetDevice, (int)n[0]);
    CALL(hipCtxSetCurrent, (int)n[0]);
    CALL(hipDeviceReset);
    CALL(hipGetLastError);
    CALL(hipMemGetInfo, n[0] ? NULL : &sizes[0], n[1] ? NULL : &sizes[1]);
    CALL(hipDeviceTotalMem, &sizes[0], (int)n[0]);
    CALL(hipGetDeviceProperties, properties, (int)n[0]);
    CALL(hipGetDevicePropertiesR0000, properties, (int)n[0]);
    CALL(hipGetDevicePropertiesR0600, properties, (int)n[0]);
    CALL(hsa_init);
    CALL(hsa_queue_create, 1, n[0], 3, (void *)4, (void *)5, 6, 7, out);
    CALL(standin_fail_next, (int)n[0]);
    CALL(standin_live);
    CALL(standin_managed_flags);
    CALL(standin_capturing, (int)n[0]);

    if (status == -1)
        return false;
    if (strstr(name, "Properties"))
        printf("%d %zu %zu\n", status, properties[256 / 8], properties[288 / 8]);
    else if (strstr(name, "GetInfo") || strstr(name, "TotalMem"))
        printf("%d %zu %zu\n", status, sizes[0], sizes[1]);
    else if (strstr(name, "queue") && status == 0)
        printf("0 %d 0\n", *(int *)out[0]);
    else
        printf("%d %zu %zu\n", status, (size_t)out[0], (size_t)out[1]);
    return true;
}
