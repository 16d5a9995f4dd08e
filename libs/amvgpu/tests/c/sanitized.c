// Sanitizers cannot run in the loader's audit namespace. So their build of the hook is an ordinary
// library, and this plays the loader's part before the probe's lazy bindings are made.
#define _GNU_SOURCE
#include <link.h>

__attribute__((constructor)) static void announce_objects(void) {
    uintptr_t cookie;
    for (struct link_map *object = _r_debug.r_map; object; object = object->l_next)
        la_objopen(object, LM_ID_BASE, &cookie);
}
