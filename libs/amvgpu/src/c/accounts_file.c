// Opens the accounting file, and asks the kernel which of its slots have a living owner.
#include "accounts.h"
#include <unistd.h>

static long lock_slot(long fd, int command, unsigned slot, struct flock *range) {
    *range = (struct flock){
        .l_type = F_WRLCK,
        .l_start = (off_t)(offsetof(struct accounts, owners) + slot * sizeof(uint64_t)),
        .l_len = sizeof(uint64_t),
    };
    return sys(fcntl, fd, command, range);
}

bool slot_is_held(const struct member *member, unsigned slot) {
    if (member->fd < 0)
        return slot == member->slot;
    // Unlike F_GETLK, this also sees the caller's own lock.
    struct flock range;
    return lock_slot(member->fd, F_OFD_GETLK, slot, &range) == 0 && range.l_type != F_UNLCK;
}

bool owns_slot(const struct member *member) {
    // Held, and by no other process.
    struct flock range;
    return slot_is_held(member, member->slot) &&
           (member->fd < 0 ||
            (lock_slot(member->fd, F_GETLK, member->slot, &range) == 0 && range.l_type == F_UNLCK));
}

void evict_dead(const struct member *member) {
    for (unsigned slot = 0; slot < SLOTS; slot++) {
        uint64_t *owner = &member->file->owners[slot];
        uint64_t seen = __atomic_load_n(owner, __ATOMIC_ACQUIRE);
        // The exchange fails if a newcomer took the slot meanwhile.
        if (seen && !slot_is_held(member, slot))
            __atomic_compare_exchange_n(owner, &seen, 0, 0, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED);
    }
}

static long open_accounts(const char *path, bool create) {
    long fd = create ? open_file(path, O_RDWR | O_CREAT | O_EXCL) : -EEXIST;
    if (fd >= 0)
        sys(fchmod, fd, 0666); // past the umask, for the container's other users
    else if (fd == -EEXIST || fd == -EROFS)
        fd = open_file(path, O_RDWR | O_NONBLOCK);
    if (fd < 0 || fd > STDERR_FILENO)
        return fd;
    // In place of a closed stderr, the file would receive the program's messages.
    long moved = sys(fcntl, fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    sys(close, fd);
    return moved;
}

// These two return NULL, or what is wrong.
static const char *map_accounts(struct member *member) {
    const long size = sizeof(struct accounts);
    if (sys(lseek, member->fd, 0, SEEK_END) == 0 &&
        (sys(ftruncate, member->fd, size) < 0 || sys(fallocate, member->fd, 0, 0, size) == -ENOSPC))
        return "has no room";
    long actual = sys(lseek, member->fd, 0, SEEK_END);
    if (actual < size)
        return "is not an accounting file of version 1";
    long address = sys(mmap, 0, size, PROT_READ | PROT_WRITE, MAP_SHARED, member->fd);
    if (address < 0)
        return "cannot be mapped";
    member->file = (struct accounts *)address;
    uint64_t blank = 0, *magic = &member->file->magic;
    if (actual == size)
        __atomic_compare_exchange_n(magic, &blank, ACCOUNTS_MAGIC, 0, __ATOMIC_ACQ_REL,
                                    __ATOMIC_RELAXED);
    if (__atomic_load_n(magic, __ATOMIC_ACQUIRE) != ACCOUNTS_MAGIC)
        return "is not an accounting file of version 1";
    return NULL;
}

static const char *take_slot(struct member *member) {
    // First, or the charges left in the slot would pass for a living process's.
    evict_dead(member);
    struct flock range;
    for (member->slot = 0; member->slot < SLOTS; member->slot++)
        if (lock_slot(member->fd, F_SETLK, member->slot, &range) == 0)
            return owns_slot(member) ? NULL : "does not support record locks";
    return "has no free slot";
}

static void unmap_accounts(struct member *member, struct accounts *spare) {
    if (member->file && member->file != spare)
        sys(munmap, member->file, sizeof *member->file);
    member->file = spare;
}

void connect_member(struct member *member, struct accounts *spare, bool limited) {
    // An earlier descriptor is not closed: its number may be the program's by now.
    unmap_accounts(member, spare);
    const char *path = accounts_path();
    member->fd = open_accounts(path, limited && !has_limits_file());
    const char *problem = member->fd == -ENOENT ? "does not exist"
                          : member->fd < 0      ? "cannot be opened for writing"
                                                : map_accounts(member) ?: take_slot(member);
    if (!problem)
        return;
    if (limited)
        say(LOG_WARN, "%s %s, so the limit applies to this process alone", path, problem);
    if (member->fd >= 0)
        sys(close, member->fd);
    unmap_accounts(member, spare);
    member->fd = -1;
    member->slot = 0;
}
