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
/* Each is guarded by its GPU's lock. */
static struct gp_summary summaries[GP_MAX_DEVICES];
static struct gp_spills spills[GP_MAX_DEVICES];

static const struct gp_owner no_stack_owner = {GP_NO_STACK, GP_NO_STACK, .depth = 1,
                                               .frames = (const char *[]){GP_NO_STACK}};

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
    if (gp_stack_noted && gp_op_has_owner(event->op)) {
        event->definition = gp_stack_noted->definition;
        event->stack = event->definition->id;
    }
    gp_writer_put(&writer, event);
}

static void summarise_event(struct gp_event *event)
{
    const struct gp_owner *owner = gp_stack_noted ? gp_stack_noted->owner : &no_stack_owner;

    if (!gp_summary_feed(&summaries[event->device], event, owner))
        GP_SAY_ONCE("the host is out of memory, so --tensors misses some tensors");
    if (is_open)
        write_event(event);
}

void gp_tracer_open(void)
{
    const struct gp_flags *flags = gp_shim_flags;

    if (flags->trace_file[0])
        is_open = gp_writer_open(&writer, flags, gp_shim_description, gp_shim_origin_ns);
    else if (flags->stacks != GP_STACKS_OFF && !flags->track_tensors)
        gp_say("trace_stacks does nothing without trace_file or track_tensors");
    gp_stopwatch_runs = gp_stacks_are_traced = is_open;
    gp_stacks_wanted = (is_open || flags->track_tensors) && flags->stacks != GP_STACKS_OFF;
}

gp_event_watcher *gp_tracer_watcher(void)
{
    if (gp_shim_flags->track_tensors)
        return summarise_event;
    return is_open ? write_event : NULL;
}

const struct gp_summary *gp_tracer_summary(int device)
{
    return gp_shim_flags->track_tensors ? &summaries[device] : NULL;
}

void gp_tracer_note_spill(struct gp_event *event)
{
    const struct gp_owner *owner =
        gp_stack_noted && gp_stack_noted->owner ? gp_stack_noted->owner : &no_stack_owner;

    event->time_ns = gp_shim_now_ns();
    if (!gp_spills_feed(&spills[event->device], event, owner))
        GP_SAY_ONCE("the host is out of memory, so the figures of --spill miss some blocks");
    if (event->op == GP_OP_ALLOC && event->spilled)
        GP_SAY_ONCE(
            "device %d has no room for %s of a block of %s, asked for by %s, so --spill has "
            "put that in host memory, which is much slower; `growpool top %d` shows what spills",
            event->device, GP_HUMAN(event->spilled), GP_HUMAN(event->size), owner->site, getpid());
}

const struct gp_spills *gp_tracer_spills(int device)
{
    return &spills[device];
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
