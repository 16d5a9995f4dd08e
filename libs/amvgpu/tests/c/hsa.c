// A stand-in for ROCr: it reads the CU mask at start-up, and a queue is just its priority.
#include "standin.h"
#include <stdlib.h>

static const char *mask;

int hsa_init(void) {
    mask = getenv("HSA_CU_MASK_SKIP_INIT") ? NULL : getenv("HSA_CU_MASK");
    return 0;
}

const char *standin_mask(void) {
    return mask;
}

int hsa_queue_create(uint64_t agent, uint32_t size, uint32_t type, void *callback, void *data,
                     uint32_t private_size, uint32_t group_size, void **out) {
    static int queue;
    if (agent != 1 || size != 2 || type != 3 || callback != (void *)4 || data != (void *)5 ||
        private_size != 6 || group_size != 7)
        return 0x1001;
    queue = 1;
    *out = &queue;
    return 0;
}

int hsa_amd_queue_set_priority(int *queue, int priority) {
    if (getenv("STANDIN_NO_PRIORITY"))
        return 0x1000;
    *queue = priority;
    return 0;
}
