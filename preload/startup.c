#include "startup.h"

#include "base/clock.h"
#include "base/pages.h"
#include "base/run_counters.h"
#include "driver/driver.h"
#include "pool/pool.h"
#include "process/framework.h"
#include "process/stopwatch.h"
#include "status/dump.h"
#include "status/oom.h"
#include "status/server.h"
#include "trace/format.h"
#include "trace/writer.h"
#include "tracing/scope.h"
#include "tracing/stack.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXIT_BAD_FLAG 2

_Atomic enum gp_shim_state gp_shim_state;
struct gp_flags gp_shim_flags;

bool gp_stopwatch_runs;
_Thread_local uint64_t gp_driver_ns, gp_wait_ns;

static struct gp_writer writer;
static struct gp_text process;
static uint64_t origin_ns;
static pid_t started_in;
static bool tracing, idle_undecided;
static _Atomic enum gp_cache cache;
static atomic_bool has_flusher;

const char *gp_shim_process(void)
{
    return process.data;
}

uint64_t gp_shim_now_ns(void)
{
    return gp_now_ns() - origin_ns;
}

enum gp_cache gp_shim_cache(void)
{
    return cache;
}

static void write_event(struct gp_event *event)
{
    static _Thread_local uint32_t thread;

    if (!thread)
        thread = syscall(SYS_gettid);
    event->thread = thread;
    event->scope = gp_scope_label();
    event->driver_ns = gp_driver_ns;
    event->wait_ns = gp_wait_ns;
    gp_driver_ns = gp_wait_ns = 0;
    if (gp_stack_noted && (event->op == GP_OP_ALLOC || event->op == GP_OP_REFUSAL)) {
        event->definition = gp_stack_noted;
        event->stack = gp_stack_noted->id;
    }
    gp_writer_put(&writer, event);
}

void (*gp_shim_watcher(void))(struct gp_event *event)
{
    return tracing ? write_event : NULL;
}

static void after_fork_in_child(void)
{
    gp_shim_state = GP_SHIM_OFF;
    gp_status_abandon();
    if (tracing)
        gp_writer_abandon(&writer);
}

/* No CUDA call may be made here: the driver may be gone already. */
__attribute__((destructor)) static void at_exit(void)
{
    if (!gp_shim_active() || started_in != getpid())
        return;
    gp_status_close();
    gp_refusals_sum_up(gp_dump_at_exit());
    if (tracing)
        gp_writer_end(&writer);
}

/* Not exit(): we are inside the runtime, whose exit handlers would want locks that it holds. */
static _Noreturn void give_up(const char *why)
{
    gp_say("%s", why);
    fflush(stdout);
    _exit(EXIT_BAD_FLAG);
}

static void read_flags(struct gp_frameworks frameworks)
{
    enum gp_reading how = frameworks.paddle_pool ? GP_LEAVE_PADDLE_NAMES : GP_READ_ALL;
    struct gp_error error;

    gp_flags_init(&gp_shim_flags);
    if (gp_flags_read_environment(&gp_shim_flags, how, &error) != GP_OK)
        give_up(error.text);
}

/* Such a limit is probably a slip, and would leave the device that was meant without one. */
static void warn_of_absent_devices(void)
{
    const struct gp_limit *limits = gp_shim_flags.limits, *others = &limits[GP_MAX_DEVICES - 1];
    int count = GP_MAX_DEVICES;

    gp_driver()->cuDeviceGetCount(&count);
    for (int device = count; device < GP_MAX_DEVICES; device++)
        if (limits[device].bytes != others->bytes || limits[device].percent != others->percent)
            gp_say("gpu_memory_limit_mb names device %d, but this process sees only %d, numbered "
                   "from 0",
                   device, count);
}

static void warn_of_slack(const char *framework)
{
    struct gp_policy policy = gp_policy_from(&gp_shim_flags);
    if (policy.growth[GP_LARGE] || policy.growth[GP_SMALL])
        GP_SAY_ONCE("%s caches GPU memory itself, so the pool sees its segments, not its tensors, "
                    "and a growth step only adds slack",
                    framework);
}

static enum gp_shim_state start(void)
{
    struct gp_frameworks frameworks = gp_frameworks_find();

    gp_run_counters_add(frameworks.flusher, frameworks.paddle_pool);
    read_flags(frameworks);
    if (gp_shim_flags.disable)
        return GP_SHIM_OFF;

    gp_policy_warn(&gp_shim_flags);
    warn_of_absent_devices();
    if (frameworks.flusher)
        warn_of_slack(frameworks.flusher);
    /* A framework frees only to flush its cache, and a flush is meant to give memory back. */
    if (gp_flags_idle_is_automatic(&gp_shim_flags)) {
        gp_shim_flags.max_idle = frameworks.flusher ? 0 : GP_UNLIMITED;
        idle_undecided = !frameworks.flusher;
    }
    cache = frameworks.cache;
    has_flusher = frameworks.flusher;
    started_in = getpid();
    origin_ns = gp_now_ns();
    gp_format_process(&process, &gp_shim_flags, origin_ns);
    if (frameworks.cache)
        gp_text_word(&process, ",\"cache\":", gp_cache_names[frameworks.cache]);
    if (frameworks.paddle)
        gp_text_put(&process, ",\"paddle\":true");
    if (!*gp_text_string(&process))
        give_up("out of host memory");
    tracing = gp_shim_flags.trace_file[0] &&
              gp_writer_open(&writer, &gp_shim_flags, process.data, origin_ns);
    gp_stopwatch_runs = tracing;
    gp_stacks_wanted = tracing && gp_shim_flags.stacks != GP_STACKS_OFF;
    if (!gp_shim_flags.trace_file[0] && gp_shim_flags.stacks != GP_STACKS_OFF)
        gp_say("trace_stacks does nothing without trace_file");
    gp_refusals_prepare();
    gp_dump_prepare();
    gp_status_open();
    pthread_atfork(NULL, NULL, after_fork_in_child);
    return GP_SHIM_ACTIVE;
}

bool gp_shim_start(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

    if (gp_shim_state == GP_SHIM_DORMANT) {
        int saved_errno = errno, cancellable;
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellable);
        /* Not under our lock: a constructor, which holds the loader's, may be waiting for that. */
        if (getenv("FLAGS_JSON"))
            gp_json_prepare();
        pthread_mutex_lock(&lock);
        if (gp_shim_state == GP_SHIM_DORMANT)
            gp_shim_state = start();
        pthread_mutex_unlock(&lock);
        pthread_setcancelstate(cancellable, NULL);
        errno = saved_errno;
    }
    return gp_shim_active();
}

/* A runtime asks for the device's size as it loads, which is too early to settle the flags. */
uint64_t gp_shim_budget(int device, uint64_t capacity)
{
    enum gp_shim_state state = gp_shim_state;
    if (state != GP_SHIM_DORMANT)
        return state == GP_SHIM_OFF ? GP_UNLIMITED
                                    : gp_flags_budget(&gp_shim_flags, device, capacity);

    int saved_errno = errno;
    struct gp_flags *flags = gp_pages_get(sizeof *flags);
    uint64_t budget = GP_UNLIMITED;
    struct gp_error error;
    if (flags) {
        gp_flags_init(flags);
        if (gp_flags_read_environment(flags, GP_PEEK, &error) == GP_OK && !flags->disable)
            budget = gp_flags_budget(flags, device, capacity);
        gp_pages_put(flags, sizeof *flags);
    }
    errno = saved_errno;
    return budget;
}

bool gp_shim_look_again(void)
{
    /* To look takes the loader's lock, so it ends when there is no more to learn. */
    if (!has_flusher && (!cache || idle_undecided)) {
        struct gp_frameworks frameworks = gp_frameworks_find();
        cache = frameworks.cache;
        if (idle_undecided && frameworks.flusher)
            warn_of_slack(frameworks.flusher);
        if (frameworks.flusher)
            has_flusher = true;
    }
    return idle_undecided && has_flusher;
}
