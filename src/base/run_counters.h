/* How `run` and `doctor` learn what the shim saw of a job, in any of its processes. */
#pragma once

#include "base/base.h"

#include <limits.h>
#include <stdatomic.h>
#include <sys/stat.h>

#define GP_RUN_LISTED_TRACES 16

struct gp_run_counters {
    atomic_uint processes; /* that reached their first allocation */
    atomic_uint with_cache;
    atomic_uint with_paddle, with_paddle_pool;
    _Atomic uint64_t paddle_lacks; /* flags that are set for it, by their place in the table */

    atomic_uint traces;
    atomic_bool has_numbered_trace;
    char trace_paths[GP_RUN_LISTED_TRACES][PATH_MAX];

    /* For the summary, which is printed once if `run` asks for it. */
    atomic_bool wants_summary;
    char command[256];
    struct stat standard_error;
};

/* Why an allocation might not have been seen. */
extern const char gp_run_unseen_causes[];

/* Creates shared counters, and names them in the environment for children. NULL on failure. */
struct gp_run_counters *gp_run_counters_create(void);
/* These add this process, and its trace, to the counters that its environment names, if any. */
void gp_run_counters_add(bool with_cache, bool with_paddle, bool with_paddle_pool,
                         uint64_t paddle_lacks);
void gp_run_counters_add_trace(const char *path, bool is_numbered);
/* Random, and the same in every process of the innermost `run`; 0 outside any. */
uint64_t gp_run_id(void);

/* Says that the job made no allocation, or where its traces are if a name got a number. */
void gp_run_summarise(struct gp_run_counters *counters);
/* The same for each `run` that this process started as, so that it precedes the shell's prompt. */
void gp_run_summarise_at_exit(void);
