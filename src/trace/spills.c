#include "trace/spills.h"

#include "base/clock.h"
#include "base/emit.h"
#include "trace/format.h"

#include <stdlib.h>

#define MAX_SITES 100
/* A block is long-lived if it outlasts idle_timeout_ms, or this if that is off. */
#define LONG_LIFE_NS (10 * GP_NS_PER_S)

/* The stacks that share their site and their innermost frame, as in a summary. */
struct site {
    const struct gp_owner *owner;
    struct gp_spill_level bytes;
    uint64_t blocks;
    uint64_t longest_ns; /* of the blocks that have been freed */
    size_t row;          /* its place among the sites */
};

struct block {
    struct site *site;
    uint64_t spilled, since_ns;
    uint32_t pool;
};

static void raise_level(struct gp_spill_level *level, uint64_t bytes)
{
    level->now += bytes;
    level->peak = gp_max(level->peak, level->now);
}

static uint64_t duration_at(const struct gp_spills *spills, uint64_t now_ns)
{
    return spills->duration_ns + (spills->live.count ? gp_excess(now_ns, spills->changed_ns) : 0);
}

static void advance(struct gp_spills *spills, uint64_t now_ns)
{
    spills->duration_ns = duration_at(spills, now_ns);
    spills->changed_ns = gp_max(spills->changed_ns, now_ns);
}

static void remove_block(struct gp_spills *spills, uint64_t addr, uint64_t now_ns)
{
    advance(spills, now_ns);
    struct block *block = gp_map_remove(&spills->live, addr);
    if (!block)
        return;

    spills->bytes.now -= block->spilled;
    block->site->bytes.now -= block->spilled;
    block->site->longest_ns = gp_max(block->site->longest_ns, gp_excess(now_ns, block->since_ns));
    free(block);
}

static struct site *site_of(struct gp_spills *spills, const struct gp_owner *owner)
{
    uint64_t key = gp_owner_call_key(owner);
    struct site *site = gp_map_get_or_create(&spills->sites, key, sizeof *site);

    if (site && !site->owner)
        *site = (struct site){owner, .row = spills->sites.count - 1};
    return site;
}

static bool add_block(struct gp_spills *spills, const struct gp_event *event,
                      const struct gp_owner *owner)
{
    remove_block(spills, event->addr, event->time_ns); /* which only a faulty trace has */
    struct site *site = site_of(spills, owner);
    struct block *block =
        site ? gp_map_get_or_create(&spills->live, event->addr, sizeof *block) : NULL;
    if (!block)
        return false;

    *block = (struct block){site, event->spilled, event->time_ns, event->pool};
    raise_level(&spills->bytes, event->spilled);
    raise_level(&site->bytes, event->spilled);
    spills->blocks++;
    site->blocks++;
    return true;
}

static bool count_page(struct gp_spills *spills, const struct gp_event *event)
{
    uint64_t *in_pool = gp_map_get_or_create(&spills->pages_by_pool, event->pool, sizeof *in_pool);
    if (!in_pool)
        return false;

    spills->pages.now -= *in_pool;
    *in_pool =
        event->op == GP_OP_HOST_ALLOC ? *in_pool + event->size : gp_excess(*in_pool, event->size);
    raise_level(&spills->pages, *in_pool);
    return true;
}

static void close_pool(struct gp_spills *spills, const struct gp_event *event)
{
    uint64_t *in_pool = gp_map_remove(&spills->pages_by_pool, event->pool);

    spills->pages.now -= in_pool ? *in_pool : 0;
    free(in_pool);
    /* A removal may move another block into the same slot. */
    for (size_t i = 0; i < spills->live.capacity; i++)
        for (const struct block *block;
             (block = spills->live.slots[i].value) && block->pool == event->pool;)
            remove_block(spills, spills->live.slots[i].key, event->time_ns);
}

bool gp_spills_feed(struct gp_spills *spills, const struct gp_event *event,
                    const struct gp_owner *owner)
{
    if (event->op == GP_OP_HOST_ALLOC || event->op == GP_OP_HOST_FREE)
        return count_page(spills, event);
    if (event->op == GP_OP_ALLOC && event->spilled)
        return add_block(spills, event, owner);
    if (event->op == GP_OP_FREE && event->spilled)
        remove_block(spills, event->addr, event->time_ns);
    else if (event->op == GP_OP_POOL_CLOSE)
        close_pool(spills, event);
    return true;
}

static int largest_first(const void *left, const void *right)
{
    const struct site *a = left, *b = right;
    if (a->bytes.peak != b->bytes.peak)
        return a->bytes.peak < b->bytes.peak ? 1 : -1;
    return a->row < b->row ? -1 : a->row > b->row;
}

/* Copies of the sites, in which the live blocks count too. From malloc(), or NULL. */
static struct site *sites_at(const struct gp_spills *spills, uint64_t now_ns)
{
    struct site *rows = calloc(spills->sites.count + 1, sizeof *rows);
    if (!rows)
        return NULL;

    for (size_t i = 0; i < spills->sites.capacity; i++) {
        const struct site *site = spills->sites.slots[i].value;
        if (site)
            rows[site->row] = *site;
    }
    for (size_t i = 0; i < spills->live.capacity; i++) {
        const struct block *block = spills->live.slots[i].value;
        struct site *row = block ? &rows[block->site->row] : NULL;
        if (row)
            row->longest_ns = gp_max(row->longest_ns, gp_excess(now_ns, block->since_ns));
    }
    qsort(rows, spills->sites.count, sizeof *rows, largest_first);
    return rows;
}

static void put_site(struct gp_text *out, const struct site *site, uint64_t long_life_ns)
{
    gp_emit_object(out, NULL);
    gp_emit_number(out, "bytes", site->bytes.now);
    gp_emit_number(out, "peak", site->bytes.peak);
    gp_emit_number(out, "blocks", site->blocks);
    gp_emit_number(out, "longest_ns", site->longest_ns);
    gp_emit_raw(out, "long_lived", site->longest_ns >= long_life_ns ? "true" : "false");
    gp_format_owner(out, site->owner);
    gp_emit_object_end(out);
}

static uint64_t bytes_older_than(const struct gp_spills *spills, uint64_t age_ns, uint64_t now_ns)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < spills->live.capacity; i++) {
        const struct block *block = spills->live.slots[i].value;
        if (block && gp_excess(now_ns, block->since_ns) >= age_ns)
            bytes += block->spilled;
    }
    return bytes;
}

void gp_spills_describe(struct gp_text *out, const char *key, const struct gp_spills *spills,
                        const struct gp_flags *flags, uint64_t now_ns)
{
    uint64_t timeout_ns = gp_flags_idle_timeout_ns(flags);
    uint64_t long_life_ns = timeout_ns ? timeout_ns : LONG_LIFE_NS;
    struct site *rows = sites_at(spills, now_ns);

    gp_emit_object(out, key);
    gp_emit_number(out, "limit", flags->spill);
    gp_emit_number(out, "bytes", spills->bytes.now);
    gp_emit_number(out, "peak", spills->bytes.peak);
    gp_emit_number(out, "held", spills->pages.now);
    gp_emit_number(out, "peak_held", spills->pages.peak);
    gp_emit_number(out, "blocks", spills->blocks);
    gp_emit_number(out, "duration_ns", duration_at(spills, now_ns));
    gp_emit_number(out, "long_lived_bytes", bytes_older_than(spills, long_life_ns, now_ns));
    gp_emit_array(out, "sites");
    for (size_t i = 0; rows && i < gp_min(spills->sites.count, MAX_SITES); i++)
        put_site(out, &rows[i], long_life_ns);
    gp_emit_array_end(out);
    gp_emit_object_end(out);
    out->failed |= !rows;
    free(rows);
}

void gp_spills_destroy(struct gp_spills *spills)
{
    gp_map_destroy_all(&spills->live);
    gp_map_destroy_all(&spills->sites);
    gp_map_destroy_all(&spills->pages_by_pool);
}
