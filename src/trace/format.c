#include "trace/format.h"

#include "base/clock.h"
#include "base/digits.h"
#include "base/process.h"
#include "flags/value.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define BOUNDED_ROOM 1024 /* 20 members, none above 40 bytes */

static void put_command(struct gp_text *out)
{
    FILE *file = fopen("/proc/self/cmdline", "re");
    char *argument = NULL;
    size_t capacity = 0;

    gp_text_put(out, ",\"command\":[");
    for (size_t i = 0; file && getdelim(&argument, &capacity, '\0', file) > 0; i++) {
        gp_text_put(out, i ? "," : "");
        gp_text_quoted(out, argument);
    }
    gp_text_put(out, "]");
    free(argument);
    if (file)
        fclose(file);
}

static void put_flags(struct gp_text *out, const struct gp_flags *flags)
{
    gp_text_put(out, ",\"flags\":{");
    for (size_t i = 0; i < gp_flag_count; i++) {
        gp_text_word(out, i ? "," : "", gp_flag_table[i].name);
        gp_text_put(out, ":");
        gp_value_print_json(out, flags, &gp_flag_table[i]);
    }
    gp_text_put(out, "},\"flags_given\":[");
    for (size_t i = 0, given = 0; i < gp_flag_count; i++)
        if (flags->origin[i] != GP_FROM_DEFAULT)
            gp_text_word(out, given++ ? "," : "", gp_flag_table[i].name);
    gp_text_put(out, "]");
}

static void put_launch(struct gp_text *out)
{
    int rank = gp_process_rank(), ranks = gp_process_world_size(), attempt = gp_process_attempt();
    const char *job = gp_process_job();

    gp_format_bound(out, ",\"rank\":", rank < 0 ? GP_UNLIMITED : (uint64_t)rank);
    if (ranks > 0)
        gp_text_number(out, ",\"world_size\":", ranks);
    if (attempt > 0)
        gp_text_number(out, ",\"attempt\":", attempt);
    if (job) {
        gp_text_put(out, ",\"job\":");
        gp_text_quoted(out, job);
    }
}

void gp_format_process(struct gp_text *out, const struct gp_flags *flags, uint64_t origin_ns)
{
    char host[GP_HOST_MAX];

    gp_text_word(out, ",\"growpool\":", GP_VERSION);
    gp_text_put(out, ",\"host\":");
    gp_text_quoted(out, gp_process_host(host));
    gp_text_number(out, ",\"pid\":", getpid());
    put_launch(out);
    put_command(out);
    gp_text_number(out, ",\"clock_origin\":{\"unix_us\":", gp_clock_ns(CLOCK_REALTIME) / 1000);
    gp_text_number(out, ",\"monotonic_us\":", origin_ns / 1000);
    gp_text_put(out, "}");
    put_flags(out, flags);
}

void gp_format_opening(struct gp_text *out, const char *format, const char *process)
{
    gp_text_word(out, "{\"format\":", format);
    gp_text_number(out, ",\"version\":", GP_TRACE_VERSION);
    gp_text_put(out, process);
}

void gp_format_bound(struct gp_text *out, const char *key, uint64_t bytes)
{
    gp_text_put(out, key);
    if (bytes == GP_UNLIMITED)
        gp_text_put(out, "null");
    else
        gp_text_decimal(out, bytes);
}

void gp_format_routes(struct gp_text *out, const char *key, const uint64_t bytes[static GP_ROUTES])
{
    gp_text_put(out, key);
    for (int route = 0; route < GP_ROUTES; route++) {
        gp_text_word(out, route ? "," : "{", gp_route_names[route]);
        gp_text_number(out, ":", bytes[route]);
    }
    gp_text_put(out, "}");
}

static void put_scene(struct gp_text *out, const struct gp_oom_state *scene)
{
    gp_text_number(out, ",\"capacity\":", scene->capacity);
    gp_format_bound(out, ",\"limit\":", scene->limit);
    gp_text_number(out, ",\"available\":", scene->available);
    gp_text_number(out, ",\"reserved\":", scene->reserved);
    gp_text_number(out, ",\"largest_hole\":", scene->largest_hole);
    gp_format_routes(out, ",\"live\":", scene->live);
    if (scene->cache)
        gp_text_word(out, ",\"cache\":", gp_cache_names[scene->cache]);
}

/* These three are text.h's, for where room has been made already. Each returns its end. */
static char *put_number(char *at, const char *key, uint64_t value)
{
    return gp_put_decimal(__builtin_stpcpy(at, key), value);
}

static char *put_address(char *at, const char *key, uint64_t value)
{
    at = __builtin_stpcpy(__builtin_stpcpy(at, key), "\"");
    return __builtin_stpcpy(gp_put_hex(at, value), "\"");
}

static char *put_word(char *at, const char *key, const char *word)
{
    at = __builtin_stpcpy(__builtin_stpcpy(at, key), "\"");
    return __builtin_stpcpy(__builtin_stpcpy(at, word), "\"");
}

/* The members whose length is bounded; all together, by BOUNDED_ROOM. */
static char *put_bounded(char *at, const struct gp_event *event)
{
    const struct gp_op_form *form = &gp_op_forms[event->op];

    at = put_number(at, "{\"seq\":", event->seq);
    at = put_word(at, ",\"op\":", form->name);
    if (form->keys & GP_KEY_ADDR)
        at = put_address(at, ",\"addr\":", event->addr);
    if (form->keys & GP_KEY_SIZE)
        at = put_number(at, ",\"size\":", event->size);
    if (form->keys & GP_KEY_DEVICE)
        at = put_number(at, ",\"dev\":", event->device);
    if (event->direct)
        at = put_word(at, ",\"route\":", gp_route_names[event->direct]);
    else if (form->keys & GP_KEY_POOL)
        at = put_number(at, ",\"pool\":", event->pool);
    if (form->keys & GP_KEY_DEVICE)
        at = put_number(at, ",\"thread\":", event->thread);
    at = put_number(at, ",\"time_ns\":", event->time_ns);
    if (form->keys & GP_KEY_CALL) {
        at = put_address(at, ",\"stream\":", event->stream);
        at = put_word(at, ",\"api\":", gp_api_names[event->api]);
    }
    if (form->keys & GP_KEY_REASON)
        at = put_word(at, ",\"reason\":", gp_reason_names[event->reason]);
    if (event->lane)
        at = put_number(at, ",\"lane\":", event->lane);
    if (event->to_lane)
        at = put_number(at, ",\"to_lane\":", event->to_lane);
    if (event->through)
        at = put_number(at, ",\"through\":", event->through);
    if (event->of)
        at = put_address(at, ",\"of\":", event->of);
    if (event->stream_ordered)
        at = __builtin_stpcpy(at, ",\"stream_ordered\":true");
    if (event->held)
        at = __builtin_stpcpy(at, ",\"held\":true");
    if (event->stack)
        at = put_number(at, ",\"stack\":", event->stack);
    if (event->driver_ns)
        at = put_number(at, ",\"driver_ns\":", event->driver_ns);
    if (event->wait_ns)
        at = put_number(at, ",\"wait_ns\":", event->wait_ns);
    return at;
}

GP_HOT void gp_format_event(struct gp_text *out, const struct gp_event *event)
{
    if (!gp_text_reserve(out, BOUNDED_ROOM))
        return;
    out->length = put_bounded(out->data + out->length, event) - out->data;
    if (event->scene)
        put_scene(out, event->scene);
    if (event->scope) {
        gp_text_put(out, ",\"scope\":");
        gp_text_quoted(out, event->scope);
    }
    if (event->carried)
        gp_text_put(out, ",\"carried\":true");
    if (event->definition && event->definition->op == event->op) {
        gp_text_number(out, ",\"id\":", event->definition->id);
        gp_text_put(out, event->definition->members);
    }
    gp_text_put(out, "}");
}

void gp_format_source_line(struct gp_text *out, const char *file, uint64_t line,
                           const char *function)
{
    gp_text_put(out, "[");
    gp_text_quoted(out, file);
    gp_text_number(out, ",", line);
    gp_text_put(out, ",");
    gp_text_quoted(out, function);
    gp_text_put(out, "]");
}
