#include "trace/format.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/process.h"
#include "base/run_counters.h"
#include "flags/value.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void put_command(struct gp_text *out)
{
    struct gp_text arguments = gp_file_read("/proc/thread-self/cmdline");
    size_t offset = 0;

    gp_emit_array(out, "command");
    for (const char *argument; (argument = gp_text_next(&arguments, '\0', &offset));)
        gp_emit_string(out, NULL, argument);
    gp_emit_array_end(out);
    gp_text_destroy(&arguments);
}

static void put_flags(struct gp_text *out, const struct gp_flags *flags)
{
    gp_emit_object(out, "flags");
    for (size_t i = 0; i < gp_flag_count; i++) {
        gp_emit_raw(out, gp_flag_table[i].name, "");
        gp_value_print_json(out, flags, &gp_flag_table[i]);
    }
    gp_emit_object_end(out);

    gp_emit_array(out, "flags_given");
    for (size_t i = 0; i < gp_flag_count; i++)
        if (flags->origin[i] != GP_FROM_DEFAULT)
            gp_emit_word(out, NULL, gp_flag_table[i].name);
    gp_emit_array_end(out);
}

static void put_launch(struct gp_text *out)
{
    int rank = gp_process_rank(), ranks = gp_process_world_size(), attempt = gp_process_attempt();
    const char *job = gp_process_job();
    uint64_t run = gp_run_id();

    gp_emit_bound(out, "rank", rank < 0 ? GP_UNLIMITED : (uint64_t)rank);
    if (ranks > 0)
        gp_emit_number(out, "world_size", ranks);
    if (attempt > 0)
        gp_emit_number(out, "attempt", attempt);
    if (job)
        gp_emit_string(out, "job", job);
    if (run)
        gp_emit_address(out, "run", run);
}

void gp_format_process(struct gp_text *out, const struct gp_flags *flags, uint64_t origin_ns)
{
    char host[GP_HOST_MAX];

    gp_emit_word(out, "growpool", GP_VERSION);
    gp_emit_string(out, "host", gp_process_host(host));
    gp_emit_number(out, "pid", getpid());
    put_launch(out);
    put_command(out);
    gp_emit_object(out, "clock_origin");
    gp_emit_number(out, "unix_us", gp_clock_ns(CLOCK_REALTIME) / 1000);
    gp_emit_number(out, "monotonic_us", origin_ns / 1000);
    gp_emit_object_end(out);
    put_flags(out, flags);
}

void gp_format_opening(struct gp_text *out, const char *format)
{
    gp_emit_object(out, NULL);
    gp_emit_word(out, "format", format);
    gp_emit_number(out, "version", GP_TRACE_VERSION);
}

void gp_format_routes(struct gp_text *out, const char *key, const uint64_t bytes[static GP_ROUTES])
{
    gp_emit_object(out, key);
    for (int route = 0; route < GP_ROUTES; route++)
        gp_emit_number(out, gp_route_names[route], bytes[route]);
    gp_emit_object_end(out);
}

static void put_group(struct gp_text *out, const struct gp_group_state *group)
{
    gp_emit_object(out, "group");
    gp_emit_string(out, "name", group->name);
    gp_emit_bound(out, "limit", group->limit);
    gp_emit_number(out, "others", group->others);
    gp_emit_number(out, "holders", group->holders);
    gp_emit_array(out, "largest");
    for (size_t i = 0; i < gp_min(group->holders, GP_COUNT(group->largest)); i++) {
        gp_emit_object(out, NULL);
        gp_emit_number(out, "pid", group->largest[i].pid);
        gp_emit_number(out, "held", group->largest[i].held);
        gp_emit_string(out, "command", group->largest[i].command);
        gp_emit_object_end(out);
    }
    gp_emit_array_end(out);
    gp_emit_object_end(out);
}

__attribute__((noinline)) static void put_oom_state(struct gp_text *out,
                                                    const struct gp_oom_state *state)
{
    gp_emit_number(out, "capacity", state->capacity);
    gp_emit_bound(out, "limit", state->limit);
    gp_emit_number(out, "available", state->available);
    gp_emit_number(out, "reserved", state->reserved);
    gp_emit_number(out, "largest_hole", state->largest_hole);
    if (state->host_pages)
        gp_emit_number(out, "host_pages", state->host_pages);
    if (state->host_room)
        gp_emit_number(out, "host_room", state->host_room);
    if (state->driver_idle)
        gp_emit_number(out, "driver_idle", state->driver_idle);
    gp_format_routes(out, "live", state->live);
    if (state->cache)
        gp_emit_word(out, "cache", gp_cache_names[state->cache]);
    if (state->has_tensors) {
        gp_emit_number(out, "tensors", state->tensors);
        gp_emit_number(out, "segments", state->segments);
    }
    if (state->for_tensor)
        gp_emit_number(out, "for_tensor", state->for_tensor);
    if (state->pinned)
        gp_emit_number(out, "pinned", state->pinned);
    gp_emit_if_true(out, "expandable", state->expandable);
    if (state->group.name[0])
        put_group(out, &state->group);
}

/* The members that every event of its op has. */
static void put_required(struct gp_text *out, const struct gp_event *event)
{
    const struct gp_op_form *form = &gp_op_forms[event->op];

    gp_emit_number(out, "seq", event->seq);
    gp_emit_word(out, "op", form->name);
    if (form->keys & GP_KEY_ADDR)
        gp_emit_address(out, "addr", event->addr);
    if (form->keys & GP_KEY_SIZE)
        gp_emit_number(out, "size", event->size);
    if (form->keys & GP_KEY_DEVICE)
        gp_emit_number(out, "dev", event->device);
    if (event->direct)
        gp_emit_word(out, "route", gp_route_names[event->direct]);
    else if (form->keys & GP_KEY_POOL)
        gp_emit_number(out, "pool", event->pool);
    if (form->keys & GP_KEY_DEVICE)
        gp_emit_number(out, "thread", event->thread);
    gp_emit_number(out, "time_ns", event->time_ns);
    if (form->keys & GP_KEY_STREAM)
        gp_emit_address(out, "stream", event->stream);
    if (form->keys & GP_KEY_API)
        gp_emit_word(out, "api", gp_api_names[event->api]);
    if (form->keys & GP_KEY_REASON)
        gp_emit_word(out, "reason", gp_reason_names[event->reason]);
}

static void put_unless_zero(struct gp_text *out, const char *key, uint64_t value)
{
    if (value)
        gp_emit_number(out, key, value);
}

GP_HOT void gp_format_event(struct gp_text *restrict out, const char *key,
                            const struct gp_event *restrict event)
{
    gp_emit_object(out, key);
    put_required(out, event);
    put_unless_zero(out, "lane", event->lane);
    put_unless_zero(out, "to_lane", event->to_lane);
    put_unless_zero(out, "through", event->through);
    if (event->of)
        gp_emit_address(out, "of", event->of);
    gp_emit_if_true(out, "stream_ordered", event->stream_ordered);
    gp_emit_if_true(out, "held", event->held);
    gp_emit_if_true(out, "may_spill", event->may_spill);
    put_unless_zero(out, "spilled", event->spilled);
    put_unless_zero(out, "stack", event->stack);
    put_unless_zero(out, "driver_ns", event->driver_ns);
    put_unless_zero(out, "wait_ns", event->wait_ns);
    if (event->oom_state)
        put_oom_state(out, event->oom_state);
    if (event->scope)
        gp_emit_string(out, "scope", event->scope);
    gp_emit_if_true(out, "carried", event->carried);
    if (event->definition && event->definition->op == event->op) {
        gp_emit_number(out, "id", event->definition->id);
        gp_emit_raw(out, NULL, event->definition->members);
    }
    gp_emit_object_end(out);
}

void gp_format_owner(struct gp_text *out, const struct gp_owner *owner)
{
    gp_emit_string(out, "name", owner->site);
    gp_emit_string(out, "calls", GP_CALLS(owner, 1));
    gp_emit_array(out, "stack");
    for (size_t i = 0; i < owner->depth; i++)
        gp_emit_string(out, NULL, owner->frames[i]);
    gp_emit_array_end(out);
}

void gp_format_source_line(struct gp_text *out, const char *file, uint64_t line,
                           const char *function)
{
    gp_emit_array(out, NULL);
    gp_emit_string(out, NULL, file);
    gp_emit_number(out, NULL, line);
    gp_emit_string(out, NULL, function);
    gp_emit_array_end(out);
}
