// Wrappers of the calls that choose, reset and describe a device.
#include "charge.h"

static THREAD_LOCAL int chosen_device;

unsigned current_position(const struct library *hip) {
    // HIP's word comes first, because the context calls also switch devices.
    int device = 0;
    if (!hip->hipGetDevice || hip->hipGetDevice(&device) != HIP_OK)
        device = chosen_device;
    return position_of_device(device);
}

int on_hipSetDevice(const struct library *hip, int device) {
    process_at(STAGE_ORDERED);
    int status = hip->hipSetDevice(device);
    if (status == HIP_OK)
        chosen_device = device;
    return status;
}

int on_hipDeviceReset(const struct library *hip) {
    unsigned position = current_position(hip);
    int status = hip->hipDeviceReset();
    if (status == HIP_OK)
        forget_device(hip->copy, position);
    return status;
}

int on_hipMemGetInfo(const struct library *hip, size_t *free, size_t *total) {
    int status = hip->hipMemGetInfo(free, total);
    if (status != HIP_OK)
        return status;
    unsigned position = current_position(hip);
    uint64_t limit = limit_at(position);
    if (limit && total)
        *total = limit;
    if (limit && free)
        *free = smaller(*free, limit - smaller(usage_at(position), limit));
    return status;
}

static int cap_size(int status, void *structure, size_t offset, int device) {
    if (status != HIP_OK || !structure)
        return status;
    size_t *size = (size_t *)((char *)structure + offset);
    *size = smaller(*size, limit_at(position_of_device(device)) ?: UINT64_MAX);
    return status;
}

int on_hipDeviceTotalMem(const struct library *hip, size_t *total, int device) {
    return cap_size(hip->hipDeviceTotalMem(total, device), total, 0, device);
}

int on_hipGetDeviceProperties(const struct library *hip, void *properties, int device) {
    int status = hip->hipGetDeviceProperties(properties, device);
    return cap_size(status, properties, TOTAL_MEMORY_R0000, device);
}

int on_hipGetDevicePropertiesR0000(const struct library *hip, void *properties, int device) {
    int status = hip->hipGetDevicePropertiesR0000(properties, device);
    return cap_size(status, properties, TOTAL_MEMORY_R0000, device);
}

int on_hipGetDevicePropertiesR0600(const struct library *hip, void *properties, int device) {
    int status = hip->hipGetDevicePropertiesR0600(properties, device);
    return cap_size(status, properties, TOTAL_MEMORY_R0600, device);
}
