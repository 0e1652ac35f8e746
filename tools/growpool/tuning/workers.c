#include "tuning/workers.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

#define MAX_WORKERS 64
#define BATCH       4096 /* events between looks at the other candidates */

/* Two replays may always run, and more if they fit in about what the process needs anyway. */
#define SPARE_MEMORY     (8 * GP_MIB)
#define MEMORY_PER_POOL  (512 * GP_KIB)
#define MEMORY_PER_BLOCK 400

struct work {
    struct cli_candidates *candidates;
    const struct cli_parsed_trace *trace;
    struct gp_replay_setup setup;
    cli_pruning_rule *is_hopeless;

    pthread_mutex_t lock; /* for what follows, and for each candidate's result and cost */
    size_t next, finished;
    uint64_t events_done; /* by all replays; one that was cut short counts in full */
};

static size_t worker_count(const struct cli_parsed_trace *trace, size_t replays)
{
    cpu_set_t cpus;
    size_t cores = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : MAX_WORKERS;
    size_t fit = 2 + SPARE_MEMORY / (MEMORY_PER_POOL + MEMORY_PER_BLOCK * trace->most_live);

    return gp_min(gp_min(cores, MAX_WORKERS), gp_min(fit, replays));
}

/* False at the end of the trace. */
static bool feed_batch(struct gp_replay *replay, struct gp_log_cursor *cursor)
{
    for (int i = 0; i < BATCH; i++) {
        enum gp_status status = gp_log_cursor_next(cursor);
        if (status == GP_END)
            return false;
        if (status != GP_OK)
            cli_die("cannot read a temporary file back");
        cli_check_memory(gp_replay_feed(replay, &cursor->entry.event, cursor->entry.line));
    }
    return true;
}

/* Counts a batch, and returns whether the replay should go on. */
static bool report_batch(struct work *work, size_t index, const struct gp_replay_result *so_far)
{
    pthread_mutex_lock(&work->lock);
    work->events_done += BATCH;
    bool is_hopeless = index > 0 && work->is_hopeless &&
                       work->is_hopeless(work->candidates, work->candidates->all[index], so_far);
    pthread_mutex_unlock(&work->lock);
    return !is_hopeless;
}

static struct gp_replay_result *copy_result(struct gp_replay *replay)
{
    const struct gp_replay_result *result = gp_replay_finish(replay);

    cli_check_memory(result);
    return memcpy(cli_check_alloc(malloc(sizeof *result)), result, sizeof *result);
}

static void replay_candidate(struct work *work, size_t index)
{
    struct cli_candidate *candidate = work->candidates->all[index];
    struct gp_replay_setup setup = work->setup;
    struct gp_log_cursor cursor;
    uint64_t uncounted = work->trace->log.count;
    bool has_hope = true;

    setup.flags = &candidate->flags;
    setup.recorded = index == 0 ? &work->trace->reader->flags : NULL;
    struct gp_replay *replay = cli_check_alloc(gp_replay_new(&setup));
    gp_log_cursor_init(&cursor, &work->trace->log);
    for (; has_hope && feed_batch(replay, &cursor); uncounted -= BATCH)
        has_hope = report_batch(work, index, gp_replay_so_far(replay));
    struct gp_replay_result *result = has_hope ? copy_result(replay) : NULL;
    gp_replay_delete(replay);

    pthread_mutex_lock(&work->lock);
    if ((candidate->result = result))
        candidate->cost = cli_cost_of(result, false);
    work->events_done += uncounted;
    work->finished++;
    pthread_mutex_unlock(&work->lock);
}

static size_t take_next(struct work *work)
{
    pthread_mutex_lock(&work->lock);
    size_t index = work->next++;
    pthread_mutex_unlock(&work->lock);
    return index;
}

static void *run_worker(void *context)
{
    struct work *work = context;

    for (size_t index; (index = take_next(work)) < work->candidates->count;)
        replay_candidate(work, index);
    return NULL;
}

static void show_progress(struct work *work)
{
    size_t replays = work->candidates->count - work->candidates->replayed;

    pthread_mutex_lock(&work->lock);
    uint64_t events_done = work->events_done;
    size_t finished = work->finished;
    pthread_mutex_unlock(&work->lock);
    cli_show_progress((double)events_done / (double)gp_max(replays * work->trace->log.count, 1),
                      "%zu of %zu replays", finished, replays);
}

static void wait_for(pthread_t worker, struct work *work)
{
    for (;;) {
        struct timespec deadline =
            gp_timespec(gp_clock_ns(CLOCK_REALTIME) + CLI_PROGRESS_INTERVAL_NS);
        bool has_ended = pthread_timedjoin_np(worker, NULL, &deadline) == 0;
        show_progress(work);
        if (has_ended)
            return;
    }
}

void cli_candidates_run(struct cli_candidates *candidates, const struct cli_parsed_trace *trace,
                        struct gp_replay_setup setup, cli_pruning_rule *is_hopeless)
{
    struct work work = {candidates,
                        trace,
                        setup,
                        is_hopeless,
                        PTHREAD_MUTEX_INITIALIZER,
                        .next = candidates->replayed};
    size_t wanted = worker_count(trace, candidates->count - candidates->replayed), started = 0;
    pthread_t workers[MAX_WORKERS];

    cli_set_replay_mode(&work.setup, candidates->reader, candidates->mode);
    while (started < wanted && pthread_create(&workers[started], NULL, run_worker, &work) == 0)
        started++;
    if (started == 0) /* as under a limit on processes */
        run_worker(&work);
    for (size_t i = 0; i < started; i++)
        wait_for(workers[i], &work);
    cli_clear_progress();
    candidates->replayed = candidates->count;
}
