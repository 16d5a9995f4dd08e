// Wrappers of the stream-ordered allocators, which use the pool's or the stream's device.
#include "charge.h"

static unsigned stream_position(const struct library *hip, void *stream) {
    int device = 0;
    if (stream && hip->hipStreamGetDevice && hip->hipStreamGetDevice(stream, &device) == HIP_OK)
        return position_of_device(device);
    return current_position(hip);
}

// Like refuse(), but that one's hipMalloc would break a graph capture that is under way.
static int refuse_on_stream(const struct library *hip, void **out, void *stream) {
    int capturing = 0;
    if (hip->hipStreamIsCapturing && hip->hipMallocAsync &&
        hip->hipStreamIsCapturing(stream, &capturing) == HIP_OK && !capturing &&
        hip->hipMallocAsync(out, IMPOSSIBLE_SIZE, stream) == HIP_OK && hip->hipFreeAsync)
        hip->hipFreeAsync(*out, stream);
    *out = NULL;
    return HIP_OUT_OF_MEMORY;
}

int on_hipMallocAsync(const struct library *hip, void **out, size_t size, void *stream) {
    struct charge charge = {hip, KIND_MEMORY, stream_position(hip, stream), out, hip->hipFree, 0};
    if (!charge_up_to(&charge, size))
        return refuse_on_stream(hip, out, stream);
    return charge_settle(&charge, hip->hipMallocAsync(out, size, stream));
}

int on_hipMallocFromPoolAsync(const struct library *hip, void **out, size_t size, void *pool,
                              void *stream) {
    struct record known;
    unsigned position =
        recall(KIND_POOL, pool, 0, 0, &known) ? known.position : stream_position(hip, stream);
    struct charge charge = {hip, KIND_MEMORY, position, out, hip->hipFree, 0};
    if (!charge_up_to(&charge, size))
        return refuse_on_stream(hip, out, stream);
    return charge_settle(&charge, hip->hipMallocFromPoolAsync(out, size, pool, stream));
}

int on_hipFreeAsync(const struct library *hip, void *pointer, void *stream) {
    struct release release = release_begin(KIND_MEMORY, pointer);
    return release_settle(&release, hip->hipFreeAsync(pointer, stream));
}

// HIP has no call that tells a pool's device, so it is noted when the pool is handed out.
static int note_pool(const struct library *hip, int status, void *const *pool, int device) {
    if (status == HIP_OK)
        remember((struct record){.key = *pool,
                                 .kind = KIND_POOL,
                                 .position = (uint8_t)position_of_device(device),
                                 .copy = hip->copy});
    return status;
}

int on_hipMemPoolCreate(const struct library *hip, void **out, const struct placement *where) {
    int status = hip->hipMemPoolCreate(out, where);
    return where ? note_pool(hip, status, out, where->device) : status;
}

int on_hipDeviceGetDefaultMemPool(const struct library *hip, void **out, int device) {
    return note_pool(hip, hip->hipDeviceGetDefaultMemPool(out, device), out, device);
}

int on_hipDeviceGetMemPool(const struct library *hip, void **out, int device) {
    return note_pool(hip, hip->hipDeviceGetMemPool(out, device), out, device);
}
