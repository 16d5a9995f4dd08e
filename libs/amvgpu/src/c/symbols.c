// Finds an object's symbols from its dynamic section, and its segments from its file.
#include "symbols.h"

static void read_dynamic(struct symbols *symbols, const struct link_map *object) {
    for (const Elf64_Dyn *entry = object->l_ld; entry->d_tag != DT_NULL; entry++) {
        // The loader has added the base already, unless the section is read-only.
        uintptr_t address = entry->d_un.d_ptr;
        void *pointer = (void *)(address < symbols->base ? address + symbols->base : address);
        if (entry->d_tag == DT_SYMTAB)
            symbols->table = pointer;
        else if (entry->d_tag == DT_STRTAB)
            symbols->names = pointer;
        else if (entry->d_tag == DT_GNU_HASH)
            symbols->gnu_hash = pointer;
        else if (entry->d_tag == DT_HASH)
            symbols->sysv_hash = pointer;
    }
}

static void note_segment(struct symbols *symbols, const Elf64_Phdr *header) {
    uintptr_t start = symbols->base + header->p_vaddr, end = start + header->p_memsz;
    symbols->start = symbols->end ? symbols->start : start;
    symbols->end = end;
    if ((uintptr_t)symbols->table < start || (uintptr_t)symbols->table >= end)
        return;
    symbols->segment = start;
    symbols->segment_size = header->p_memsz;
    symbols->protection = (header->p_flags & PF_R ? PROT_READ : 0) |
                          (header->p_flags & PF_W ? PROT_WRITE : 0) |
                          (header->p_flags & PF_X ? PROT_EXEC : 0);
}

// From the file, since patchelf, which wheels go through, can leave the headers unmapped.
static void read_segments(struct symbols *symbols, const char *path) {
    long fd = open_file(path, O_RDONLY), got = 0;
    Elf64_Ehdr file = {0};
    Elf64_Phdr headers[32] = {0};
    if (sys(pread64, fd, &file, sizeof file, 0) == sizeof file)
        got = sys(pread64, fd, headers, smaller(file.e_phnum, COUNT(headers)) * sizeof *headers,
                  file.e_phoff);
    sys(close, fd);
    for (long i = 0; i < got / (long)sizeof *headers; i++)
        if (headers[i].p_type == PT_LOAD)
            note_segment(symbols, &headers[i]);
}

bool open_symbols(struct symbols *symbols, const struct link_map *object) {
    *symbols = (struct symbols){.base = object->l_addr};
    read_dynamic(symbols, object);
    read_segments(symbols, object->l_name);
    if (!symbols->segment || !symbols->names || !(symbols->gnu_hash || symbols->sysv_hash))
        return false;
    // Only libc is told the page size. The kernel refuses any rounding that is too fine.
    long result = -EINVAL;
    for (uintptr_t page = 4096; result == -EINVAL && page <= 65536; page *= 4) {
        symbols->segment_size += symbols->segment % page;
        symbols->segment -= symbols->segment % page;
        // Execution stays allowed: a policy might not give it back to a page once written.
        result = sys(mprotect, symbols->segment, symbols->segment_size,
                     symbols->protection | PROT_WRITE);
    }
    return result == 0;
}

void close_symbols(const struct symbols *symbols) {
    sys(mprotect, symbols->segment, symbols->segment_size, symbols->protection);
}

static bool defines(const struct symbols *symbols, uint32_t index, const char *name) {
    const Elf64_Sym *symbol = &symbols->table[index];
    return symbol->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC &&
           equal(symbols->names + symbol->st_name, name);
}

static uint32_t search_gnu_hash(const struct symbols *symbols, const char *name) {
    const uint32_t *header = symbols->gnu_hash;
    const uint32_t bucket_count = header[0], first = header[1], bloom_words = header[2];
    const uint32_t *buckets = header + 4 + 2 * (size_t)bloom_words, *chain = buckets + bucket_count;
    uint32_t hash = 5381;
    for (const char *letter = name; *letter; letter++)
        hash = hash * 33 + (uint8_t)*letter;
    for (uint32_t index = buckets[hash % bucket_count]; index; index++) {
        if (defines(symbols, index, name))
            return index;
        if (chain[index - first] & 1)
            break;
    }
    return 0;
}

static uint32_t search_all(const struct symbols *symbols, const char *name) {
    for (uint32_t index = 1; index < symbols->sysv_hash[1]; index++)
        if (defines(symbols, index, name))
            return index;
    return 0;
}

Elf64_Sym *find_function(const struct symbols *symbols, const char *name) {
    uint32_t index = symbols->gnu_hash ? search_gnu_hash(symbols, name) : search_all(symbols, name);
    return index ? &symbols->table[index] : NULL;
}
