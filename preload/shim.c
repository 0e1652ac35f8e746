#include "shim.h"

#include "base/witness.h"
#include "framework.h"
#include "pool/pool.h"
#include "scope.h"
#include "trace/writer.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXIT_BAD_FLAG 2

_Atomic enum gp_shim_state gp_shim_state;
struct gp_flags gp_shim_flags;

static struct gp_writer writer;
static pid_t tracing_process;
static bool idle_undecided;

static void write_event(struct gp_event *event)
{
    static _Thread_local uint32_t thread;

    if (!thread)
        thread = syscall(SYS_gettid);
    event->thread = thread;
    event->scope = gp_scope_label();
    gp_writer_put(&writer, event);
}

void (*gp_shim_watcher(void))(struct gp_event *event)
{
    return tracing_process ? write_event : NULL;
}

static void after_fork_in_child(void)
{
    gp_shim_state = GP_SHIM_OFF;
    if (tracing_process)
        gp_writer_abandon(&writer);
}

/* No CUDA call may be made here: the driver may be gone already. */
__attribute__((destructor)) static void at_exit(void)
{
    if (gp_shim_active() && tracing_process == getpid())
        gp_writer_end(&writer);
}

static void read_flags(struct gp_frameworks frameworks)
{
    enum gp_paddle_names paddle =
        frameworks.paddle_pool ? GP_LEAVE_PADDLE_NAMES : GP_READ_PADDLE_NAMES;
    struct gp_error error;

    gp_flags_init(&gp_shim_flags);
    if (gp_flags_read_environment(&gp_shim_flags, paddle, &error) == GP_OK)
        return;
    /* Not exit(): we are inside the runtime, whose exit handlers would want locks that it holds. */
    gp_say("%s", error.text);
    fflush(stdout);
    _exit(EXIT_BAD_FLAG);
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

    gp_witness_sign(frameworks.cache, frameworks.paddle_pool);
    read_flags(frameworks);
    if (gp_shim_flags.disable)
        return GP_SHIM_OFF;

    gp_policy_warn(&gp_shim_flags);
    if (frameworks.cache)
        warn_of_slack(frameworks.cache);
    /* A framework frees only to flush its cache, and a flush is meant to give memory back. */
    if (gp_flags_idle_is_automatic(&gp_shim_flags)) {
        gp_shim_flags.max_idle = frameworks.cache ? 0 : GP_UNLIMITED;
        idle_undecided = !frameworks.cache;
    }
    if (gp_shim_flags.trace_file[0] && gp_writer_open(&writer, &gp_shim_flags))
        tracing_process = getpid();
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

bool gp_shim_should_keep_nothing_idle(void)
{
    const char *framework = idle_undecided ? gp_frameworks_find().cache : NULL;
    if (framework)
        warn_of_slack(framework);
    return framework != NULL;
}
