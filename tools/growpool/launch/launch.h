/* The environment that puts a job under the shim, and running a job in it. */
#pragma once

#include "cli/cli.h"

#include "base/run_counters.h"
#include "flags/paddle.h"

#include <limits.h>

#define CLI_SHIM_NAME "libgrowpool.so"

/* install.c: absolute paths, found relative to this program. They exit if the file is missing. */
const char *cli_shim_path(void);
const char *cli_shim_only_folder(void); /* has the shim, and no other library */
const char *cli_simgpu_folder(void);

struct cli_setter {
    void (*set)(void *context, const char *name, const char *value);
    void *context;
};

/* own_tensors.c: exits if one of the user's own settings conflicts. */
void cli_own_tensors_flags(struct gp_flags *flags);
void cli_own_tensors_variables(struct cli_setter setter);

/* launch.c */
/* Adds the environment's flags to the request's. Exits if one is bad. */
void cli_read_flags(struct cli_request *request);
/* Why a trace or a dump of that name could not be created now; NULL if it could, or may. */
const char *cli_why_unwritable(const char *pattern);
/* gp_paddle_disagrees(), for the job that the request starts. */
bool cli_paddle_disagrees(const struct cli_request *request, const struct gp_flag *flag,
                          struct gp_paddle_fix *fix);
/*
 * Sets each variable that the request needs, once it has the environment's flags. Options go by
 * their GROWPOOL_ names, and a FLAGS_ value that Paddle would misread is mended.
 */
void cli_each_variable(const struct cli_request *request, struct cli_setter setter);
/* Sets them all in this process. */
void cli_set_environment(const struct cli_request *request);

static inline bool cli_simulates(const struct cli_request *request)
{
    return request->given[CLI_SIMULATE] || request->given[CLI_SIM_DEVICES] ||
           request->given[CLI_SIM_MEMORY];
}

/* job.c */
struct cli_outcome {
    bool started;
    int status;                             /* as wait() gives it */
    const struct gp_run_counters *counters; /* NULL if none could be set up */
};

/* Runs the command as a child to its end, passing signals on. Its output goes to stderr. */
struct cli_outcome cli_run_job(char **command);
/* Becomes the command. Returns only if that fails, with the status that a shell would give. */
int cli_exec_job(char **command);

/* watcher.c: starts a process that prints the counters' summary once this one has ended. */
void cli_start_watcher(struct gp_run_counters *counters);
