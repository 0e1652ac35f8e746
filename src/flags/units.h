/* Words, numbers, sizes and percentages, as people type them. */
#pragma once

#include "base/base.h"

#include <limits.h>

/* Ignores case. `words` ends with NULL. */
bool gp_is_one_of(const char *word, const char *const *words);
/* Copies `text` without the blanks and quotes that an env file or a shell left around it. */
bool gp_unwrap(char out[static PATH_MAX], const char *text);
/* Reads a plain decimal number, and returns what follows it; or NULL. */
const char *gp_parse_decimal(const char *text, double *value);
/* "512", "0.5", "10g", "1.5 GiB"; a bare number counts `unit`. Never rounds a size down to 0. */
bool gp_parse_size(const char *text, uint64_t unit, uint64_t *bytes);
/* From "0%" to "100%". */
bool gp_parse_percent(const char *text, double *percent);
