#include "tracing/tracer.h"

#include "process/state.h"
#include "process/stopwatch.h"
#include "trace/writer.h"
#include "tracing/scope.h"
#include "tracing/stack.h"

#include <sys/syscall.h>
#include <unistd.h>

static struct gp_writer writer;
static bool is_open;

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

void gp_tracer_open(void)
{
    const struct gp_flags *flags = gp_shim_flags;

    if (flags->trace_file[0])
        is_open = gp_writer_open(&writer, flags, gp_shim_description, gp_shim_origin_ns);
    else if (flags->stacks != GP_STACKS_OFF)
        gp_say("trace_stacks does nothing without trace_file");
    gp_stopwatch_runs = is_open;
    gp_stacks_wanted = is_open && flags->stacks != GP_STACKS_OFF;
}

gp_event_watcher *gp_tracer_watcher(void)
{
    return is_open ? write_event : NULL;
}

void gp_tracer_end(void)
{
    if (is_open)
        gp_writer_end(&writer);
}

void gp_tracer_abandon(void)
{
    if (is_open)
        gp_writer_abandon(&writer);
}
