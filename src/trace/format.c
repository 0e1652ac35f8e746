#include "trace/format.h"

#include "base/clock.h"
#include "base/pattern.h"
#include "flags/value.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Inline, so that each key's length is a constant. */
static inline void put_number(struct gp_text *out, const char *key, uint64_t value)
{
    gp_text_put(out, key);
    gp_text_decimal(out, value);
}

static inline void put_address(struct gp_text *out, const char *key, uint64_t value)
{
    gp_text_put(out, key);
    gp_text_put(out, "\"");
    gp_text_hex(out, value);
    gp_text_put(out, "\"");
}

/* For our own words, which need no escapes. */
static inline void put_word(struct gp_text *out, const char *key, const char *word)
{
    gp_text_put(out, key);
    gp_text_put(out, "\"");
    gp_text_put(out, word);
    gp_text_put(out, "\"");
}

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
        put_word(out, i ? "," : "", gp_flag_table[i].name);
        gp_text_put(out, ":");
        gp_value_print_json(out, flags, &gp_flag_table[i]);
    }
    gp_text_put(out, "},\"flags_given\":[");
    for (size_t i = 0, given = 0; i < gp_flag_count; i++)
        if (flags->origin[i] != GP_FROM_DEFAULT)
            put_word(out, given++ ? "," : "", gp_flag_table[i].name);
    gp_text_put(out, "]");
}

void gp_format_header(struct gp_text *out, const struct gp_flags *flags, uint64_t origin_ns)
{
    char host[GP_HOST_MAX];
    int rank = gp_process_rank();

    put_number(out, "{\"format\":\"" GP_TRACE_FORMAT "\",\"version\":", GP_TRACE_VERSION);
    put_word(out, ",\"growpool\":", GP_VERSION);
    gp_text_put(out, ",\"host\":");
    gp_text_quoted(out, gp_process_host(host));
    put_number(out, ",\"pid\":", getpid());
    if (rank >= 0)
        put_number(out, ",\"rank\":", rank);
    else
        gp_text_put(out, ",\"rank\":null");
    put_command(out);
    put_number(out, ",\"clock_origin\":{\"unix_us\":", gp_clock_ns(CLOCK_REALTIME) / 1000);
    put_number(out, ",\"monotonic_us\":", origin_ns / 1000);
    gp_text_put(out, "}");
    put_flags(out, flags);
    gp_text_put(out, "}");
}

void gp_format_event(struct gp_text *out, const struct gp_event *event)
{
    const struct gp_op_form *form = &gp_op_forms[event->op];

    put_number(out, "{\"seq\":", event->seq);
    put_word(out, ",\"op\":", form->name);
    if (form->keys & GP_KEY_ADDR)
        put_address(out, ",\"addr\":", event->addr);
    if (form->keys & GP_KEY_SIZE)
        put_number(out, ",\"size\":", event->size);
    if (form->keys & GP_KEY_POOL) {
        put_number(out, ",\"dev\":", event->device);
        put_number(out, ",\"pool\":", event->pool);
        put_number(out, ",\"thread\":", event->thread);
    }
    put_number(out, ",\"time_ns\":", event->time_ns);
    if (form->keys & GP_KEY_CALL) {
        put_address(out, ",\"stream\":", event->stream);
        put_word(out, ",\"api\":", gp_api_names[event->api]);
    }
    if (form->keys & GP_KEY_REASON)
        put_word(out, ",\"reason\":", gp_reason_names[event->reason]);
    if (event->lane)
        put_number(out, ",\"lane\":", event->lane);
    if (event->to_lane)
        put_number(out, ",\"to_lane\":", event->to_lane);
    if (event->through)
        put_number(out, ",\"through\":", event->through);
    if (event->of)
        put_address(out, ",\"of\":", event->of);
    if (event->stream_ordered)
        gp_text_put(out, ",\"stream_ordered\":true");
    if (event->held)
        gp_text_put(out, ",\"held\":true");
    if (event->scope) {
        gp_text_put(out, ",\"scope\":");
        gp_text_put(out, event->scope);
    }
    gp_text_put(out, "}");
}
