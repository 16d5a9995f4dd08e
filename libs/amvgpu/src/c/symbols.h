// Access to the dynamic symbol table of an object that the loader has just mapped.
#pragma once
#include "text.h"
#include <link.h>

struct symbols {
    uintptr_t base, start, end;
    Elf64_Sym *table;
    const char *names;
    const uint32_t *gnu_hash, *sysv_hash;
    // The segment that holds the table, in whole pages.
    uintptr_t segment;
    size_t segment_size;
    int protection;
};

// Makes the table writable. False if it cannot.
bool open_symbols(struct symbols *symbols, const struct link_map *object);
// A function that the object defines, or NULL.
Elf64_Sym *find_function(const struct symbols *symbols, const char *name);
void close_symbols(const struct symbols *symbols);
