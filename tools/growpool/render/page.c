#include "render/page.h"

#include "analysis/address_map.h"

#include <stdlib.h>

#define MAX_PANELS 128

/* What all panels may have together. */
#define SAMPLES       16384
#define MAP_PIECES    6000
#define MAP_CHUNKS    6000
#define TABLE_ROWS    2000
#define STACK_STEPS   120000
#define NAME_BYTES    900000 /* as they are written */
#define GROWING       100
#define GROWING_STEPS 12000
#define SPILL_SITES   50

#define NAME_LENGTH 160

extern const char cli_page_html[], cli_page_css[], cli_page_js[], cli_stacks_js[];

struct cli_page {
    json_t *panels, *names;
    struct gp_map numbers;  /* of the names, by their interned address */
    size_t name_bytes_left; /* for this panel */
    size_t name_bytes_given;
    size_t panels_left_out;
};

struct cli_page *cli_page_new(void)
{
    struct cli_page *page = cli_check_alloc(calloc(1, sizeof *page));
    page->panels = json_array();
    page->names = json_pack("[s]", "(more)");
    return page;
}

size_t cli_page_samples(size_t traces)
{
    return SAMPLES / gp_min(traces, MAX_PANELS);
}

static json_t *shortened(const char *name)
{
    char text[NAME_LENGTH + 1];
    snprintf(text, sizeof text, "%s", name);
    return cli_json_string(text);
}

/* Its number in the page's list; 0 once there is no room for more. */
static json_t *name_number(struct cli_page *page, const char *name)
{
    size_t *number = cli_check_alloc(
               gp_map_get_or_create(&page->numbers, (uintptr_t)name, sizeof *number)),
           cost = 3;

    for (size_t i = 0; !*number && name[i] && i < NAME_LENGTH; i++)
        cost += name[i] >= ' ' && name[i] <= '~' && !strchr("<\"\\", name[i]) ? 1 : 6;
    if (!*number && cost <= page->name_bytes_left) {
        page->name_bytes_left -= cost;
        *number = json_array_size(page->names);
        json_array_append_new(page->names, shortened(name));
    }
    return cli_json_size(*number);
}

static json_t *row_of(const uint64_t *numbers, size_t count)
{
    json_t *row = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(row, cli_json_size(numbers[i]));
    return row;
}

#define ROW(...)                                                                                   \
    row_of((const uint64_t[]){__VA_ARGS__}, GP_COUNT(((const uint64_t[]){__VA_ARGS__})))

static json_t *samples_json(const struct gp_device_profile *device)
{
    json_t *list = json_array();
    for (size_t i = 0; i < device->sample_count; i++) {
        const struct gp_sample *at = &device->samples[i];
        const uint64_t row[] = {at->end,           at->refusals,      at->live.least,
                                at->live.most,     at->live.last,     at->reserved.least,
                                at->reserved.most, at->reserved.last, at->tensors.least,
                                at->tensors.most,  at->tensors.last};
        json_array_append_new(
            list,
            row_of(row, GP_COUNT(row) - (gp_tally_has_tensor_events(&device->tally) ? 0 : 3)));
    }
    return list;
}

static json_t *map_json(struct cli_page *page, const struct gp_device_profile *device,
                        size_t panels)
{
    json_t *chunks = json_array(), *pieces = json_array();
    struct gp_address_map map;

    cli_check_memory(gp_address_map_draw(&map, device, gp_max(MAP_PIECES / panels, 8)));
    for (size_t i = 0; i < map.chunk_count && map.chunk_count <= MAP_CHUNKS / panels; i++)
        json_array_append_new(chunks, cli_json_size(map.chunks[i].size));
    for (size_t i = 0; i < map.piece_count; i++) {
        const struct gp_map_piece *piece = &map.pieces[i];
        json_t *row = ROW(piece->position, piece->extent, piece->live, piece->blocks);
        json_array_append_new(row, name_number(page, piece->owner->site));
        json_array_append_new(row, json_sprintf("%#llx", (unsigned long long)piece->addr));
        json_array_append_new(pieces, row);
    }
    json_t *object = json_pack("{s:o, s:o, s:o}", "length", cli_json_size(map.length), "chunks",
                               chunks, "pieces", pieces);
    gp_address_map_destroy(&map);
    return object;
}

/* Appends the site, and then the frames. A framework's frame is negated, unless it is the site. */
static void add_stack(struct cli_page *page, json_t *row, const struct gp_owner *owner)
{
    json_array_append_new(row, name_number(page, owner->site));
    for (size_t i = 0; i < owner->depth; i++) {
        json_t *number = name_number(page, owner->frames[i]);
        if (!owner->is_own[i] && i != owner->depth - 1 - owner->inside_site)
            json_integer_set(number, -json_integer_value(number));
        json_array_append_new(row, number);
    }
}

static json_t *growing_stacks_json(struct cli_page *page, const struct gp_profile *profile,
                                   int index, size_t room)
{
    struct gp_sites sites = cli_growing_sites(profile, index);
    json_t *rows = json_array();

    for (size_t i = 0; i < sites.count && sites.rows[i].owner->depth + 4 <= room; i++) {
        json_t *row = ROW(sites.rows[i].amount.bytes, sites.rows[i].amount.blocks);
        add_stack(page, row, sites.rows[i].owner);
        json_array_append_new(rows, row);
        room -= sites.rows[i].owner->depth + 4;
    }
    free(sites.rows);
    return rows;
}

/* Rows of bytes, blocks and names. What there is no room for is one last row, with no names. */
static json_t *holders_json(struct cli_page *page, const struct gp_device_profile *device,
                            enum gp_grouping grouping, size_t room)
{
    struct gp_holders holders = cli_holders(device, grouping);
    uint64_t other_bytes = 0, other_blocks = 0;
    json_t *rows = json_array();

    for (struct gp_holder **each = holders.sorted; *each; each++) {
        const struct gp_holding *holding = (*each)->first;
        size_t names = grouping == GP_BY_STACK ? holding->owner->depth : GP_BY_ALL_FOUR;
        if (names + 4 > room) {
            other_bytes += (*each)->bytes;
            other_blocks += (*each)->blocks;
            continue;
        }
        room -= names + 4;
        json_t *row = ROW((*each)->bytes, (*each)->blocks);
        if (grouping == GP_BY_STACK)
            add_stack(page, row, holding->owner);
        else
            for (size_t i = 0; i < names; i++)
                json_array_append_new(row, name_number(page, gp_holding_name(holding, i)));
        json_array_append_new(rows, row);
    }
    if (other_blocks)
        json_array_append_new(rows, ROW(other_bytes, other_blocks));
    gp_holders_destroy(&holders);
    return rows;
}

/* Leaves at most `most` of the sites, without their stacks. */
static void shorten_sites(json_t *sites, size_t most)
{
    json_t *site;
    size_t i;

    while (json_array_size(sites) > gp_max(most, 1))
        json_array_remove(sites, json_array_size(sites) - 1);
    json_array_foreach (sites, i, site) {
        json_object_del(site, "stack");
        json_object_set_new(site, "name", shortened(gp_json_text(site, "name")));
        json_object_set_new(site, "calls", shortened(gp_json_text(site, "calls")));
    }
}

/* A device that was refused comes before any other, and then the one with the higher peak. */
static uint64_t importance(const json_t *panel)
{
    return gp_json_size(panel, "peak_requested", GP_SIZE_MAX) +
           (gp_json_size(panel, "refusals", 0) ? 2 * GP_SIZE_MAX : 0);
}

/* False if the page is full, and each of its panels matters as much as this one. */
static bool make_room(struct cli_page *page, const json_t *panel)
{
    size_t least = 0;

    if (json_array_size(page->panels) < MAX_PANELS)
        return true;
    page->panels_left_out++;
    for (size_t i = 1; i < MAX_PANELS; i++)
        if (importance(json_array_get(page->panels, i)) <=
            importance(json_array_get(page->panels, least)))
            least = i;
    return importance(panel) > importance(json_array_get(page->panels, least)) &&
           json_array_remove(page->panels, least) == 0;
}

void cli_page_add(struct cli_page *page, const struct gp_profile *profile, int index,
                  json_t *figures, size_t traces)
{
    const struct gp_device_profile *device = profile->devices[index];
    const struct gp_reader *reader = profile->reader;
    size_t panels = gp_min(traces, MAX_PANELS) * profile->device_count;
    size_t name_bytes = gp_min(NAME_BYTES / panels, NAME_BYTES - page->name_bytes_given);

    if (!make_room(page, figures)) {
        json_decref(figures);
        return;
    }
    shorten_sites(json_object_get(figures, "growing"), GROWING / panels);
    shorten_sites(json_object_get(json_object_get(figures, "spill"), "sites"),
                  SPILL_SITES / panels);
    page->name_bytes_left += name_bytes;
    page->name_bytes_given += name_bytes;
    json_object_set_new(figures, "trace", shortened(basename(reader->path)));
    json_object_set_new(figures, "cache", shortened(gp_json_text(reader->header, "cache")));
    json_object_set_new(figures, "held_at_peak", cli_json_size(device->held_at_peak));
    json_object_set_new(figures, "has_tensors",
                        json_boolean(gp_tally_has_tensor_events(&device->tally)));
    json_object_set_new(figures, "hides_tensors", json_boolean(cli_cache_hides_tensors(profile)));
    json_object_set_new(figures, "can_track", json_boolean(cli_tracking_would_help(profile)));
    json_object_set_new(figures, "has_times", json_boolean(gp_profile_has_times(profile)));
    json_object_set_new(figures, "has_stacks", json_boolean(profile->has_stacks));
    json_object_set_new(figures, "samples", samples_json(device));
    json_object_set_new(
        figures, "holders",
        holders_json(page, device, GP_BY_ALL_FOUR, gp_max(8 * TABLE_ROWS / panels, 24)));
    json_object_set_new(figures, "growing_stacks",
                        growing_stacks_json(page, profile, index, GROWING_STEPS / panels));
    json_object_set_new(figures, "stacks",
                        holders_json(page, device, GP_BY_STACK, STACK_STEPS / panels));
    json_object_set_new(figures, "map", map_json(page, device, panels));
    json_array_append_new(page->panels, figures);
}

/* With no "<" in it, nothing from a trace can end the element that the data is in. */
static int write_data(const char *bytes, size_t count, void *file)
{
    for (size_t i = 0; i < count; i++) {
        if (bytes[i] == '<')
            fputs("\\u003c", file);
        else
            putc(bytes[i], file);
    }
    return 0;
}

static void write_page(const json_t *data, FILE *file)
{
    for (const char *at = cli_page_html; *at;) {
        const char *hole = strstr(at, "/*@");
        fwrite(at, 1, hole ? (size_t)(hole - at) : strlen(at), file);
        if (!hole)
            return;
        if (hole[3] == 'd')
            json_dump_callback(data, write_data, file, JSON_COMPACT | JSON_REAL_PRECISION(6));
        else if (hole[3] == 's')
            fputs(cli_stacks_js, file);
        else
            fputs(hole[3] == 'c' ? cli_page_css : cli_page_js, file);
        at = strstr(hole, "*/") + 2;
    }
}

bool cli_page_finish(struct cli_page *page, FILE *file, bool wanted)
{
    json_t *data = json_pack("{s:o, s:o, s:o}", "panels", page->panels, "names", page->names,
                             "leftOut", cli_json_size(page->panels_left_out));

    wanted |= json_array_size(page->panels) > 0;
    if (wanted)
        write_page(cli_check_alloc(data), file);
    json_decref(data);
    gp_map_destroy_all(&page->numbers);
    free(page);
    return wanted;
}
