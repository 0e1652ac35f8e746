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

static int fastest_first(const void *left, const void *right)
{
    const struct gp_site *a = *(struct gp_site *const *)left, *b = *(struct gp_site *const *)right;
    if (gp_site_growth(a) != gp_site_growth(b))
        return gp_site_growth(a) < gp_site_growth(b) ? 1 : -1;
    return strcmp(a->name, b->name);
}

struct gp_site **cli_growing_sites(const struct gp_device_profile *device)
{
    struct gp_site **sites = cli_check_alloc(gp_map_sorted(&device->sites, fastest_first)),
                   **end = sites;
    while (*end && gp_site_growth(*end) > 0)
        end++;
    *end = NULL;
    return sites;
}

void cli_say_missing_files(const struct gp_owners *owners)
{
    fflush(stdout);
    if (owners->symbols.missing > 0)
        gp_say("frames are offsets, not names, in %zu file(s) that are not here or have changed, "
               "such as %s",
               owners->symbols.missing, owners->symbols.first_missing);
}
