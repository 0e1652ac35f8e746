/* The calling thread's return addresses. Call with no lock held. */
#pragma once

#include <stdint.h>

#define GP_MAX_FRAMES 256

struct gp_unwound {
    uint64_t generation; /* when the addresses were taken; see gp_modules_generation() */
    int count;
    union {
        void *frames[GP_MAX_FRAMES];
        uintptr_t offsets[GP_MAX_FRAMES]; /* for the caller to put in their place */
    };
};

void gp_unwind(struct gp_unwound *out);
