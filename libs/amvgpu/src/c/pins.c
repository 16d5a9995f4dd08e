// The getenv that ROCr reads its settings through, and the queue priority.
#include "calls.h"
#include "devices.h"

const char *own_value(const char *name) {
    const struct library *libc = &libraries[FAMILY_LIBC][0];
    return libc->getenv ? libc->getenv(name) : startup_value(name);
}

const char *pinned_value(const char *name) {
    return container_value(name) ?: own_value(name);
}

static const char *value_for(const struct library *libc, const char *name, const char *own) {
    if (equal(name, "HSA_CU_MASK") && container_value(name))
        return renumber_mask(container_value(name), libc->getenv("ROCR_VISIBLE_DEVICES"));
    // It would make ROCr ignore the mask.
    if (equal(name, "HSA_CU_MASK_SKIP_INIT") && container_value("HSA_CU_MASK"))
        return NULL;
    if (equal(name, "AMD_TASK_PRIORITY") || equal(name, "HIP_OVERSUBSCRIBE"))
        return container_value(name) ?: own;
    if (equal(name, "ROCR_VISIBLE_DEVICES") || equal(name, "HIP_VISIBLE_DEVICES") ||
        equal(name, "ROC_GLOBAL_CU_MASK"))
        return own ?: container_value(name);
    return own;
}

char *on_getenv(const struct library *libc, const char *name) {
    const char *own = libc->getenv(name), *value = value_for(libc, name, own);
    if (value != own && !equal(value, own))
        say(LOG_DEBUG, "%s is read as %s", name, value ?: "unset");
    return (char *)value;
}

// It is wrapped for its stub's sake, which takes a slot before ROCr opens the GPU.
int on_hsa_init(const struct library *hsa) {
    return hsa->hsa_init();
}

int on_hsa_queue_create(const struct library *hsa, struct agent agent, uint32_t size, uint32_t type,
                        void *callback, void *data, uint32_t private_size, uint32_t group_size,
                        void **out) {
    int status =
        hsa->hsa_queue_create(agent, size, type, callback, data, private_size, group_size, out);
    uint64_t rank = 0;
    if (status != 0 || !parse_number(span_of(pinned_value("AMD_TASK_PRIORITY")), 10, &rank))
        return status;
    int priority = rank == 0 ? HSA_PRIORITY_HIGH : HSA_PRIORITY_LOW;
    if (!hsa->hsa_amd_queue_set_priority || hsa->hsa_amd_queue_set_priority(*out, priority) != 0)
        say(LOG_WARN, "AMD_TASK_PRIORITY is %lu, but the queue's priority cannot be set", rank);
    return status;
}
