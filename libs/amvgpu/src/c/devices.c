// Reads device lists as ROCr and HIP do. Both stop at a bad item, so what follows one is moot.
#include "devices.h"

#define UNKNOWN MAX_DEVICES

static bool is_uuid(struct span item) {
    return starts_ignoring_case(item, span_of("G"));
}

// The position that an item of ROCR_VISIBLE_DEVICES names: by UUID prefix, or by KFD rank.
static unsigned position_of(struct span item) {
    struct span granted = span_of(container_value("ROCR_VISIBLE_DEVICES")), device;
    struct span ranks = span_of(granted_value("AMVGPU_DEVICE_INDEXES")), rank_text;
    uint64_t wanted = 0, rank = 0;
    if (!is_uuid(item) && !parse_number(item, 0, &wanted))
        return UNKNOWN;
    if (!granted.size)
        return is_uuid(item) ? UNKNOWN : (unsigned)smaller(wanted, UNKNOWN);
    for (unsigned at = 0; at < MAX_DEVICES && next_item(&granted, ',', &device); at++) {
        if (!parse_number(next_item(&ranks, ',', &rank_text) ? rank_text : device, 0, &rank))
            rank = at;
        if (is_uuid(item) ? starts_ignoring_case(device, item) : rank == wanted)
            return at;
    }
    return UNKNOWN;
}

// Returns how many devices the list names. The rest keep their own number.
static unsigned order_agents(const char *rocr_list, uint8_t positions[MAX_DEVICES]) {
    struct span list = span_of(rocr_list), item;
    unsigned count = 0;
    for (unsigned agent = 0; agent < MAX_DEVICES; agent++) {
        unsigned position = UNKNOWN;
        if (next_item(&list, ',', &item)) {
            position = position_of(item);
            count++;
        }
        positions[agent] = (uint8_t)(position == UNKNOWN ? agent : position);
    }
    return count;
}

void order_devices(const char *rocr_list, const char *hip_list, uint8_t positions[MAX_DEVICES]) {
    uint8_t agents[MAX_DEVICES];
    order_agents(rocr_list, agents);
    for (unsigned device = 0; device < MAX_DEVICES; device++)
        positions[device] = agents[device];
    struct span list = span_of(hip_list), item;
    uint64_t seen = 0, agent = 0;
    for (unsigned device = 0; device < MAX_DEVICES && next_item(&list, ',', &item);) {
        unsigned position = is_uuid(item) ? position_of(item) : UNKNOWN;
        if (parse_number(item, 10, &agent) && agent < MAX_DEVICES)
            position = agents[agent];
        if (position == UNKNOWN)
            return;
        // HIP skips a repeated device.
        if (!(seen >> position & 1))
            positions[device++] = (uint8_t)position;
        seen |= UINT64_C(1) << position;
    }
}

static bool lists(struct span numbers, unsigned wanted) {
    struct span range, bound;
    while (next_item(&numbers, ',', &range)) {
        uint64_t first = 0, last = 0;
        if (!next_item(&range, '-', &bound) || !parse_number(bound, 10, &first))
            return false;
        if (!next_item(&range, '-', &bound) || !parse_number(bound, 10, &last))
            last = first;
        if (first <= wanted && wanted <= last)
            return true;
    }
    return false;
}

static struct span cus_of(const char *mask, unsigned position) {
    struct span sets = span_of(mask), set, gpus;
    while (next_item(&sets, ';', &set))
        if (next_item(&set, ':', &gpus) && lists(gpus, position))
            return set;
    return span_of("");
}

const char *renumber_mask(const char *mask, const char *rocr_list) {
    static const char *latest;
    if (!rocr_list || equal(rocr_list, container_value("ROCR_VISIBLE_DEVICES")))
        return mask;
    uint8_t positions[MAX_DEVICES];
    unsigned count = order_agents(rocr_list, positions);
    size_t capacity = count * (span_of(mask).size + sizeof ";63:") + 1;
    struct buffer result = {map_memory(capacity), 0, capacity};
    if (!result.text)
        return mask;
    for (unsigned agent = 0; agent < count; agent++) {
        struct span cus = cus_of(mask, positions[agent]);
        if (!cus.size)
            continue;
        append(&result, span_of(result.size ? ";" : ""));
        append_number(&result, agent);
        append(&result, span_of(":"));
        append(&result, cus);
    }
    // getenv's caller may keep the string, so it is never freed, only reused.
    const char *previous = __atomic_load_n(&latest, __ATOMIC_ACQUIRE);
    if (equal(previous, result.text)) {
        sys(munmap, result.text, capacity);
        return previous;
    }
    __atomic_store_n(&latest, result.text, __ATOMIC_RELEASE);
    return result.text;
}
