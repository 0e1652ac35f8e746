/* Traces, dumps, logs and snapshots: every analysis must accept whatever the reader gives. */
#include "fuzz.h"

#include "analysis/address_map.h"
#include "analysis/audit.h"
#include "analysis/holders.h"
#include "analysis/own_tensors.h"
#include "analysis/refusals.h"
#include "analysis/replay.h"
#include "trace/oom_cause.h"

#include <sys/mman.h>
#include <unistd.h>

static void ignore(void *context, uint64_t line, const char *reason)
{
    (void)context, (void)line, (void)reason;
}

static void replay_and_audit(struct gp_reader *reader, struct gp_profile *profile,
                             struct gp_refusals *refusals)
{
    const struct gp_flags *recorded = &reader->flags;
    struct gp_flags own = gp_replay_flags(recorded, recorded), stitched = own;
    enum gp_cache framework = gp_own_tensors_framework(reader);

    stitched.stitched = stitched.stream_ordered = true;
    const struct gp_replay_setup setups[] = {
        {&own, recorded, .exact = gp_reader_replays_exactly(reader)},
        {&own, recorded, .capacity = GP_GIB},
        {&stitched, recorded, .capacity = GP_GIB},
        {&stitched, recorded, GP_GIB, .own_tensors = framework},
        /* --compact: of a snapshot, whose blocks are tensors, and of a trace's tensor events. */
        {&stitched, recorded, GP_GIB, .compact = framework, .shared_segment = 20 * GP_MIB},
        {&stitched, recorded, GP_GIB, .own_tensors = framework, .compact = framework,
         .shared_segment = 18 * GP_MIB},
    };
    struct gp_replay *replays[GP_COUNT(setups)];
    for (size_t i = 0; i < GP_COUNT(replays); i++)
        replays[i] = gp_replay_new(&setups[i]);
    struct gp_audit *audit = gp_audit_new(reader, ignore, NULL);
    struct gp_event event;

    while (gp_reader_next(reader, &event) == GP_OK) {
        must(gp_audit_feed(audit, &event) && gp_refusals_feed(refusals, &event) &&
             gp_profile_first_pass(profile, &event));
        for (size_t i = 0; i < GP_COUNT(replays); i++)
            must(gp_replay_feed(replays[i], &event, reader->line));
    }
    for (size_t i = 0; i < GP_COUNT(replays); i++) {
        must(gp_replay_finish(replays[i]) != NULL);
        gp_replay_delete(replays[i]);
    }
    gp_audit_delete(audit);
}

static void must_be_sorted(struct gp_sites sites)
{
    must(!sites.failed);
    for (size_t i = 1; i < sites.count; i++)
        must(sites.rows[i - 1].amount.bytes >= sites.rows[i].amount.bytes);
    free(sites.rows);
}

static void list_sites(const struct gp_profile *profile, const struct gp_device_profile *device)
{
    struct gp_text spills = {0};

    for (enum gp_moment moment = GP_AT_PEAK; moment <= GP_NOW; moment++)
        must_be_sorted(gp_summary_holders(&device->summary, moment));
    must_be_sorted(gp_summary_growing(&device->summary, false));
    must_be_sorted(gp_summary_growing(&device->summary, true));

    gp_spills_describe(&spills, NULL, &device->spills, &profile->reader->flags, profile->last_ns);
    json_t *parsed = json_loads(gp_text_string(&spills), JSON_DECODE_INT_AS_REAL, NULL);
    must(json_is_object(parsed));
    json_decref(parsed);
    gp_text_destroy(&spills);
}

static void second_pass(struct gp_reader *reader, struct gp_profile *profile)
{
    struct gp_text record = {0};
    struct gp_event event;

    profile->max_samples = 4;
    must(gp_reader_rewind(reader) == GP_OK);
    while (gp_reader_next(reader, &event) == GP_OK) {
        must(gp_profile_second_pass(profile, &event));
        gp_reader_copy_record(reader, &event, &record);
    }
    gp_text_destroy(&record);
    for (int i = 0; i < GP_MAX_DEVICES; i++) {
        if (!profile->devices[i])
            continue;
        struct gp_holders holders = gp_holders_of(profile->devices[i], GP_BY_ALL_FOUR);
        struct gp_address_map map;
        must(holders.sorted && gp_address_map_draw(&map, profile->devices[i], 2));
        gp_address_map_destroy(&map);
        gp_holders_destroy(&holders);
        list_sites(profile, profile->devices[i]);
    }
}

static bool open_input(struct gp_reader *reader, const void *data, size_t size,
                       struct gp_error *error)
{
    int fd = memfd_create("input", 0);
    must(pwrite(fd, data, size, 0) == (ssize_t)size);
    return gp_reader_open(reader, "-", fd, GP_REWINDS, error) == GP_OK;
}

/* A space after each record's brace keeps it off the fast path, and must change no event. */
static void compare_with_general_reader(const char *data, size_t size)
{
    static struct gp_reader fast, general;
    struct gp_text spaced = {0};
    struct gp_event event, expected;
    struct gp_error error;
    enum gp_status status;

    for (size_t i = 0; i < size; i++) {
        gp_text_bytes(&spaced, &data[i], 1);
        gp_text_put(&spaced, i > 0 && data[i - 1] == '\n' && data[i] == '{' ? " " : "");
    }
    must(open_input(&general, spaced.data, spaced.length, &error));
    must(open_input(&fast, data, size, &error));
    do {
        status = gp_reader_next(&fast, &event);
        must(gp_reader_next(&general, &expected) == status && general.line == fast.line);
        must(status != GP_OK || memcmp(&event, &expected, offsetof(struct gp_event, scope)) == 0);
    } while (status == GP_OK);
    gp_reader_close(&fast);
    gp_reader_close(&general);
    gp_text_destroy(&spaced);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct gp_reader reader;
    static struct gp_refusals refusals;
    struct gp_owners owners = {0};
    struct gp_profile profile;
    struct gp_error error;

    if (!open_input(&reader, data, size, &error))
        return 0;

    refusals = (struct gp_refusals){.reader = &reader, .capacity = GP_GIB};
    gp_profile_init(&profile, &reader, &owners);
    if (reader.is_dump) {
        gp_refusals_read_dump(&refusals, &reader);
    } else {
        replay_and_audit(&reader, &profile, &refusals);
        second_pass(&reader, &profile);
    }
    const struct gp_refusal *last = gp_refusals_last(&refusals);
    must(!last || *gp_oom_explain(&last->event, &reader.flags).arithmetic);
    if (!reader.is_dump && *data == '{')
        compare_with_general_reader((const char *)data, size);

    gp_refusals_destroy(&refusals);
    gp_profile_destroy(&profile);
    gp_owners_destroy(&owners);
    gp_reader_close(&reader);
    return 0;
}
