#include "base/run_counters.h"

#include "base/cancel.h"
#include "base/file.h"
#include "base/message.h"
#include "base/shm.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A list of "id:nonce:pid,". A nested `run` prepends its entry, and a process counts in all. */
#define VARIABLE "GROWPOOL_WITNESS"

struct run {
    struct gp_shm_name name;
    pid_t pid;
};

const char gp_run_unseen_causes[] =
    "it made none, or CUDA did not start (see `growpool doctor`), or it is static or setuid, or it "
    "cleared LD_PRELOAD";

struct gp_run_counters *gp_run_counters_create(void)
{
    struct gp_shm_name name;
    struct gp_run_counters *counters = gp_shm_create(sizeof *counters, &name);
    const char *outer = getenv(VARIABLE);
    char *names;

    if (!counters || asprintf(&names, "%" PRIx64 ":%" PRIx64 ":%x,%s", name.id, name.nonce,
                              (unsigned)getpid(), outer ? outer : "") < 0)
        return NULL;
    int failed = setenv(VARIABLE, names, 1);
    free(names);
    return failed ? NULL : counters;
}

/* Reads the entry at `at`, which may be NULL. Returns the next, or NULL if this is none. */
static char *read_run(char *at, struct run *run)
{
    if (!at)
        return NULL;
    run->name.id = strtoll(at, &at, 16);
    if (*at != ':')
        return NULL;
    run->name.nonce = strtoull(at + 1, &at, 16);
    if (*at != ':')
        return NULL;
    run->pid = (pid_t)strtol(at + 1, &at, 16);
    return *at == ',' ? at + 1 : NULL;
}

#define EACH_RUN(run) for (char *at = getenv(VARIABLE); (at = read_run(at, &(run)));)

void gp_run_counters_add(bool with_cache, bool with_paddle, bool with_paddle_pool,
                         uint64_t paddle_lacks)
{
    struct run run;

    EACH_RUN (run) {
        struct gp_run_counters *counters = gp_shm_attach(run.name, sizeof *counters);
        if (!counters)
            continue;
        counters->processes++;
        counters->with_cache += with_cache;
        counters->with_paddle += with_paddle;
        counters->with_paddle_pool += with_paddle_pool;
        counters->paddle_lacks |= paddle_lacks;
        gp_shm_detach(counters);
    }
}

void gp_run_counters_add_trace(const char *path, bool is_numbered)
{
    struct run run;
    struct gp_run_counters *counters =
        read_run(getenv(VARIABLE), &run) ? gp_shm_attach(run.name, sizeof *counters) : NULL;
    if (!counters)
        return;

    unsigned index = counters->traces++;
    if (index < GP_RUN_LISTED_TRACES)
        snprintf(counters->trace_paths[index], PATH_MAX, "%s", path);
    if (is_numbered)
        counters->has_numbered_trace = true;
    gp_shm_detach(counters);
}

uint64_t gp_run_id(void)
{
    struct run run;
    return read_run(getenv(VARIABLE), &run) ? run.name.nonce : 0;
}

static void list_traces(const struct gp_run_counters *counters)
{
    unsigned count = counters->traces;

    if (count == 1) {
        gp_say("the job's trace is %s", counters->trace_paths[0]);
        return;
    }
    gp_say("the job wrote %u traces, one for each process; read them together:", count);
    for (unsigned i = 0; i < count && i < GP_RUN_LISTED_TRACES; i++)
        gp_say("  %s", counters->trace_paths[i]);
    if (count > GP_RUN_LISTED_TRACES)
        gp_say("  and %u more", count - GP_RUN_LISTED_TRACES);
}

void gp_run_summarise(struct gp_run_counters *counters)
{
    if (!atomic_exchange(&counters->wants_summary, false))
        return;
    if (counters->processes == 0)
        gp_say("saw no allocation from %s: %s", counters->command, gp_run_unseen_causes);
    if (counters->has_numbered_trace)
        list_traces(counters);
}

void gp_run_summarise_at_exit(void)
{
    GP_CANCEL_GUARD();
    struct stat now;
    struct run run;

    EACH_RUN (run) {
        struct gp_run_counters *counters =
            run.pid == getpid() ? gp_shm_attach(run.name, sizeof *counters) : NULL;
        if (!counters)
            continue;
        /* If the job has closed or redirected its stderr, `run`'s watcher still has the first. */
        if (fstat(STDERR_FILENO, &now) == 0 && gp_file_is_same(&now, &counters->standard_error))
            gp_run_summarise(counters);
        gp_shm_detach(counters);
    }
}
