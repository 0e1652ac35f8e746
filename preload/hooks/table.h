/* The hooks of driver/symbols.h as a table, from which dlsym and cuGetProcAddress answer. */
#pragma once

#include "base/base.h"

struct gp_hook {
    const char *symbol;
    const char *library;
    const char *name; /* NULL for NVML's, which have no slot either */
    int since;
    bool per_thread;
    void *function;
    size_t slot; /* the offset, in struct gp_driver, of what the hook forwards to */
};

extern const struct gp_hook gp_hooks[];
extern const size_t gp_hook_count;

/* Whether `caller` is in the library that `hook` forwards to, which must not be sent back to us. */
bool gp_hook_forwards_to(const struct gp_hook *hook, const void *caller);
