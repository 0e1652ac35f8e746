#include "render/spill.h"

#include "base/clock.h"
#include "read/record.h"

#define MAX_SITES 10

static double seconds(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key)) / GP_NS_PER_S;
}

void cli_print_spill(const char *label, const json_t *device)
{
    const json_t *spill = json_object_get(device, "spill");
    uint64_t long_lived = gp_json_size(spill, "long_lived_bytes", 0);

    if (gp_json_size(spill, "blocks", 0) == 0)
        return;
    cli_line("%s %s on the host (peak %s)%s%s%s, for %.3f s in all; %s of host pages held, of %s",
             label, CLI_SIZE_CELL(spill, "bytes"), CLI_SIZE_CELL(spill, "peak"),
             long_lived ? ", " : "", long_lived ? GP_HUMAN(long_lived) : "",
             long_lived ? " of it long-lived" : "", seconds(spill, "duration_ns"),
             CLI_SIZE_CELL(spill, "held"), CLI_SIZE_CELL(spill, "limit"));
}

void cli_print_spill_sites(const json_t *device)
{
    const json_t *sites = json_object_get(json_object_get(device, "spill"), "sites");

    if (json_array_size(sites) == 0)
        return;
    putchar('\n');
    cli_line("  spilled on device %s, by call site (peak, blocks, longest stay)",
             CLI_COUNT_CELL(device, "device"));
    for (size_t i = 0; i < gp_min(json_array_size(sites), MAX_SITES); i++) {
        const json_t *site = json_array_get(sites, i);
        cli_line("  %12s %7s %9.3f s  %.200s%.200s%s", CLI_SIZE_CELL(site, "peak"),
                 CLI_COUNT_CELL(site, "blocks"), seconds(site, "longest_ns"),
                 gp_json_text(site, "name"), gp_json_text(site, "calls"),
                 json_is_true(json_object_get(site, "long_lived")) ? "  (long-lived: it stays slow)"
                                                                   : "");
    }
    if (json_array_size(sites) > MAX_SITES)
        puts("  and more, which the JSON has");
}
