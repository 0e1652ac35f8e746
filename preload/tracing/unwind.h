/* The calling thread's return addresses. Call with no lock held. */
#pragma once

#include <stdint.h>

#define GP_MOST_FRAMES 256

struct gp_unwound {
    uint64_t era; /* in which those addresses mean what they do; see gp_modules_era() */
    int count;
    void *frames[GP_MOST_FRAMES];
};

void gp_unwind(struct gp_unwound *out);
