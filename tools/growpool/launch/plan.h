/* The probe's plan: a JSON array of steps, checked whole before any of it runs. */
#pragma once

#include "base/message.h"

struct cli_step {
    enum cli_step_op {
        CLI_STEP_INIT,
        CLI_STEP_ALLOC_SMALL,
        CLI_STEP_ALLOC_LARGE,
        CLI_STEP_TRY_ALLOC,
        CLI_STEP_BLOCK_INFO,
        CLI_STEP_ALLOC,
        CLI_STEP_FREE,
        CLI_STEP_RELEASE,
        CLI_STEP_OPS,
    } op;
    uint64_t bytes, blocks; /* to allocate */
    size_t target; /* free: the step whose block it frees; alloc: the one that frees it, or 0 */
};

struct cli_plan {
    struct cli_step *steps;
    size_t count;
};

extern const char *const cli_step_names[CLI_STEP_OPS];

/* `source` is JSON, or the name of a file. The caller frees `steps`. */
enum gp_status cli_plan_read(const char *source, struct cli_plan *plan, struct gp_error *error);
