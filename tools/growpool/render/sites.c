#include "render/sites.h"

#include "read/record.h"

#define MAX_SITES  10
#define MAX_FRAMES 16
#define INDENT     26

void cli_print_tensors(const char *label, const json_t *device)
{
    const json_t *tensors = json_object_get(device, "tensors");

    if (json_is_object(tensors))
        cli_line("%s %s in tensors (peak %s), %s cached, %s in other libraries", label,
                 CLI_SIZE_CELL(tensors, "bytes"), CLI_SIZE_CELL(tensors, "peak"),
                 CLI_SIZE_CELL(tensors, "cached"), CLI_SIZE_CELL(tensors, "other"));
}

void cli_print_stack(const json_t *site, size_t hidden)
{
    const json_t *stack = json_object_get(site, "stack");
    size_t depth = gp_excess(json_array_size(stack), hidden);
    size_t left_out = gp_excess(depth, MAX_FRAMES);

    if (left_out)
        cli_line("%*s(%zu outer frame(s), which the JSON has)", INDENT, "", left_out);
    for (size_t i = left_out; i < depth && depth > 1; i++) {
        const char *frame = json_string_value(json_array_get(stack, i));
        cli_line("%*s%.200s", INDENT, "", frame ? frame : "?");
    }
}

static void print_list(const json_t *device, const char *key, const char *title)
{
    const json_t *sites = json_object_get(json_object_get(device, "sites"), key);
    bool is_growth = strcmp(key, "growing") == 0;

    putchar('\n');
    cli_line("device %s, %s%s", CLI_COUNT_CELL(device, "device"), title,
             json_is_null(sites)      ? " not known, since the cache reports no tensors"
             : json_array_size(sites) ? ""
                                      : " none");
    for (size_t i = 0; i < gp_min(json_array_size(sites), MAX_SITES); i++) {
        const json_t *site = json_array_get(sites, i);
        cli_line("%12s %8s  %.200s%.200s", CLI_SIZE_CELL(site, is_growth ? "growth" : "bytes"),
                 CLI_COUNT_CELL(site, "blocks"), gp_json_text(site, "name"),
                 gp_json_text(site, "calls"));
        if (is_growth)
            cli_print_stack(site, 0);
    }
    if (json_array_size(sites) > MAX_SITES)
        printf("%23sand more, which the JSON has\n", "");
}

void cli_print_sites(const json_t *device, const char *moment)
{
    print_list(device, moment,
               strcmp(moment, "now") == 0 ? "the largest holders (bytes, blocks):"
                                          : "the largest holders at the peak (bytes, blocks):");
    print_list(device, "growing", "still growing after the warm-up (by bytes, blocks):");
}
