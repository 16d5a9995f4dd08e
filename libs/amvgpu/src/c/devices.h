// A process can narrow and reorder its devices. Limits and masks must follow the device, so they
// are kept by "position": the device's place in the container's own ROCR_VISIBLE_DEVICES.
#pragma once
#include "settings.h"

// The position of each HIP device, given the process's own values of the two device lists.
void order_devices(const char *rocr_list, const char *hip_list, uint8_t positions[MAX_DEVICES]);
// The container's HSA_CU_MASK, renumbered for the process's own ROCR_VISIBLE_DEVICES.
const char *renumber_mask(const char *mask, const char *rocr_list);
