/*
 * The FLAGS_ variables that Paddle reads too. It keeps only a number's leading digits, so 10GB is
 * 10 MiB to it; it knows fewer words than we do; and it never reads FLAGS_JSON.
 */
#pragma once

#include "flags/flags.h"

/* What makes Paddle and the shim agree on a flag. Without Paddle, it changes nothing. */
struct gp_paddle_fix {
    char value[32]; /* for the FLAGS_ variable */
    bool moves;     /* Paddle has no such value, so it goes to the GROWPOOL_ variable */
    struct gp_error problem;
};

/*
 * False if they agree already. `flags` has all of the environment's flags, and `has_pool` tells
 * whether Paddle's own pool is on.
 */
bool gp_paddle_disagrees(const struct gp_flags *flags, const struct gp_flag *flag, bool has_pool,
                         struct gp_paddle_fix *fix);
/* Whether FLAGS_use_system_allocator leaves Paddle's own pool on. */
bool gp_paddle_has_pool(void);
