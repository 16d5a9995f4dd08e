// Reads the three sources of settings, each a block of NUL-separated NAME=value entries.
#include "settings.h"

#define PATH_SIZE 4096

struct sources {
    struct buffer file, init;
    bool has_file, damaged;
    char limits[PATH_SIZE], accounts[PATH_SIZE];
};

static struct buffer startup;

static bool is_ours(const char *entry) {
    static const char *const prefixes[] = {"HIP_",      "HSA_CU_", "ROC",
                                           "AMD_TASK_", "LIBHIP_", "LD_AUDIT="};
    for (size_t i = 0; i < COUNT(prefixes); i++)
        if (after(entry, prefixes[i]))
            return true;
    return false;
}

// A copy, because setenv edits the array and setproctitle overwrites the strings.
__attribute__((constructor)) static void copy_environment(int argc, char **argv, char **entries) {
    (void)argc, (void)argv;
    size_t size = 1;
    for (char **entry = entries; *entry; entry++)
        size += is_ours(*entry) ? span_of(*entry).size + 1 : 0;
    startup.text = map_memory(size);
    startup.capacity = startup.text ? size : 0;
    for (char **entry = entries; *entry; entry++)
        if (is_ours(*entry))
            append(&startup, (struct span){*entry, span_of(*entry).size + 1});
}

static const char *find(const struct buffer *block, const char *name) {
    for (size_t at = 0; at < block->size; at += span_of(block->text + at).size + 1) {
        const char *rest = after(block->text + at, name);
        if (rest && *rest == '=')
            return rest + 1;
    }
    return NULL;
}

// Reads to the end, since a cut "4096m" is still a valid size. Returns 0 or a negated errno.
static long read_whole(const char *path, struct buffer *block) {
    long fd = open_file(path, O_RDONLY | O_NONBLOCK), got = 1;
    if (fd < 0)
        return fd;
    for (size_t capacity = 1 << 16; got > 0; capacity *= 2) {
        struct buffer larger = {map_memory(capacity), 0, capacity};
        if (!larger.text) {
            got = -ENOMEM;
            break;
        }
        append(&larger, (struct span){block->text, block->size});
        sys(munmap, block->text, block->capacity);
        *block = larger;
        while (block->size + 1 < capacity &&
               (got = sys(read, fd, block->text + block->size, capacity - block->size - 1)) > 0)
            block->size += (size_t)got;
    }
    sys(close, fd);
    if (got < 0)
        block->size = 0;
    return got;
}

static void read_limits_file(struct sources *into, struct span directory) {
    struct buffer limits = {into->limits, 0, PATH_SIZE}, accounts = {into->accounts, 0, PATH_SIZE};
    append(&limits, directory);
    append(&limits, span_of("limits"));
    append(&accounts, directory);
    append(&accounts, span_of("accounts"));
    into->limits[limits.size] = into->accounts[accounts.size] = '\0';
    long result = read_whole(into->limits, &into->file);
    into->has_file = result != -ENOENT && result != -ENOTDIR;
    struct buffer *file = &into->file;
    bool whole = file->size && file->text[file->size - 1] == '\n';
    for (size_t i = 0; i < file->size; i++)
        if (file->text[i] == '\n')
            file->text[i] = '\0';
    into->damaged = into->has_file && !(whole && equal(find(file, "AMVGPU_LIMITS_VERSION"), "1") &&
                                        parse_size(find(file, "HIP_DEVICE_MEMORY_LIMIT")));
}

// The fixed place comes first, so that naming a copy of the library in LD_AUDIT gains nothing.
static void load(struct sources *into) {
    read_limits_file(into, span_of("/usr/local/vgpu/"));
    struct span paths = span_of(startup_value("LD_AUDIT")), path;
    while (!into->has_file && next_item(&paths, ':', &path)) {
        while (path.size && path.text[path.size - 1] != '/')
            path.size--;
        if (path.size && after(path.text + path.size, "libamvgpu"))
            read_limits_file(into, path);
    }
    read_whole("/proc/1/environ", &into->init);
}

// Loaded at first use and without a lock, which a fork could inherit held. Threads that race
// here each read the files, and all but one copy go unused.
static const struct sources *sources(void) {
    static const struct sources unreadable = {.has_file = true, .damaged = true};
    static struct sources *loaded;
    struct sources *known = __atomic_load_n(&loaded, __ATOMIC_ACQUIRE);
    if (known)
        return known;
    struct sources *fresh = map_memory(sizeof *fresh);
    if (!fresh)
        return &unreadable;
    load(fresh);
    bool first =
        __atomic_compare_exchange_n(&loaded, &known, fresh, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
    return first ? fresh : known;
}

const char *startup_value(const char *name) {
    return find(&startup, name);
}

const char *granted_value(const char *name) {
    return sources()->damaged ? NULL : find(&sources()->file, name);
}

const char *container_value(const char *name) {
    return granted_value(name) ?: find(&sources()->init, name) ?: startup_value(name);
}

bool has_limits_file(void) {
    return sources()->has_file;
}

static const char *budget_value(const char *name) {
    if (has_limits_file())
        return granted_value(name);
    return startup_value(name) ?: find(&sources()->init, name);
}

const char *accounts_path(void) {
    if (has_limits_file())
        return sources()->accounts;
    const char *path = budget_value("HIP_DEVICE_MEMORY_SHARED_CACHE");
    return path && *path ? path : "/tmp/hipdevshr.cache";
}

static uint64_t read_limit(const char *name, uint64_t otherwise) {
    const char *text = budget_value(name);
    if (text && !parse_size(text))
        say(LOG_WARN, "%s is '%s', not a size such as 4096m, so it sets no limit", name, text);
    return text ? parse_size(text) : otherwise;
}

void read_limits(uint64_t limits[MAX_DEVICES]) {
    // A grant that cannot be read must not mean "no limit". One byte refuses everything.
    uint64_t common = sources()->damaged ? 1 : read_limit("HIP_DEVICE_MEMORY_LIMIT", 0);
    if (sources()->damaged)
        say(LOG_ERROR, "%s is unreadable, cut short or not of version 1, so no memory is granted",
            sources()->limits);
    for (unsigned device = 0; device < MAX_DEVICES; device++) {
        char text[32] = "";
        struct buffer name = {text, 0, sizeof text};
        append(&name, span_of("HIP_DEVICE_MEMORY_LIMIT_"));
        append_number(&name, device);
        limits[device] = read_limit(text, common);
    }
}
