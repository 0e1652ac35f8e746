#include "analysis/profile.h"

#include "base/array.h"

void gp_profile_init(struct gp_profile *profile, const struct gp_reader *reader,
                     struct gp_owners *owners)
{
    *profile = (struct gp_profile){reader, .owners = owners};
    gp_live_set_init(&profile->live_set);
}

void gp_profile_destroy(struct gp_profile *profile)
{
    for (int i = 0; i < GP_MAX_DEVICES; i++) {
        struct gp_device_profile *device = profile->devices[i];
        if (!device)
            continue;
        gp_tally_destroy(&device->tally);
        gp_tally_destroy(&device->running);
        gp_summary_destroy(&device->summary);
        gp_spills_destroy(&device->spills);
        free(device->holdings);
        free(device->chunks);
        free(device->aliases);
        free(device->samples);
        free(device);
    }
    gp_live_set_destroy(&profile->live_set);
}

static struct gp_device_profile *device_for(struct gp_profile *profile, int index)
{
    if (!profile->devices[index] &&
        (profile->devices[index] = calloc(1, sizeof **profile->devices)))
        profile->device_count++;
    return profile->devices[index];
}

bool gp_profile_first_pass(void *context, const struct gp_event *event)
{
    struct gp_profile *profile = context;
    if (!(gp_op_forms[event->op].keys & GP_KEY_DEVICE))
        return true;
    struct gp_device_profile *device = device_for(profile, event->device);
    if (!device)
        return false;
    uint64_t peak = device->tally.usage.requested.peak,
             tensor_peak = device->tally.tensors.bytes.peak;
    if (!gp_tally_feed(&device->tally, &profile->reader->flags, event))
        return false;

    device->events++;
    device->driver_ns += event->driver_ns;
    device->wait_ns += event->wait_ns;
    device->refusals += gp_reader_is_refusal(profile->reader, event);
    device->capacity = event->op == GP_OP_DEVICE_OPEN ? event->size : device->capacity;
    profile->has_stacks |= event->stack != 0;
    profile->has_tensor_events |= event->op == GP_OP_TENSOR_ALLOC;
    profile->last_ns = gp_max(profile->last_ns, event->time_ns);
    if (!event->carried) {
        profile->first_ns = profile->has_events ? profile->first_ns : event->time_ns;
        profile->has_events = true;
    }
    if (event->op == GP_OP_ALLOC) {
        int size_class = event->size > 1 ? 64 - __builtin_clzll(event->size - 1) : 0;
        device->sizes[size_class].count++;
        device->sizes[size_class].bytes += event->size;
    }
    if (device->tally.usage.requested.peak > peak) {
        device->peak_event = tensor_peak ? device->peak_event : device->events;
        device->peak_ns = event->time_ns;
        device->reserved_at_peak = device->tally.usage.reserved.now;
    }
    if (device->tally.tensors.bytes.peak > tensor_peak) {
        device->peak_event = device->events;
        device->tensor_peak_ns = event->time_ns;
    }
    return true;
}

static bool summarise(struct gp_profile *profile, struct gp_device_profile *device,
                      const struct gp_event *event)
{
    const struct gp_owner *owner = gp_owner_of(profile->owners, profile->reader, event->stack);
    return owner && gp_summary_feed(&device->summary, event, owner) &&
           gp_spills_feed(&device->spills, event, owner);
}

bool gp_profile_only_pass(void *context, const struct gp_event *event)
{
    struct gp_profile *profile = context;
    return !(gp_op_forms[event->op].keys & GP_KEY_DEVICE) ||
           (gp_profile_first_pass(profile, event) &&
            summarise(profile, profile->devices[event->device], event));
}

static bool add_holding(struct gp_profile *profile, struct gp_device_profile *device,
                        const struct gp_event *alloc)
{
    struct gp_holding holding = {
        alloc->addr,
        alloc->size,
        gp_event_route(alloc),
        alloc->direct != 0,
        alloc->op == GP_OP_TENSOR_ALLOC,
        gp_owner_of(profile->owners, profile->reader, alloc->stack),
        alloc->scope ? gp_intern(&profile->owners->table.names, alloc->scope) : NULL};

    device->held_at_peak += alloc->size;
    return holding.owner && (holding.scope || !alloc->scope) &&
           GP_APPEND(device->holdings, device->holding_count, holding);
}

static bool is_holding(const struct gp_profile *profile, const struct gp_device_profile *device,
                       const struct gp_live_event *each)
{
    if (!gp_live_event_is_block(each))
        return each->event.op == GP_OP_TENSOR_ALLOC;
    return !gp_tally_has_tensor_events(&device->tally) ||
           !gp_live_set_is_segment(&profile->live_set, &each->event);
}

static bool record_peak(struct gp_profile *profile, int index)
{
    struct gp_device_profile *device = profile->devices[index];
    const struct gp_live_event *each;
    bool has_memory = true;

    TAILQ_FOREACH (each, &profile->live_set.events, link) {
        const struct gp_event *event = &each->event;
        if (event->device != index || !has_memory)
            continue;
        if (is_holding(profile, device, each))
            has_memory = add_holding(profile, device, event);
        else if (event->op == GP_OP_CHUNK_ALLOC || event->op == GP_OP_HOST_ALLOC)
            has_memory = GP_APPEND(device->chunks, device->chunk_count,
                                   (struct gp_run){event->addr, event->size});
        else if (event->op == GP_OP_ALIAS)
            has_memory = GP_APPEND(device->aliases, device->alias_count,
                                   (struct gp_alias){event->addr, event->size, event->of});
    }
    return has_memory;
}

static void update_extremes(struct gp_extremes *range, uint64_t bytes, bool is_first)
{
    *range = (struct gp_extremes){is_first ? bytes : gp_min(range->least, bytes),
                                  gp_max(range->most, bytes), bytes};
}

static bool sample(struct gp_profile *profile, struct gp_device_profile *device,
                   const struct gp_event *event)
{
    uint64_t run = (device->events + profile->max_samples - 1) / profile->max_samples;
    bool is_first = (device->events_seen - 1) % run == 0;
    uint64_t before = device->sample_count ? device->samples[device->sample_count - 1].end : 0;

    if (!gp_tally_feed(&device->running, &profile->reader->flags, event) ||
        (is_first && !GP_APPEND(device->samples, device->sample_count, (struct gp_sample){0})))
        return false;
    struct gp_sample *last = &device->samples[device->sample_count - 1];
    last->end = gp_profile_has_times(profile)
                    ? gp_max(gp_max(before, profile->first_ns), event->carried ? 0 : event->time_ns)
                    : device->events_seen;
    last->refusals += gp_reader_is_refusal(profile->reader, event);
    update_extremes(&last->live, device->running.usage.requested.now, is_first);
    update_extremes(&last->reserved, device->running.usage.reserved.now, is_first);
    update_extremes(&last->tensors, device->running.tensors.bytes.now, is_first);
    return true;
}

bool gp_profile_second_pass(void *context, const struct gp_event *event)
{
    struct gp_profile *profile = context;
    struct gp_device_profile *device = profile->devices[event->device];

    /* A running job may have appended events since the first pass. */
    if (!(gp_op_forms[event->op].keys & GP_KEY_DEVICE) || !device ||
        device->events_seen == device->events)
        return true;
    device->events_seen++;
    /* The live set is only for the picture of the peak. */
    return summarise(profile, device, event) &&
           (device->events_seen > device->peak_event ||
            gp_live_set_feed(&profile->live_set, event)) &&
           (device->events_seen != device->peak_event || record_peak(profile, event->device)) &&
           (!profile->max_samples || sample(profile, device, event));
}
