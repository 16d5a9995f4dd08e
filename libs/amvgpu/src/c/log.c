// The log: one write to stderr for each line, so that processes do not interleave.
#include "settings.h"
#include <stdarg.h>

static uint64_t threshold(void) {
    uint64_t level = 0;
    bool valid = parse_number(span_of(startup_value("LIBHIP_LOG_LEVEL")), 10, &level);
    return valid && level >= LOG_ERROR && level <= LOG_DEBUG ? level : LOG_WARN;
}

void say(enum level level, const char *format, ...) {
    static const char *const names[] = {"", " error ", " warn ", " info ", " debug "};
    if (level > threshold())
        return;
    char text[512];
    struct buffer line = {text, 0, sizeof text};
    // The prefix of HAMi's library, which log filters already match.
    append(&line, span_of("[HAMI-core-hip amvgpu"));
    append(&line, span_of(names[level]));
    append_number(&line, (uint64_t)sys(getpid, 0));
    append(&line, span_of("] "));
    va_list arguments;
    va_start(arguments, format);
    while (*format) {
        if (after(format, "%s")) {
            append(&line, span_of(va_arg(arguments, const char *)));
            format += 2;
        } else if (after(format, "%lu")) {
            append_number(&line, va_arg(arguments, unsigned long));
            format += 3;
        } else {
            append(&line, (struct span){format++, 1});
        }
    }
    va_end(arguments);
    text[line.size] = '\n';
    sys(write, 2, text, line.size + 1);
}
