/*
 * Numbers as text, eight digits at a time. Each function writes at `at`, which has GP_DIGITS_ROOM
 * bytes to scribble on, and returns the end of the number.
 */
#pragma once

#include "base/base.h"

#include <endian.h>
#include <string.h>

#define GP_DIGITS_ROOM 32

/* Below, a "row" is eight digits' values, one in each byte, the first in the lowest. */
#define GP_EACH_BYTE(value) (UINT64_C(0x0101010101010101) * (value))
#define GP_DECIMAL_ROW      UINT64_C(100000000)

/* Splits it in halves three times, dividing all the parts with one multiplication. */
static inline uint64_t gp_decimal_row(uint32_t value)
{
    uint64_t fours = value / 10000 | (uint64_t)(value % 10000) << 32;
    uint64_t hundreds = fours * 10486 >> 20 & UINT64_C(0x0000007f0000007f);
    uint64_t twos = hundreds | (fours - 100 * hundreds) << 16;
    uint64_t tens = twos * 103 >> 10 & UINT64_C(0x000f000f000f000f);
    return tens | (twos - 10 * tens) << 8;
}

static inline uint64_t gp_hex_row(uint32_t value)
{
    uint64_t row = value;
    row = (row | row << 16) & UINT64_C(0x0000ffff0000ffff);
    row = (row | row << 8) & UINT64_C(0x00ff00ff00ff00ff);
    return __builtin_bswap64((row | row << 4) & GP_EACH_BYTE(0x0f));
}

/* The row that leads a number loses its leading zeros, but keeps one digit. */
static inline char *gp_put_row(char *at, uint64_t row, bool leads)
{
    int zeros = leads ? __builtin_ctzll(row | UINT64_C(1) << 56) / 8 : 0;
    uint64_t letters = (row + GP_EACH_BYTE(6)) >> 4 & GP_EACH_BYTE(1);
    uint64_t text = htole64((row + GP_EACH_BYTE('0') + letters * ('a' - '9' - 1)) >> 8 * zeros);

    memcpy(at, &text, sizeof text);
    return at + sizeof text - zeros;
}

static inline char *gp_put_decimal(char *at, uint64_t value)
{
    uint64_t upper = value / GP_DECIMAL_ROW, top = upper / GP_DECIMAL_ROW;

    if (value < 10) {
        *at = (char)('0' + value);
        return at + 1;
    }
    if (top)
        at = gp_put_row(at, gp_decimal_row(top), true);
    if (upper)
        at = gp_put_row(at, gp_decimal_row(upper % GP_DECIMAL_ROW), !top);
    return gp_put_row(at, gp_decimal_row(value % GP_DECIMAL_ROW), !upper);
}

/* With "0x" before it. */
static inline char *gp_put_hex(char *at, uint64_t value)
{
    uint32_t upper = value >> 32;

    *at++ = '0';
    *at++ = 'x';
    if (upper)
        at = gp_put_row(at, gp_hex_row(upper), true);
    return gp_put_row(at, gp_hex_row(value), !upper);
}
