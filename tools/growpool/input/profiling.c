#include "input/profiling.h"

bool cli_profile(struct gp_profile *profile, struct gp_reader *reader, struct gp_owners *owners,
                 size_t samples)
{
    gp_profile_init(profile, reader, owners);
    if (!cli_stream(reader, gp_profile_first_pass, profile))
        return false;
    profile->max_samples = samples ? gp_max(samples / gp_max(profile->device_count, 1), 16) : 0;
    return cli_stream_again(reader, gp_profile_second_pass, profile);
}

struct gp_holders cli_holders(const struct gp_device_profile *device, enum gp_grouping grouping)
{
    struct gp_holders holders = gp_holders_of(device, grouping);
    cli_check_memory(holders.sorted);
    return holders;
}

struct gp_sites cli_sites_at(const struct gp_device_profile *device, enum gp_moment moment)
{
    struct gp_sites sites = gp_summary_holders(&device->summary, moment);
    cli_check_memory(!sites.failed);
    return sites;
}

bool cli_cache_hides_tensors(const struct gp_profile *profile)
{
    bool has_cache = *gp_json_text(profile->reader->header, "cache");

    for (int i = 0; i < GP_MAX_DEVICES; i++)
        has_cache |= profile->devices[i] && profile->devices[i]->summary.has_segments;
    return has_cache && !profile->has_tensor_events;
}

bool cli_tracking_would_help(const struct gp_profile *profile)
{
    const char *cache = gp_json_text(profile->reader->header, "cache");

    return cli_cache_hides_tensors(profile) && !profile->reader->flags.track_tensors &&
           strcmp(cache, gp_cache_names[GP_CACHE_JAX]) != 0 &&
           strcmp(cache, gp_cache_names[GP_CACHE_CUPY]) != 0;
}

struct gp_sites cli_growing_sites(const struct gp_profile *profile, int device)
{
    bool has_cache = cli_cache_hides_tensors(profile);
    struct gp_sites sites = gp_summary_growing(&profile->devices[device]->summary, has_cache);
    cli_check_memory(!sites.failed);
    return sites;
}

json_t *cli_spill_json(const struct gp_profile *profile, int device)
{
    struct gp_text text = {0};

    if (!profile->reader->flags.spill)
        return json_null();
    gp_spills_describe(&text, NULL, &profile->devices[device]->spills, &profile->reader->flags,
                       profile->last_ns);
    json_t *spill = json_loads(gp_text_string(&text), 0, NULL);
    cli_check_memory(!text.failed);
    gp_text_destroy(&text);
    return spill ? spill : json_null(); /* a faulty trace's figures may not fit */
}

void cli_say_missing_files(const struct gp_owners *owners)
{
    fflush(stdout);
    if (owners->symbols.missing > 0)
        gp_say("frames have only what the trace names, and no lines, in %zu file(s) that are not "
               "here or have changed, such as %s",
               owners->symbols.missing, owners->symbols.first_missing);
}
