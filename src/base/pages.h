/* Host memory for our own records, straight from the kernel, so the job's heap stays its own. */
#pragma once

#include <stddef.h>

/* Zeroed memory, or NULL. */
void *gp_pages_get(size_t bytes);
void gp_pages_put(void *pages, size_t bytes);
