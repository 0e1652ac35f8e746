/* Arrays from malloc() that only grow, and so need no capacity beside their count. */
#pragma once

#include "base/base.h"

#include <stdlib.h>
#include <string.h>

static inline bool gp_array_grow(void *array, size_t count, size_t item_size)
{
    void *items;

    if (count & (count - 1)) /* it doubles at each power of two */
        return true;
    memcpy(&items, array, sizeof items);
    if (!(items = reallocarray(items, count ? 2 * count : 1, item_size)))
        return false;
    memcpy(array, &items, sizeof items);
    return true;
}

/* Appends a value; false if the host has no memory. */
#define GP_APPEND(array, count, ...)                                                               \
    (gp_array_grow(&(array), count, sizeof(__typeof__(*(array)))) &&                               \
     ((array)[(count)++] = (__VA_ARGS__), true))
