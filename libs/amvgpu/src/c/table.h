// What this process has been handed by HIP: a hash table that grows as far as memory allows.
#pragma once
#include "sys.h"

// Each kind has its own release call, so a key is looked up within its kind.
enum kind { KIND_NONE, KIND_MEMORY, KIND_ARRAY, KIND_MIPMAP, KIND_HANDLE, KIND_MAPPING, KIND_POOL };

struct record {
    const void *key;
    uint64_t bytes;
    // A mapping's length and the handle behind it.
    uint64_t length;
    const void *handle;
    // Tells a handle from a later one at the same address. A mapping has its handle's.
    uint32_t serial;
    uint32_t references;
    uint8_t kind, position;
    uint8_t copy; // which of the loaded HIP libraries
};

struct table {
    struct record *records;
    size_t capacity, count;
};

struct record *table_find(const struct table *table, enum kind kind, const void *key);
// The key must be new. False if the table cannot grow.
bool table_add(struct table *table, const struct record *record);
// Another record may move into its place.
void table_remove(struct table *table, struct record *record);
