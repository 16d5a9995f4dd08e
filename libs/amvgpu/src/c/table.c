// Linear probing. Removal closes the gap, so a long-running process gathers no tombstones.
#include "table.h"

static size_t home(const struct table *table, const void *key) {
    // The top bits of the product: device addresses differ in few bits, and not in the lowest.
    uint64_t mixed = (uintptr_t)key * UINT64_C(0x9e3779b97f4a7c15);
    return mixed >> (__builtin_clzl(table->capacity) + 1);
}

static struct record *place(const struct table *table, enum kind kind, const void *key) {
    for (size_t at = home(table, key);; at = (at + 1) & (table->capacity - 1)) {
        struct record *record = &table->records[at];
        if (record->kind == KIND_NONE || (record->kind == kind && record->key == key))
            return record;
    }
}

struct record *table_find(const struct table *table, enum kind kind, const void *key) {
    struct record *record = table->count ? place(table, kind, key) : NULL;
    return record && record->kind != KIND_NONE ? record : NULL;
}

static bool grow(struct table *table) {
    struct table larger = {.capacity = table->capacity ? table->capacity * 2 : 256,
                           .count = table->count};
    larger.records = map_memory(larger.capacity * sizeof(struct record));
    if (!larger.records)
        return false;
    // A forked child starts with an empty table, so it need not pay for a copy.
    sys(madvise, larger.records, larger.capacity * sizeof(struct record), MADV_WIPEONFORK);
    for (size_t at = 0; at < table->capacity; at++) {
        const struct record *record = &table->records[at];
        if (record->kind != KIND_NONE)
            *place(&larger, record->kind, record->key) = *record;
    }
    sys(munmap, table->records, table->capacity * sizeof(struct record));
    *table = larger;
    return true;
}

bool table_add(struct table *table, const struct record *record) {
    if (table->count >= table->capacity / 2 && !grow(table))
        return false;
    *place(table, record->kind, record->key) = *record;
    table->count++;
    return true;
}

void table_remove(struct table *table, struct record *record) {
    const size_t mask = table->capacity - 1;
    size_t gap = (size_t)(record - table->records);
    for (size_t at = (gap + 1) & mask; table->records[at].kind != KIND_NONE; at = (at + 1) & mask) {
        if (((at - home(table, table->records[at].key)) & mask) >= ((at - gap) & mask)) {
            table->records[gap] = table->records[at];
            gap = at;
        }
    }
    table->records[gap].kind = KIND_NONE;
    table->count--;
}
