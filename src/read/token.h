/* A piece of an input's window, and the numbers that it may spell. */
#pragma once

#include "base/base.h"

#include <limits.h>
#include <string.h>
#include <strings.h>

struct gp_token {
    const char *text; /* not terminated */
    size_t length;
};

/* For "%.*s", short enough for a message. */
#define GP_TOKEN(token) (int)gp_min((token).length, 60), (token).text

static inline bool gp_token_is(struct gp_token token, const char *word)
{
    return token.length == strlen(word) && memcmp(token.text, word, token.length) == 0;
}

static inline bool gp_token_is_nocase(struct gp_token token, const char *word)
{
    return token.length == strlen(word) && strncasecmp(token.text, word, token.length) == 0;
}

/* From 0 to 15, or -1. A table, since a branch between digits and letters would be mispredicted. */
static inline int gp_hex_digit(char character)
{
    static const int8_t plus_one[UCHAR_MAX + 1] = {
        ['0'] = 1, 2,  3,  4,  5,  6,          7,  8,  9,  10, ['A'] = 11,
        12,        13, 14, 15, 16, ['a'] = 11, 12, 13, 14, 15, 16};
    return plus_one[(unsigned char)character] - 1;
}

/* Digits only, without overflow. */
bool gp_token_decimal(struct gp_token token, uint64_t *value);
/* With or without "0x". */
bool gp_token_hex(struct gp_token token, uint64_t *value);
