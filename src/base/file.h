/* Creating the files that the shim writes. */
#pragma once

#include "base/text.h"

/*
 * Creates a file named by `pattern` (base/pattern.h), for this user alone, and returns its
 * descriptor, or -1 with errno. A name in use gets a number before its extension, so nothing is
 * overwritten and no link is followed; only a character device is opened as it is. `path` receives
 * the last name tried.
 */
int gp_file_create(const char *pattern, struct gp_text *path);
