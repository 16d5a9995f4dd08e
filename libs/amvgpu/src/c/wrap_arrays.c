// Wrappers of the array allocators. A shape that has no size is left for HIP to reject.
#include "charge.h"

static uint64_t channels_size(const struct channels *item) {
    if (!item || (item->x | item->y | item->z | item->w) < 0)
        return 0;
    return ((uint64_t)item->x + (uint64_t)item->y + (uint64_t)item->z + (uint64_t)item->w + 7) / 8;
}

static uint64_t format_size(int format) {
    if (format == FORMAT_U8 || format == FORMAT_S8)
        return 1;
    if (format == FORMAT_U16 || format == FORMAT_S16 || format == FORMAT_HALF)
        return 2;
    return format == FORMAT_U32 || format == FORMAT_S32 || format == FORMAT_FLOAT ? 4 : 0;
}

// Each level of a mipmap halves every dimension, but not a count of layers or faces.
static uint64_t array_size(uint64_t item, struct extent extent, unsigned levels, unsigned flags) {
    uint64_t total = 0;
    for (unsigned level = 0; extent.width && level < smaller(levels ?: 1, 64); level++) {
        unsigned depth_level = flags & (HIP_ARRAY_LAYERED | HIP_ARRAY_CUBEMAP) ? 0 : level;
        uint64_t bytes = 0;
        if (__builtin_mul_overflow(item, extent.width >> level ?: 1, &bytes) ||
            __builtin_mul_overflow(bytes, extent.height >> level ?: 1, &bytes) ||
            __builtin_mul_overflow(bytes, extent.depth >> depth_level ?: 1, &bytes) ||
            __builtin_add_overflow(total, bytes, &total))
            return 0;
    }
    return total;
}

static uint64_t shape_size(const struct array_3d *shape, unsigned levels) {
    if (!shape)
        return 0;
    struct extent extent = {shape->width, shape->height, shape->depth};
    return array_size(format_size(shape->format) * shape->channels, extent, levels, shape->flags);
}

static struct charge array_charge(const struct library *hip, void **out) {
    return (struct charge){hip, KIND_ARRAY, current_position(hip), out, hip->hipFreeArray, 0};
}

static struct charge mipmap_charge(const struct library *hip, void **out) {
    int (*undo)(void *) = hip->hipFreeMipmappedArray;
    return (struct charge){hip, KIND_MIPMAP, current_position(hip), out, undo, 0};
}

int on_hipMallocArray(const struct library *hip, void **out, const struct channels *item,
                      size_t width, size_t height, unsigned flags) {
    struct charge charge = array_charge(hip, out);
    struct extent extent = {width, height, 0};
    if (!charge_up_to(&charge, array_size(channels_size(item), extent, 1, flags)))
        return refuse(&charge);
    return charge_settle(&charge, hip->hipMallocArray(out, item, width, height, flags));
}

int on_hipMalloc3DArray(const struct library *hip, void **out, const struct channels *item,
                        struct extent extent, unsigned flags) {
    struct charge charge = array_charge(hip, out);
    if (!charge_up_to(&charge, array_size(channels_size(item), extent, 1, flags)))
        return refuse(&charge);
    return charge_settle(&charge, hip->hipMalloc3DArray(out, item, extent, flags));
}

int on_hipMallocMipmappedArray(const struct library *hip, void **out, const struct channels *item,
                               struct extent extent, unsigned levels, unsigned flags) {
    struct charge charge = mipmap_charge(hip, out);
    if (!charge_up_to(&charge, array_size(channels_size(item), extent, levels, flags)))
        return refuse(&charge);
    return charge_settle(&charge, hip->hipMallocMipmappedArray(out, item, extent, levels, flags));
}

int on_hipArrayCreate(const struct library *hip, void **out, const struct array_2d *shape) {
    if (!shape)
        return hip->hipArrayCreate(out, shape);
    struct charge charge = array_charge(hip, out);
    struct array_3d flat = {shape->width, shape->height, 0, shape->format, shape->channels, 0};
    if (!charge_up_to(&charge, shape_size(&flat, 1)))
        return refuse(&charge);
    return charge_settle(&charge, hip->hipArrayCreate(out, shape));
}

int on_hipArray3DCreate(const struct library *hip, void **out, const struct array_3d *shape) {
    struct charge charge = array_charge(hip, out);
    if (!charge_up_to(&charge, shape_size(shape, 1)))
        return refuse(&charge);
    return charge_settle(&charge, hip->hipArray3DCreate(out, shape));
}

int on_hipMipmappedArrayCreate(const struct library *hip, void **out, struct array_3d *shape,
                               unsigned levels) {
    struct charge charge = mipmap_charge(hip, out);
    if (!charge_up_to(&charge, shape_size(shape, levels)))
        return refuse(&charge);
    return charge_settle(&charge, hip->hipMipmappedArrayCreate(out, shape, levels));
}

int on_hipFreeArray(const struct library *hip, void *array) {
    struct release release = release_begin(KIND_ARRAY, array);
    return release_settle(&release, hip->hipFreeArray(array));
}

int on_hipArrayDestroy(const struct library *hip, void *array) {
    struct release release = release_begin(KIND_ARRAY, array);
    return release_settle(&release, hip->hipArrayDestroy(array));
}

int on_hipFreeMipmappedArray(const struct library *hip, void *array) {
    struct release release = release_begin(KIND_MIPMAP, array);
    return release_settle(&release, hip->hipFreeMipmappedArray(array));
}

int on_hipMipmappedArrayDestroy(const struct library *hip, void *array) {
    struct release release = release_begin(KIND_MIPMAP, array);
    return release_settle(&release, hip->hipMipmappedArrayDestroy(array));
}
