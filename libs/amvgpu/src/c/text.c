// Strings, lists and numbers, without libc.
#include "text.h"

struct span span_of(const char *text) {
    size_t size = 0;
    while (text && text[size])
        size++;
    return (struct span){text, size};
}

const char *after(const char *text, const char *prefix) {
    for (; *prefix; text++, prefix++)
        if (*text != *prefix)
            return NULL;
    return text;
}

bool equal(const char *a, const char *b) {
    const char *rest = a && b ? after(a, b) : NULL;
    return rest && !*rest;
}

static int lower(int letter) {
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

bool starts_ignoring_case(struct span text, struct span prefix) {
    for (size_t i = 0; i < prefix.size; i++)
        if (i == text.size || lower(text.text[i]) != lower(prefix.text[i]))
            return false;
    return true;
}

// HIP drops quotes around a value, and ROCr the blanks around an item.
static bool is_padding(char letter) {
    return letter == ' ' || letter == '"' || (letter >= '\t' && letter <= '\r');
}

bool next_item(struct span *list, char separator, struct span *item) {
    if (!list->size)
        return false;
    size_t start = 0, end = 0;
    while (end < list->size && list->text[end] != separator)
        end++;
    size_t taken = smaller(end + 1, list->size);
    while (start < end && is_padding(list->text[start]))
        start++;
    while (start < end && is_padding(list->text[end - 1]))
        end--;
    *item = (struct span){list->text + start, end - start};
    *list = (struct span){list->text + taken, list->size - taken};
    return true;
}

bool parse_number(struct span text, unsigned base, uint64_t *value) {
    size_t i = 0;
    if (!base && starts_ignoring_case(text, span_of("0x"))) {
        base = 16;
        i = 2;
    } else if (!base) {
        base = starts_ignoring_case(text, span_of("0")) ? 8 : 10;
    }
    if (i == text.size)
        return false;
    for (*value = 0; i < text.size; i++) {
        int letter = lower(text.text[i]);
        unsigned digit = letter > '9' && letter < 'a' ? base
                         : letter >= 'a'              ? (unsigned)(letter - 'a' + 10)
                                                      : (unsigned)(letter - '0');
        if (digit >= base || *value > ((uint64_t)INT64_MAX - digit) / base)
            return false;
        *value = *value * base + digit;
    }
    return true;
}

uint64_t parse_size(const char *text) {
    struct span digits = span_of(text);
    if (digits.size && text[digits.size - 1] == '\n')
        digits.size--;
    unsigned shift = 0;
    for (unsigned unit = 0; digits.size && unit < 4; unit++)
        if (lower(text[digits.size - 1]) == "kmgt"[unit])
            shift = 10 * (unit + 1);
    digits.size -= shift != 0;
    uint64_t number = 0;
    if (!parse_number(digits, 10, &number) || number > (uint64_t)INT64_MAX >> shift)
        return 0;
    return number << shift;
}

void append(struct buffer *buffer, struct span text) {
    for (size_t i = 0; i < text.size && buffer->size + 1 < buffer->capacity; i++)
        buffer->text[buffer->size++] = text.text[i];
}

void append_number(struct buffer *buffer, uint64_t number) {
    char digits[20];
    size_t first = sizeof digits;
    do {
        digits[--first] = (char)('0' + number % 10);
        number /= 10;
    } while (number);
    append(buffer, (struct span){digits + first, sizeof digits - first});
}

#if !__STDC_HOSTED__
// The compiler may call these two for any structure. They are hidden, like everything here.
void *memset(void *target, int byte, size_t size) {
    for (volatile char *next = target; size--;)
        *next++ = (char)byte;
    return target;
}

void *memcpy(void *target, const void *source, size_t size) {
    for (size_t i = 0; i < size; i++)
        ((volatile char *)target)[i] = ((const char *)source)[i];
    return target;
}
#endif
