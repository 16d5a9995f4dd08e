// Wrappers of virtual memory management. Memory lives until its handle is released and unmapped,
// and programs commonly release the handle as soon as it is mapped. So each counts as a reference.
#include "charge.h"

int on_hipMemCreate(const struct library *hip, void **out, size_t size,
                    const struct placement *where, unsigned long long flags) {
    // The first test fails on the older layout of this structure, in early ROCm 5.
    bool placed =
        where && where->type == HIP_ALLOCATION_PINNED && where->location == HIP_LOCATION_DEVICE;
    unsigned position = placed ? position_of_device(where->device) : current_position(hip);
    struct charge charge = {hip, KIND_HANDLE, position, out, hip->hipMemRelease, 0};
    if (!charge_up_to(&charge, size))
        return refuse(&charge);
    return charge_settle(&charge, hip->hipMemCreate(out, size, where, flags));
}

int on_hipMemRetainAllocationHandle(const struct library *hip, void **out, void *address) {
    int status = hip->hipMemRetainAllocationHandle(out, address);
    struct record record;
    if (status == HIP_OK)
        recall(KIND_HANDLE, *out, 0, 1, &record);
    return status;
}

int on_hipMemRelease(const struct library *hip, void *handle) {
    struct release release = release_begin(KIND_HANDLE, handle);
    return release_settle(&release, hip->hipMemRelease(handle));
}

int on_hipMemMap(const struct library *hip, void *address, size_t size, size_t offset, void *handle,
                 unsigned long long flags) {
    int status = hip->hipMemMap(address, size, offset, handle, flags);
    if (status != HIP_OK)
        return status;
    // An imported handle has no record. Its mapping gets one, for hipMemUnmap to step over.
    struct record backing = {0};
    recall(KIND_HANDLE, handle, 0, 1, &backing);
    remember((struct record){.key = address,
                             .length = size,
                             .handle = backing.key,
                             .serial = backing.serial,
                             .kind = KIND_MAPPING,
                             .position = backing.position,
                             .copy = hip->copy});
    return status;
}

int on_hipMemUnmap(const struct library *hip, void *address, size_t size) {
    int status = hip->hipMemUnmap(address, size);
    struct record mapping, backing;
    // One call may cover several adjacent mappings.
    for (size_t done = 0; status == HIP_OK && done < size; done += mapping.length) {
        if (!recall(KIND_MAPPING, (char *)address + done, 0, -1, &mapping))
            break;
        if (recall(KIND_HANDLE, mapping.handle, mapping.serial, -1, &backing) &&
            !backing.references)
            give_back(backing.position, backing.bytes);
    }
    return status;
}
