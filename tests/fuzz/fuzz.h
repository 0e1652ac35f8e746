/*
 * libFuzzer's interface. In an ordinary build, files.c calls it with each file that it is given.
 * Some targets write files in the current folder.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void must(int condition)
{
    if (!condition)
        abort();
}

/* The input up to its first NUL, from malloc(). */
static inline char *text_of(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    must(text != NULL);
    return text;
}
