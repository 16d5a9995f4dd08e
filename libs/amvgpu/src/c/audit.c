// The loader's entry points.
//
// The usual way, la_symbind, misses -fno-plt callers and function pointers, and before glibc 2.35
// also -z now callers. So when a library is mapped, before anything can bind to it, the addresses
// in its own symbol table are pointed at the stubs. Every kind of binding then finds those.
#include "calls.h"
#include "symbols.h"

#define EXPORT __attribute__((visibility("default")))

static enum family family_of(const char *path) {
    static const char *const prefixes[FAMILIES][2] = {
        [FAMILY_HIP] = {"libamdhip64.", "libamdhip64-"},
        [FAMILY_HSA] = {"libhsa-runtime64.", "libhsa-runtime64-"},
        [FAMILY_LIBC] = {"libc.so.6", "libc-2."},
    };
    const char *name = path;
    for (; *path; path++)
        if (*path == '/')
            name = path + 1;
    enum family family = 0;
    while (family < FAMILIES && !after(name, prefixes[family][0]) &&
           !after(name, prefixes[family][1]))
        family++;
    return family;
}

static bool wrap(const struct link_map *object, enum family family, uint8_t copy) {
    struct symbols symbols;
    if (!open_symbols(&symbols, object))
        return false;
    struct library *library = &libraries[family][copy];
    *library = (struct library){symbols.start, symbols.end, .copy = copy, .loaded = true};
    for (const struct entry *entry = entries[family]; entry->name; entry++) {
        Elf64_Sym *symbol = find_function(&symbols, entry->name);
        if (!symbol)
            continue;
        uintptr_t real = symbols.base + symbol->st_value;
        __builtin_memcpy((char *)library + entry->field, &real, sizeof real);
        if (entry->stubs[copy])
            symbol->st_value = (uintptr_t)entry->stubs[copy] - symbols.base;
    }
    close_symbols(&symbols);
    return true;
}

// Nothing that differs between versions 1 and 2 is used, and a loader refuses a newer one.
EXPORT unsigned la_version(unsigned offered) {
    return (unsigned)smaller(offered, 2);
}

// The loader calls this and la_objclose under its own lock.
EXPORT unsigned la_objopen(struct link_map *object, Lmid_t space, uintptr_t *cookie) {
    *cookie = 0;
    enum family family = family_of(object->l_name);
    if (family == FAMILIES)
        return 0;
    uint8_t copy = 0;
    while (copy < COPIES && libraries[family][copy].loaded)
        copy++;
    if (copy < COPIES && wrap(object, family, copy)) {
        *cookie = (uintptr_t)&libraries[family][copy];
        say(LOG_DEBUG, "wrapped %s in namespace %lu", object->l_name, (unsigned long)space);
    } else {
        say(family == FAMILY_LIBC ? LOG_INFO : LOG_ERROR, "%s is not wrapped: %s", object->l_name,
            copy < COPIES ? "its symbol table cannot be changed" : "too many copies are loaded");
    }
    return 0;
}

// The addresses stay: at exit, destructors that run later may still call them.
EXPORT unsigned la_objclose(uintptr_t *cookie) {
    if (*cookie - (uintptr_t)libraries < sizeof libraries)
        ((struct library *)*cookie)->loaded = false;
    return 0;
}
