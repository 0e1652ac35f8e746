/* The processes of a merge, as a table by attempt, rank and device, with what stands out in it. */
#pragma once

#include "input/sources.h"

#include "analysis/refusals.h"

struct cli_process {
    struct cli_source *source;
    const char *job; /* "" if it has none */
    uint64_t attempt, rank;
    uint64_t offset_ns; /* of its time 0 on the common clock */
    uint64_t last_ns;   /* of its latest event, on that clock */
    uint64_t events[GP_MAX_DEVICES];
    struct gp_refusals refusals;
};

/* By launch and rank. */
void cli_sort_processes(struct cli_process **processes, size_t count);
/* A list of attempts. `*is_whole` tells whether each has every rank, once. */
json_t *cli_describe_attempts(struct cli_process *const *sorted, size_t count, bool *is_whole);
void cli_print_attempts(const json_t *attempts);
