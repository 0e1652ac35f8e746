#include "analysis/refusals.h"

#include <stdlib.h>

/* A snapshot's blocks are PyTorch's tensors, its chunks are the cache, and it has nothing else. */
static void see_as_cache(struct gp_oom_state *state, uint64_t tensor)
{
    state->from_snapshot = state->has_tensors = true;
    state->cache = GP_CACHE_PYTORCH;
    state->tensors = state->live[GP_PLAIN];
    state->segments = state->reserved;
    state->for_tensor = tensor;
}

static struct gp_refusal *note(struct gp_refusals *refusals, const struct gp_event *event)
{
    struct gp_refusal *last = &refusals->last[event->device];

    last->event = *event;
    last->line = refusals->reader->line;
    if (last->in_a_row++ == 0)
        last->run_seq = event->seq;
    if (event->oom_state) {
        last->oom_state = *event->oom_state;
        last->event.oom_state = &last->oom_state;
        if (strcmp(refusals->reader->format, GP_SNAPSHOT_FORMAT) == 0)
            see_as_cache(&last->oom_state, event->size);
    }
    return last;
}

/* An RMM log records only live bytes, so assume that its allocator held the whole device. */
static void infer_oom_state(struct gp_refusal *refusal, uint64_t live, uint64_t capacity)
{
    refusal->oom_state =
        (struct gp_oom_state){capacity, GP_UNLIMITED, .reserved = capacity, .live[GP_PLAIN] = live};
    refusal->event.oom_state = capacity ? &refusal->oom_state : NULL;
}

bool gp_refusals_feed(struct gp_refusals *refusals, const struct gp_event *event)
{
    const struct gp_reader *reader = refusals->reader;
    struct gp_tally *tally = &refusals->tallies[event->device];

    if (event->op == GP_OP_ALLOC || event->op == GP_OP_RECOVERED)
        refusals->last[event->device].in_a_row = 0;
    if (event->op == GP_OP_ALLOC_FAILED)
        refusals->attempt_seqs[event->device] = event->seq;
    if (gp_reader_is_refusal(reader, event)) {
        struct gp_refusal *last = note(refusals, event);
        last->attempt_seq = refusals->attempt_seqs[event->device];
        last->peak_reserved = tally->usage.reserved.peak;
        if (!event->oom_state)
            infer_oom_state(last, tally->usage.requested.now, refusals->capacity);
        if (refusals->count < GP_EARLIER_REFUSALS)
            refusals->earliest[refusals->count] = *last;
        refusals->count++;
    }
    return gp_tally_feed(tally, &reader->flags, event);
}

enum gp_status gp_refusals_read_dump(struct gp_refusals *refusals, struct gp_reader *reader)
{
    json_t *devices = json_object_get(reader->header, "devices"), *device;
    size_t i;

    if (!json_is_array(devices))
        return gp_input_fail(&reader->input, reader->line, "the dump has no list of devices");
    json_array_foreach (devices, i, device) {
        json_t *record = json_object_get(device, "last_refusal");
        if (!json_is_object(record))
            continue;
        struct gp_event event = {0};
        char *json = json_dumps(record, JSON_COMPACT);
        enum gp_status status =
            json ? gp_read_trace_event(
                       reader, &(struct gp_record){{json, strlen(json)}, reader->line}, &event)
                 : gp_input_fail(&reader->input, reader->line, "out of memory");
        free(json);
        if (status != GP_OK)
            return status;
        if (event.op != GP_OP_REFUSAL)
            return gp_input_fail(&reader->input, reader->line, "last_refusal is not a refusal");

        uint64_t count = gp_max(gp_json_size(device, "refusals", 1), 1);
        note(refusals, &event)->in_a_row = gp_min(gp_json_size(device, "unrecovered", 0), count);
        refusals->count += count;
    }
    return GP_OK;
}

const struct gp_refusal *gp_refusals_last(const struct gp_refusals *refusals)
{
    const struct gp_refusal *found = NULL;

    for (const struct gp_refusal *each = refusals->last; each < refusals->last + GP_MAX_DEVICES;
         each++) {
        bool as_fatal = found && !each->in_a_row == !found->in_a_row;
        if (each->line && (!found || (as_fatal ? each->event.time_ns >= found->event.time_ns
                                               : each->in_a_row > 0)))
            found = each;
    }
    return found;
}

uint64_t gp_refusals_recovered(const struct gp_refusals *refusals)
{
    uint64_t recovered = refusals->count;
    for (int device = 0; device < GP_MAX_DEVICES; device++)
        recovered -= refusals->last[device].in_a_row;
    return recovered;
}

void gp_refusals_destroy(struct gp_refusals *refusals)
{
    for (int device = 0; device < GP_MAX_DEVICES; device++)
        gp_tally_destroy(&refusals->tallies[device]);
}
