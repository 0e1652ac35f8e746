/*
 * A trace's profile, for `report` and `diff`. The first pass finds each device's totals and the
 * moment of its peak; the second records who holds what at that moment. If the device has tensor
 * events, that is the tensors' peak, and they stand in for the cache's segments. Memory use is
 * proportional to the live blocks and the call sites.
 */
#pragma once

#include "analysis/owners.h"
#include "analysis/tally.h"
#include "pool/device.h"
#include "trace/live_set.h"
#include "trace/spills.h"
#include "trace/summary.h"

#define GP_SIZE_CLASSES 54 /* class N has the sizes up to 2^N */

struct gp_holding {
    uint64_t addr, size;
    enum gp_route route;
    bool is_direct, is_tensor;
    const struct gp_owner *owner;
    const char *scope; /* interned, or NULL */
};

/* A run of events. Its extremes are kept, so no spike is lost however long the run. */
struct gp_sample {
    uint64_t end; /* in nanoseconds; or in events, if the input has no times */
    struct gp_extremes {
        uint64_t least, most, last;
    } live, reserved, tensors;
    uint64_t refusals;
};

struct gp_alias {
    uint64_t addr, size, of;
};

struct gp_device_profile {
    /* From the first pass. */
    struct gp_tally tally;
    uint64_t capacity, events, refusals, driver_ns, wait_ns;
    uint64_t peak_event;                /* after which the holders are recorded */
    uint64_t peak_ns, reserved_at_peak; /* at the peak of live blocks */
    uint64_t tensor_peak_ns;
    struct {
        uint64_t count, bytes;
    } sizes[GP_SIZE_CLASSES];

    /* From the second pass. The first three arrays are as at the peak. */
    struct gp_holding *holdings;
    struct gp_run *chunks;
    struct gp_alias *aliases;
    size_t holding_count, chunk_count, alias_count;
    uint64_t held_at_peak; /* by the holdings together */
    struct gp_summary summary;
    struct gp_spills spills;
    struct gp_sample *samples;
    size_t sample_count;

    struct gp_tally running;
    uint64_t events_seen;
};

struct gp_profile {
    const struct gp_reader *reader;
    struct gp_owners *owners;
    struct gp_device_profile *devices[GP_MAX_DEVICES]; /* NULL for those with no event */
    size_t device_count;
    uint64_t first_ns; /* of the first event that was not carried */
    uint64_t last_ns;
    bool has_events, has_stacks, has_tensor_events;
    size_t max_samples; /* per device; set it before the second pass, or leave it 0 */
    struct gp_live_set live_set;
};

void gp_profile_init(struct gp_profile *profile, const struct gp_reader *reader,
                     struct gp_owners *owners);
void gp_profile_destroy(struct gp_profile *profile);
/* Each takes a struct gp_profile, and returns false if the host has no memory. */
bool gp_profile_first_pass(void *profile, const struct gp_event *event);
bool gp_profile_second_pass(void *profile, const struct gp_event *event);
/* In place of both, for the totals and the summaries alone. */
bool gp_profile_only_pass(void *profile, const struct gp_event *event);

static inline bool gp_profile_has_times(const struct gp_profile *profile)
{
    return profile->has_events && profile->last_ns > profile->first_ns;
}
