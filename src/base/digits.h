/* Numbers as text. Each function writes at `at`, which has GP_DIGITS_ROOM, and returns the end. */
#pragma once

#include "base/base.h"

#include <string.h>

#define GP_DIGITS_ROOM 20

#define GP_TENS(tens)                                                                              \
    tens "0" tens "1" tens "2" tens "3" tens "4" tens "5" tens "6" tens "7" tens "8" tens "9"

static inline char *gp_put_two_digits(char *at, size_t value)
{
    static const char pairs[] = GP_TENS("0") GP_TENS("1") GP_TENS("2") GP_TENS("3") GP_TENS("4")
        GP_TENS("5") GP_TENS("6") GP_TENS("7") GP_TENS("8") GP_TENS("9");

    memcpy(at, &pairs[2 * value], 2);
    return at + 2;
}

/* A number below 100, with no zero before it. */
static inline char *gp_put_first_digits(char *at, uint32_t value)
{
    if (value >= 10)
        return gp_put_two_digits(at, value);
    *at = (char)('0' + value);
    return at + 1;
}

/* Split in groups of four digits, most of the divisions need not wait for each other. */
static inline char *gp_put_decimal(char *at, uint64_t value)
{
    uint32_t groups[GP_DIGITS_ROOM / 4], first;
    int count = 0;

    for (; value >= 10000; value /= 10000)
        groups[count++] = value % 10000;
    first = value;
    at = first < 100 ? gp_put_first_digits(at, first)
                     : gp_put_two_digits(gp_put_first_digits(at, first / 100), first % 100);
    while (count-- > 0)
        at = gp_put_two_digits(gp_put_two_digits(at, groups[count] / 100), groups[count] % 100);
    return at;
}

/* With "0x" before it. */
static inline char *gp_put_hex(char *at, uint64_t value)
{
    *at++ = '0';
    *at++ = 'x';
    for (int shift = (63 - __builtin_clzll(value | 1)) / 4 * 4; shift >= 0; shift -= 4)
        *at++ = "0123456789abcdef"[value >> shift & 15];
    return at;
}
