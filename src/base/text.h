/*
 * A growing text buffer. It never consults the locale,
 * which the job may have changed. A zeroed buffer is empty. Running out of memory sets `failed`,
 * so that a writer checks once, at the end.
 */
#pragma once

#include "base/base.h"

#include <string.h>

struct gp_text {
    char *data; /* not terminated; see gp_text_string() */
    size_t length, capacity;
    bool failed;
};

bool gp_text_grow(struct gp_text *text, size_t more);

/* Makes room for `count` more bytes, and a terminator. */
static inline bool gp_text_reserve(struct gp_text *text, size_t count)
{
    return !GP_UNLIKELY(text->capacity - text->length <= count) || gp_text_grow(text, count);
}

static inline void gp_text_bytes(struct gp_text *text, const char *bytes, size_t count)
{
    if (!gp_text_reserve(text, count))
        return;
    memcpy(text->data + text->length, bytes, count);
    text->length += count;
}

static inline void gp_text_put(struct gp_text *text, const char *string)
{
    gp_text_bytes(text, string, strlen(string));
}

void gp_text_decimal(struct gp_text *text, uint64_t value);
/* In the fewest digits that read back as the same value. */
void gp_text_real(struct gp_text *text, double value);
/* As a JSON string. Bytes that are not UTF-8 become U+FFFD. */
void gp_text_quoted(struct gp_text *text, const char *string);

/* The contents, terminated, until the next change; "" if anything failed. */
const char *gp_text_string(struct gp_text *text);
/*
 * Cuts the text at each `separator`, and returns the piece at `*offset`, which starts at 0 and is
 * moved on. NULL after the last piece.
 */
char *gp_text_next(struct gp_text *text, char separator, size_t *offset);
void gp_text_destroy(struct gp_text *text);

/* strtod() with a decimal point, whatever the locale. */
double gp_parse_real(const char *string, char **end);
/* An extended glob, byte by byte. In a UTF-8 locale, fnmatch() can overflow a small stack. */
bool gp_glob_matches(const char *glob, const char *string);
