// The budget and the table of records, made safe for threads. HIP is never called from here, so
// no lock is held across a call into it.
#include "process.h"

unsigned position_of_device(int device) {
    return process_at(STAGE_ORDERED)->positions[smaller((unsigned)device, MAX_DEVICES - 1)];
}

uint64_t limit_at(unsigned position) {
    return process_at(STAGE_ORDERED)->limits[position];
}

uint64_t usage_at(unsigned position) {
    struct process *process = lock_process();
    uint64_t usage = accounts_usage(&process->member, position);
    unlock_process(process);
    return usage;
}

bool reserve(unsigned position, uint64_t bytes) {
    struct process *process = lock_process();
    uint64_t limit = process->limits[position];
    bool fits = charge_accounts(&process->member, position, bytes, limit);
    // Caching allocators run into the limit as a matter of course, so only the first warns.
    enum level level = process->has_refused ? LOG_INFO : LOG_WARN;
    process->has_refused |= !fits;
    unlock_process(process);
    if (!fits)
        say(level, "refused %lu bytes: the container's limit on its device %lu is %lu bytes", bytes,
            (unsigned long)position, limit);
    return fits;
}

void give_back(unsigned position, uint64_t bytes) {
    if (!bytes)
        return;
    struct process *process = lock_process();
    credit_accounts(&process->member, position, bytes);
    unlock_process(process);
}

static void discard(struct process *process, struct record *record) {
    if (record->bytes)
        credit_accounts(&process->member, record->position, record->bytes);
    table_remove(&process->table, record);
}

bool remember(struct record record) {
    struct process *process = lock_process();
    // HIP hands an address out again only after freeing it, here by a call that is not wrapped.
    struct record *outdated = table_find(&process->table, record.kind, record.key);
    if (outdated)
        discard(process, outdated);
    record.references = 1;
    while (!record.serial)
        record.serial = ++process->serial;
    bool added = table_add(&process->table, &record);
    unlock_process(process);
    return added;
}

bool recall(enum kind kind, const void *key, uint32_t serial, int change, struct record *copy) {
    struct process *process = lock_process();
    struct record *record = table_find(&process->table, kind, key);
    bool found = record && (!serial || serial == record->serial);
    if (found) {
        record->references += (uint32_t)change;
        *copy = *record;
        if (!record->references)
            table_remove(&process->table, record);
    }
    unlock_process(process);
    return found;
}

void forget_device(unsigned copy, unsigned position) {
    struct process *process = lock_process();
    for (size_t at = 0; at < process->table.capacity;) {
        struct record *record = &process->table.records[at];
        if (record->kind != KIND_NONE && record->copy == copy && record->position == position)
            discard(process, record);
        else
            at++;
    }
    unlock_process(process);
}
