#include "trace/leaks.h"

#include <stdlib.h>

#define MIN_ALLOCATIONS 20
#define MIN_RISES       3
#define MIN_BLOCKS      20 /* the fewest that count as a late leak, or as one that falls at times */
#define WARMUP_SHARE    5  /* the warm-up is the first fifth */
#define PHASE_SHARE     3  /* a phase is judged alone only if it ends after a third of the run */

static struct gp_amount lesser(struct gp_amount a, struct gp_amount b)
{
    return (struct gp_amount){gp_min(a.bytes, b.bytes), gp_min(a.blocks, b.blocks)};
}

static struct gp_amount excess(struct gp_amount a, struct gp_amount b)
{
    return (struct gp_amount){gp_excess(a.bytes, b.bytes), gp_excess(a.blocks, b.blocks)};
}

static bool has_recent_error(const struct gp_leak_clock *clock)
{
    return clock->last_error && (clock->allocations - clock->last_error) >> clock->shift == 0;
}

void gp_leak_clock_note_error(struct gp_leak_clock *clock)
{
    if (clock->last_error <= clock->allocations / 2)
        clock->first_error = clock->allocations;
    clock->last_error = clock->allocations;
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
    if (after.blocks > before.blocks) {
        floors->smallest =
            gp_min(floors->smallest ? floors->smallest : UINT64_MAX, after.bytes - before.bytes);
        if (floors->allocations++ == 0)
            floors->first_allocation = clock.allocations;
        floors->last_allocation = clock.allocations;
    }
    if (after.blocks < before.blocks && floors->last_frees[0] != clock.allocations) {
        floors->last_frees[1] = floors->last_frees[0];
        floors->last_frees[0] = clock.allocations;
    }
}

/* What is judged: the run from its start until `end`, which is the clock's time or earlier. */
struct period {
    struct gp_leak_clock clock;
    uint64_t end;
    bool ends_in_errors; /* which may have slowed a leak, or stopped it */
};

/* Floors after the warm-up. */
struct series {
    struct gp_amount at[GP_WINDOWS];
    unsigned count;
};

/*
 * Joins the windows, `stride` at a time. The period's last window is left out: it may hold the
 * job's clean-up, or only the middle of a step.
 */
static struct series series_of(const struct gp_leak_candidate *stack, struct period period,
                               unsigned stride)
{
    struct gp_floors floors = *stack->floors;
    struct series series = {.count = 0};

    catch_up(&floors, period.clock, stack->now);
    unsigned last = period.end >> period.clock.shift;
    unsigned first = (last + WARMUP_SHARE - 1) / WARMUP_SHARE;
    for (first += (last - first) % stride; first < last; first += stride)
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
static bool frees_after_warmup(const struct gp_floors *floors, struct period period)
{
    return floors->last_frees[floors->last_frees[0] == period.clock.allocations] >
           period.end / WARMUP_SHARE;
}

static uint64_t rise(const struct series *series, unsigned from, unsigned to, bool in_blocks)
{
    return gp_excess(point(series, to, in_blocks), point(series, from, in_blocks));
}

/* Whether the series falls at times, but grows by far more, and in each of its thirds. */
static bool rises_above_noise(const struct series *series, bool in_blocks)
{
    unsigned end = series->count - 1;
    uint64_t growth = rise(series, 0, end, in_blocks), noise = 0;

    for (unsigned third = 0; third < 3; third++)
        if (rise(series, end * third / 3, end * (third + 1) / 3, in_blocks) < growth / 8)
            return false;
    for (unsigned i = 1; i <= end; i++)
        noise = gp_max(noise, rise(series, i, i - 1, in_blocks));
    return noise > 0 && growth / 3 > noise;
}

/* As when each epoch ends by freeing only a part of what it kept. A few blocks may be chance. */
static bool grows_despite_falls(const struct series *series)
{
    return rise(series, 0, series->count - 1, true) >= MIN_BLOCKS &&
           rises_above_noise(series, true) && rises_above_noise(series, false);
}

/*
 * A stack that frees is judged on longer windows, so that each is likelier to hold a whole step.
 * One that only allocates has no short-lived blocks, so less evidence will do. Where blocks differ
 * in size, a small leak may show only in their number, and its bytes are then a lower bound.
 */
static void measure_growth(struct gp_leak_candidate *stack, struct period period)
{
    bool frees = frees_after_warmup(stack->floors, period);
    struct series series = series_of(stack, period, frees ? 2 : 1);

    if (!frees)
        series.at[series.count++] = stack->at_last_allocation;
    unsigned needed = frees ? MIN_RISES : 2, in_bytes = lasting_rises(&series, false);
    stack->rises = gp_max(in_bytes, lasting_rises(&series, true));
    if (grows_despite_falls(&series))
        stack->rises = MIN_RISES;
    stack->after_warmup = series.at[0].bytes;
    if (stack->rises < needed)
        return;
    stack->growth = excess(series.at[series.count - 1], series.at[0]);
    if (in_bytes < needed && !rises_above_noise(&series, false))
        stack->growth.bytes = stack->growth.blocks * stack->floors->smallest;
}

/* Adds what the stack gave up in each window, if it has done nothing but shrink for some time. */
static void add_shrinkage(struct series *total, const struct gp_leak_candidate *stack,
                          struct period period)
{
    struct series series = series_of(stack, period, 1);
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

/*
 * A phase has too few windows to show that a queue or a cache became full late in it. So a stack
 * is judged on one only if it kept all its blocks, and went on allocating until the phase ended.
 */
static bool grows_with_phase(const struct gp_floors *floors, struct period phase)
{
    uint64_t slack = gp_max(phase.end / 10, phase.end / gp_max(floors->allocations, 1));

    return !frees_after_warmup(floors, phase) &&
           (floors->last_allocation <= phase.end || phase.ends_in_errors) &&
           floors->last_allocation + slack >= phase.end;
}

static void judge(struct gp_leak_candidate *stacks, size_t count, struct period period)
{
    bool is_whole_run = period.end == period.clock.allocations;
    struct series shrinkage = {.count = 0};

    for (size_t i = 0; i < count; i++) {
        if (is_whole_run || grows_with_phase(stacks[i].floors, period))
            measure_growth(&stacks[i], period);
        add_shrinkage(&shrinkage, &stacks[i], period);
    }
    excuse_replacements(stacks, count, &shrinkage);
}

/*
 * The end of the job's first long phase, or 0 if that lasts to the last window. By then, three
 * quarters of all the blocks were short-lived ones, from stacks that never allocate again. So the
 * loading of a model, which keeps much of what it makes, is not such a phase.
 */
static uint64_t find_phase_end(const struct gp_leak_candidate *stacks, size_t count,
                               struct gp_leak_clock clock)
{
    struct {
        uint64_t freed, end;
    } stopping[GP_WINDOWS] = {0}; /* the stacks whose last allocation is in each window */
    uint64_t freed = 0;

    for (const struct gp_leak_candidate *stack = stacks; stack < stacks + count; stack++) {
        const struct gp_floors *floors = stack->floors;
        unsigned window = floors->last_allocation >> clock.shift;
        stopping[window].freed += gp_excess(floors->allocations, stack->at_last_allocation.blocks);
        stopping[window].end = gp_max(stopping[window].end, floors->last_allocation);
    }
    for (unsigned window = 0; window < (clock.allocations - 1) >> clock.shift; window++) {
        uint64_t end = stopping[window].end;
        freed += stopping[window].freed;
        if (end >= gp_max(clock.allocations / PHASE_SHARE, MIN_ALLOCATIONS) &&
            freed >= end - end / 4)
            return end;
    }
    return 0;
}

/* Whether it began in the second half of the run, and has kept a block now and then until `end`. */
static bool keeps_blocks_late(const struct gp_leak_candidate *stack, uint64_t end)
{
    const struct gp_floors *floors = stack->floors;
    uint64_t span = floors->last_allocation - floors->first_allocation;

    if (floors->allocations < MIN_BLOCKS || stack->at_last_allocation.blocks < floors->allocations)
        return false;
    uint64_t interval = span / floors->allocations;
    return span < floors->first_allocation && interval >= 2 &&
           floors->last_allocation + gp_max(span / 10, 3 * interval) >= end;
}

/* The bytes that the stack has given up since the window before `time`. */
static uint64_t shrinkage_since(const struct gp_leak_candidate *stack, struct gp_leak_clock clock,
                                uint64_t time)
{
    struct gp_floors floors = *stack->floors;

    catch_up(&floors, clock, stack->now);
    return excess(floors.least[gp_excess(time >> clock.shift, 1)], stack->at_last_allocation).bytes;
}

/*
 * A leak that began too late for the windows to show it. An evaluation or a second model keeps
 * blocks too, but other new stacks come with it. A replacement makes other stacks shrink.
 */
static bool leaks_late(const struct gp_leak_candidate *stack,
                       const struct gp_leak_candidate *stacks, size_t count,
                       struct period before_errors)
{
    const struct gp_floors *own = stack->floors;
    struct gp_leak_clock clock = before_errors.clock;
    uint64_t span = own->last_allocation - own->first_allocation, by_new_stacks = 0, shrinkage = 0;

    if (!keeps_blocks_late(stack, own->first_allocation < before_errors.end ? before_errors.end
                                                                            : clock.allocations))
        return false;
    for (const struct gp_leak_candidate *other = stacks; other < stacks + count; other++) {
        if (other != stack && other->floors->first_allocation + span >= own->first_allocation)
            by_new_stacks += other->floors->allocations;
        if (by_new_stacks > (span - own->allocations) / 4)
            return false;
    }
    for (const struct gp_leak_candidate *other = stacks; other < stacks + count; other++)
        shrinkage += shrinkage_since(other, clock, own->first_allocation);
    return !nearly_covers(shrinkage, stack->at_last_allocation.bytes);
}

/*
 * Whether the steps that fail are those that the job was making long before. If not, it may only
 * have loaded a model, and then looked for a batch size.
 */
static bool errors_follow_steps(const struct gp_leak_candidate *stacks, size_t count,
                                struct period before_errors)
{
    uint64_t end = before_errors.end, by_lasting_stacks = 0;

    for (const struct gp_leak_candidate *stack = stacks; stack < stacks + count; stack++)
        if (stack->floors->first_allocation < end / 2 && stack->floors->last_allocation >= end)
            by_lasting_stacks += stack->floors->allocations;
    return by_lasting_stacks >= (before_errors.clock.allocations - end) / 2;
}

/* Judges the stacks that are not yet known to leak, if the phase has enough windows. */
static void judge_phase(struct gp_leak_candidate *stacks, size_t count, struct period phase)
{
    size_t leaks = 0;

    if (phase.end < gp_max(phase.clock.allocations / PHASE_SHARE, MIN_ALLOCATIONS) ||
        phase.end == phase.clock.allocations)
        return;
    qsort(stacks, count, sizeof *stacks, fastest_first);
    while (leaks < count && stacks[leaks].growth.bytes > 0)
        leaks++;
    judge(stacks + leaks, count - leaks, phase);
}

void gp_leaks_find(struct gp_leak_candidate *stacks, size_t count, struct gp_leak_clock clock)
{
    if (clock.allocations < MIN_ALLOCATIONS || count == 0)
        return;
    struct period before_errors = {clock,
                                   has_recent_error(&clock) ? clock.first_error : clock.allocations,
                                   .ends_in_errors = true};

    judge(stacks, count, (struct period){clock, .end = clock.allocations});
    judge_phase(stacks, count, (struct period){clock, .end = find_phase_end(stacks, count, clock)});
    if (errors_follow_steps(stacks, count, before_errors))
        judge_phase(stacks, count, before_errors);
    for (struct gp_leak_candidate *stack = stacks; stack < stacks + count; stack++)
        if (stack->growth.bytes == 0 && leaks_late(stack, stacks, count, before_errors))
            stack->growth = stack->at_last_allocation;
}
