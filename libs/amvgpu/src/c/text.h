// The little string handling that the library needs, and its log.
#pragma once
#include "sys.h"

struct span {
    const char *text;
    size_t size;
};

// Appends never overrun; `text` stays terminated if it starts zeroed.
struct buffer {
    char *text;
    size_t size, capacity;
};

struct span span_of(const char *text);
bool equal(const char *a, const char *b);
// What follows `prefix` in `text`, or NULL.
const char *after(const char *text, const char *prefix);
bool starts_ignoring_case(struct span text, struct span prefix);
// Takes the next trimmed item off a list. False at the end.
bool next_item(struct span *list, char separator, struct span *item);
// Digits only, below 2^63. Base 0 reads prefixes as C does.
bool parse_number(struct span text, unsigned base, uint64_t *value);
// "4096m" and the like, in bytes. 0 if it is not a size.
uint64_t parse_size(const char *text);
void append(struct buffer *buffer, struct span text);
void append_number(struct buffer *buffer, uint64_t number);

enum level { LOG_ERROR = 1, LOG_WARN, LOG_INFO, LOG_DEBUG };
// Writes a line to stderr. It knows %s and %lu.
__attribute__((format(printf, 2, 3))) void say(enum level level, const char *format, ...);
