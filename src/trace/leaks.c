#include "trace/leaks.h"

#include <stdlib.h>

#define MIN_ALLOCATIONS 20
#define MIN_RISES       3
#define WARMUP_SHARE    5 /* the warm-up is the first fifth */

static struct gp_amount lesser(struct gp_amount a, struct gp_amount b)
{
    return (struct gp_amount){gp_min(a.bytes, b.bytes), gp_min(a.blocks, b.blocks)};
}

static struct gp_amount excess(struct gp_amount a, struct gp_amount b)
{
    return (struct gp_amount){gp_excess(a.bytes, b.bytes), gp_excess(a.blocks, b.blocks)};
}

/* Brings the floors up to the clock. The stack has held `held` since they were last updated. */
static void catch_up(struct gp_floors *floors, struct gp_leak_clock clock, struct gp_amount held)
{
    for (; floors->shift < clock.shift; floors->shift++, floors->window /= 2)
        for (unsigned i = 0; i <= floors->window; i++)
            floors->least[i / 2] =
                i % 2 ? lesser(floors->least[i / 2], floors->least[i]) : floors->least[i];
    while (floors->window < clock.allocations >> clock.shift)
        floors->least[++floors->window] = held;
}

void gp_floors_update(struct gp_floors *floors, struct gp_leak_clock clock, struct gp_amount before,
                      struct gp_amount after)
{
    catch_up(floors, clock, before);
    floors->least[floors->window] = lesser(floors->least[floors->window], after);
    if (after.blocks > before.blocks)
        floors->smallest =
            gp_min(floors->smallest ? floors->smallest : UINT64_MAX, after.bytes - before.bytes);
    if (after.blocks < before.blocks && floors->last_frees[0] != clock.allocations) {
        floors->last_frees[1] = floors->last_frees[0];
        floors->last_frees[0] = clock.allocations;
    }
}

/* Floors after the warm-up. */
struct series {
    struct gp_amount at[GP_WINDOWS];
    unsigned count;
};

/*
 * Joins the windows, `stride` at a time. The current window is left out: it may hold the job's
 * clean-up, or only the middle of a step.
 */
static struct series series_of(const struct gp_leak_candidate *stack, struct gp_leak_clock clock,
                               unsigned stride)
{
    struct gp_floors floors = *stack->floors;
    struct series series = {.count = 0};

    catch_up(&floors, clock, stack->now);
    unsigned first = (floors.window + WARMUP_SHARE - 1) / WARMUP_SHARE;
    for (first += (floors.window - first) % stride; first < floors.window; first += stride)
        series.at[series.count++] = lesser(floors.least[first], floors.least[first + stride - 1]);
    return series;
}

static uint64_t point(const struct series *series, unsigned i, bool in_blocks)
{
    return in_blocks ? series->at[i].blocks : series->at[i].bytes;
}

/* How often the series rises, if it never falls and shows no sign of stopping; else 0. */
static unsigned lasting_rises(const struct series *series, bool in_blocks)
{
    unsigned end = series->count - 1, rises = 0, first = 0, last = 0, pause = 0;

    for (unsigned i = 1; i <= end; i++) {
        if (point(series, i, in_blocks) < point(series, i - 1, in_blocks))
            return 0;
        if (point(series, i, in_blocks) == point(series, i - 1, in_blocks))
            continue;
        first = rises++ ? first : i;
        /* The longest since the first rise: a job may end in one more round of validation. */
        pause = rises <= 2 ? i - last : gp_max(pause, i - last);
        last = i;
    }
    uint64_t middle = point(series, end / 2, in_blocks);
    bool is_burst = last - first < gp_max(series->count / 6, 2);
    bool has_stopped = end - last > pause;
    /* As a cache does, which finds ever fewer new keys. */
    bool levels_off =
        4 * (point(series, end, in_blocks) - middle) < middle - point(series, 0, in_blocks);
    return is_burst || has_stopped || levels_off ? 0 : rises;
}

/* Frees after the last allocation are the job's clean-up. */
static bool frees_after_warmup(const struct gp_floors *floors, struct gp_leak_clock clock)
{
    return floors->last_frees[floors->last_frees[0] == clock.allocations] >
           clock.allocations / WARMUP_SHARE;
}

/*
 * A stack that frees is judged on longer windows, so that each is likelier to hold a whole step.
 * One that only allocates has no short-lived blocks, so less evidence will do. Where blocks differ
 * in size, a small leak may show only in their number, and its bytes are then a lower bound.
 */
static void measure_growth(struct gp_leak_candidate *stack, struct gp_leak_clock clock)
{
    bool frees = frees_after_warmup(stack->floors, clock);
    struct series series = series_of(stack, clock, frees ? 2 : 1);

    if (!frees)
        series.at[series.count++] = stack->at_last_allocation;
    unsigned needed = frees ? MIN_RISES : 2, in_bytes = lasting_rises(&series, false);
    stack->rises = gp_max(in_bytes, lasting_rises(&series, true));
    stack->after_warmup = series.at[0].bytes;
    if (stack->rises >= needed)
        stack->growth = excess(series.at[series.count - 1], series.at[0]);
    if (in_bytes < needed)
        stack->growth.bytes = stack->growth.blocks * stack->floors->smallest;
}

/* Adds what the stack gave up in each window, if it has done nothing but shrink for some time. */
static void add_shrinkage(struct series *total, const struct gp_leak_candidate *stack,
                          struct gp_leak_clock clock)
{
    struct series series = series_of(stack, clock, 1);
    unsigned start = series.count - 1, falls = 0;

    for (; start > 0 && series.at[start - 1].bytes >= series.at[start].bytes; start--)
        falls += series.at[start - 1].bytes > series.at[start].bytes;
    if (start > 0 && falls < MIN_RISES)
        return;
    for (unsigned i = start + 1; i < series.count; i++) {
        struct gp_amount fall = excess(series.at[i - 1], series.at[i]);
        total->at[i].bytes += fall.bytes;
        total->at[i].blocks += fall.blocks;
    }
}

static int fastest_first(const void *left, const void *right)
{
    const struct gp_leak_candidate *a = left, *b = right;
    return (a->growth.bytes < b->growth.bytes) - (a->growth.bytes > b->growth.bytes);
}

static bool nearly_covers(uint64_t shrinkage, uint64_t growth)
{
    return shrinkage >= growth - growth / 4;
}

/* New blocks that take the place of another stack's, bit by bit, leave the whole as it was. */
static void excuse_replacements(struct gp_leak_candidate *stacks, size_t count,
                                const struct series *shrinkage)
{
    struct gp_amount left = {0};
    unsigned falls = 0;

    for (const struct gp_amount *fall = shrinkage->at; fall < shrinkage->at + GP_WINDOWS; fall++) {
        left.bytes += fall->bytes;
        left.blocks += fall->blocks;
        falls += fall->bytes > 0;
    }
    qsort(stacks, count, sizeof *stacks, fastest_first);
    for (struct gp_leak_candidate *stack = stacks; stack < stacks + count; stack++) {
        if (falls < gp_min(stack->rises, MIN_RISES) ||
            !nearly_covers(left.bytes, stack->growth.bytes) ||
            !nearly_covers(left.blocks, stack->growth.blocks))
            continue;
        left = excess(left, stack->growth);
        stack->growth = (struct gp_amount){0};
    }
}

void gp_leaks_find(struct gp_leak_candidate *stacks, size_t count, struct gp_leak_clock clock)
{
    struct series shrinkage = {.count = 0};

    if (clock.allocations < MIN_ALLOCATIONS || count == 0)
        return;
    for (size_t i = 0; i < count; i++) {
        measure_growth(&stacks[i], clock);
        add_shrinkage(&shrinkage, &stacks[i], clock);
    }
    excuse_replacements(stacks, count, &shrinkage);
}
