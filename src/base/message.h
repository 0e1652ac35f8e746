/* Messages for people: one line each, on stderr, safe to show on a terminal. */
#pragma once

#include "base/base.h"

#include <stdatomic.h>

/* An error message, passed up to the caller that reports it. */
struct gp_error {
    char text[768];
};

/* Messages quote paths and values from outside, which must not break a line or move a cursor. */
void gp_blank_controls(char *text);

/* Fills `error` and returns GP_INVALID. */
enum gp_status gp_fail(struct gp_error *error, const char *format, ...) GP_PRINTF(2, 3);

/*
 * Prints "growpool: ..." in one write. Takes no lock, keeps errno, raises no SIGPIPE, and is no
 * cancellation point.
 */
void gp_say(const char *format, ...) GP_PRINTF(1, 2);

#define GP_SAY_ONCE(...)                                                                           \
    do {                                                                                           \
        static atomic_flag said = ATOMIC_FLAG_INIT;                                                \
        if (!atomic_flag_test_and_set(&said))                                                      \
            gp_say(__VA_ARGS__);                                                                   \
    } while (0)

/* "512 B", "1.50 GiB". The text lives until the end of the enclosing block. */
#define GP_HUMAN(bytes) gp_human_size((char[GP_HUMAN_MAX]){0}, bytes)
#define GP_HUMAN_MAX    24
const char *gp_human_size(char text[static GP_HUMAN_MAX], uint64_t bytes);
