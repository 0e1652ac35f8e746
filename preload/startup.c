#include "startup.h"

#include "base/cancel.h"
#include "base/pages.h"
#include "base/run_counters.h"
#include "pool/pool.h"
#include "pool/tensors.h"
#include "process/callers.h"
#include "process/framework.h"
#include "process/job_name.h"
#include "process/paddle_flags.h"
#include "process/python_exit.h"
#include "process/pytorch_settings.h"
#include "status/dump.h"
#include "status/oom.h"
#include "status/server.h"
#include "status/sites.h"
#include "trace/format.h"
#include "tracing/tracer.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define EXIT_BAD_FLAG 2

static struct gp_flags flags;
static pid_t started_in;
static int exit_status; /* 0 if it is not known */

static void after_fork_in_child(void)
{
    gp_shim_state = GP_SHIM_OFF;
    gp_status_abandon();
    gp_tracer_abandon();
}

static void report_peak(struct gp_gpu *gpu)
{
    if (!gp_lock_within(&gpu->lock, 1))
        return;
    gp_tensors_report_peak(&gpu->ledger);
    gp_unlock(&gpu->lock);
}

static void sum_up(struct gp_gpu *gpu, const char *dump, uint8_t status)
{
    if (!gp_lock_within(&gpu->lock, 1))
        return;
    gp_oom_say_cause(gpu, dump, status);
    gp_sites_say_at_exit(gpu, gp_ledger_unrecovered(&gpu->ledger) > 0);
    gp_unlock(&gpu->lock);
}

/* No CUDA call may be made here: the driver may be gone already. */
static void finish(int status)
{
    static atomic_flag has_finished = ATOMIC_FLAG_INIT;

    if (!gp_shim_active() || started_in != getpid() || atomic_flag_test_and_set(&has_finished))
        return;
    gp_status_close();
    const char *dump = gp_dump_at_exit();
    GP_EACH_GPU (gpu)
        report_peak(gpu);
    gp_tracer_end();
    /* Last, since a write to stderr may block. */
    GP_EACH_GPU (gpu)
        sum_up(gpu, dump, status);
}

static void note_exit_status(int status, void *unused)
{
    (void)unused;
    exit_status = status;
}

__attribute__((destructor)) static void at_exit(void)
{
    finish(exit_status);
    gp_run_summarise_at_exit();
}

/* Not exit(): we are inside the runtime, whose exit handlers would want locks that it holds. */
static _Noreturn void give_up(const char *why)
{
    gp_say("%s", why);
    fflush(stdout);
    _exit(EXIT_BAD_FLAG);
}

/* Under --compact, the pool is the framework's cache. */
static bool chooses_max_idle(void)
{
    return gp_flags_idle_is_automatic(&flags) && !flags.compact;
}

static void read_flags(struct gp_frameworks frameworks)
{
    enum gp_reading how = frameworks.paddle_pool ? GP_LEAVE_PADDLE_NAMES : GP_READ_ALL;
    struct gp_error error;

    gp_flags_init(&flags);
    if (gp_flags_read_environment(&flags, how, &error) != GP_OK)
        give_up(error.text);
    /* A framework frees only to flush its cache, and a flush is meant to give memory back. */
    if (chooses_max_idle())
        flags.max_idle = frameworks.caching_framework ? 0 : GP_UNLIMITED;
    gp_flags_follow_track_tensors(&flags);
    gp_job_name_group(&flags);
    /* Paddle's pool does not tell us its streams, so its frees are ordered by the context. */
    flags.orders_only_paddle = flags.compact && frameworks.paddle_pool &&
                               gp_flags_origin(&flags, "free_mode") == GP_FROM_DEFAULT;
    if (flags.orders_only_paddle)
        flags.free_mode = GP_FREE_ORDERED;
    gp_shim_flags = &flags;
}

/* Such a limit is probably a typo, and would leave the device that was meant without one. */
static void warn_of_absent_devices(const struct gp_limit *limits, const char *name)
{
    const struct gp_limit *others = &limits[GP_MAX_DEVICES - 1];
    int count = GP_MAX_DEVICES;

    gp_driver()->cuDeviceGetCount(&count);
    for (int device = count; device < GP_MAX_DEVICES; device++)
        if (limits[device].bytes != others->bytes || limits[device].percent != others->percent)
            gp_say("%s names device %d, but this process sees only %d, numbered from 0", name,
                   device, count);
}

static void describe_process(struct gp_frameworks frameworks, bool sizes_segments)
{
    static struct gp_text members;

    gp_shim_origin_ns = gp_now_ns();
    gp_format_process(&members, &flags, gp_shim_origin_ns);
    if (frameworks.cache)
        gp_emit_word(&members, "cache", gp_cache_names[frameworks.cache]);
    gp_emit_if_true(&members, "sizes_segments", sizes_segments);
    gp_emit_if_true(&members, "paddle", frameworks.paddle);
    gp_shim_description = gp_text_string(&members);
    if (members.failed)
        give_up("out of host memory");
}

static enum gp_shim_state start(struct gp_frameworks frameworks, uint64_t paddle_lacks,
                                bool sizes_segments)
{
    gp_run_counters_add(frameworks.caching_framework, frameworks.paddle, frameworks.paddle_pool,
                        paddle_lacks);
    read_flags(frameworks);
    if (flags.disable)
        return GP_SHIM_OFF;

    gp_policy_warn(&flags);
    gp_paddle_warn(frameworks, paddle_lacks);
    if (flags.reserve && frameworks.cache == GP_CACHE_PYTORCH && gp_pytorch_asks_to_expand())
        gp_say("expandable segments cannot use reserve_mb's memory, so it leaves PyTorch less; "
               "drop one of the two");
    warn_of_absent_devices(flags.limits, "gpu_memory_limit_mb");
    if (gp_limits_are_set(flags.job_limits))
        warn_of_absent_devices(flags.job_limits, "job_limit_mb");
    gp_frameworks_note(frameworks, chooses_max_idle());
    gp_sites_say_coverage(frameworks);
    started_in = getpid();
    describe_process(frameworks, sizes_segments);
    gp_tracer_open();
    gp_dump_prepare();
    gp_status_open();
    pthread_atfork(NULL, NULL, after_fork_in_child);
    return GP_SHIM_ACTIVE;
}

void gp_startup_run(void)
{
    static struct gp_lock lock = GP_LOCK_INITIALIZER(GP_RANK_STARTUP);
    GP_CANCEL_GUARD();

    /* These call the loader, and a constructor that holds its lock may be waiting for ours. */
    struct gp_frameworks frameworks = gp_frameworks_find();
    bool sizes_segments = frameworks.cache == GP_CACHE_PYTORCH && gp_pytorch_knows_segment_size();
    uint64_t paddle_lacks = gp_paddle_find_missing_flags(frameworks);
    gp_driver();
    if ((frameworks.paddle_pool && gp_startup_is_compact()) ||
        (frameworks.caches & 1u << GP_CACHE_CUPY && gp_startup_spill()))
        gp_callers_prepare();
    if (getenv("FLAGS_JSON"))
        gp_json_prepare();

    gp_lock(&lock);
    bool is_first = gp_shim_state == GP_SHIM_DORMANT;
    if (is_first)
        gp_shim_state = start(frameworks, paddle_lacks, sizes_segments);
    gp_unlock(&lock);
    if (is_first && gp_shim_active()) {
        on_exit(note_exit_status, NULL);
        gp_python_exit_watch(finish);
    }
}

/* The flags as the environment has them now; NULL if they are bad or disable the shim. */
static struct gp_flags *peek_flags(void)
{
    GP_CANCEL_GUARD();
    struct gp_flags *peeked = gp_pages_get(sizeof *peeked);
    struct gp_error error;

    if (!peeked)
        return NULL;
    gp_flags_init(peeked);
    if (gp_flags_read_environment(peeked, GP_PEEK, &error) == GP_OK && !peeked->disable) {
        gp_job_name_group(peeked);
        return peeked;
    }
    gp_pages_put(peeked, sizeof *peeked);
    return NULL;
}

/* A runtime asks for the device's size as it loads, when the job may still change its flags. */
const struct gp_flags *gp_startup_get_flags(void)
{
    enum gp_shim_state state = gp_shim_state;
    return state == GP_SHIM_DORMANT ? peek_flags() : state == GP_SHIM_ACTIVE ? &flags : NULL;
}

void gp_startup_put_flags(const struct gp_flags *given)
{
    if (given != &flags)
        gp_pages_put((void *)given, sizeof *given);
}

bool gp_startup_is_compact(void)
{
    const struct gp_flags *now = gp_startup_get_flags();
    bool is_compact = now && now->compact;

    gp_startup_put_flags(now);
    return is_compact;
}

uint64_t gp_startup_spill(void)
{
    const struct gp_flags *now = gp_startup_get_flags();
    uint64_t spill = now ? now->spill : 0;

    gp_startup_put_flags(now);
    return spill;
}
