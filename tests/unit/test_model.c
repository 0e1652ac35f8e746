/*
 * The pool against a naive model of Paddle's rules. The model shares no code with it: one array of
 * blocks in address order, scanned from end to end at every step.
 */
#include "rig.h"

#include <criterion/criterion.h>
#include <stdio.h>

#define MAX_BLOCKS 4096
#define SLOTS      48

struct rules {
    uint64_t align, t, g, gs, gl, ps, pl, limit, capacity;
    bool free_idle, free_on_miss, v2;
};

struct model {
    struct rules rules;
    struct piece {
        uint64_t addr, size, chunk;
        bool small, free;
    } pieces[MAX_BLOCKS];
    size_t count;
    uint64_t reserved, next_addr;
    bool warming;
};

static void erase(struct model *model, size_t at)
{
    memmove(&model->pieces[at], &model->pieces[at + 1],
            (--model->count - at) * sizeof(struct piece));
}

static bool same_chunk(const struct model *model, size_t a, size_t b)
{
    return a < model->count && b < model->count && model->pieces[a].chunk == model->pieces[b].chunk;
}

static void release_idle(struct model *model)
{
    for (size_t i = model->count; i-- > 0;) {
        if (model->pieces[i].free && !same_chunk(model, i, i - 1) && !same_chunk(model, i, i + 1)) {
            model->reserved -= model->pieces[i].size;
            erase(model, i);
        }
    }
}

static bool add_chunk(struct model *model, uint64_t size, bool small)
{
    if (model->reserved + size > model->rules.capacity ||
        (model->rules.limit && model->reserved + size > model->rules.limit))
        return false;
    model->pieces[model->count++] =
        (struct piece){model->next_addr, size, model->next_addr, small, true};
    model->next_addr += size;
    model->reserved += size;
    return true;
}

static bool grow(struct model *model, uint64_t size, bool small)
{
    const struct rules *rules = &model->rules;
    uint64_t step = rules->t == 0 || rules->v2 ? rules->g : small ? rules->gs : rules->gl;
    uint64_t wanted = model->warming || size > step ? size : step;

    if (rules->free_on_miss)
        release_idle(model);
    if (add_chunk(model, wanted, small))
        return true;
    release_idle(model);
    return add_chunk(model, wanted, small) || add_chunk(model, size, small);
}

static uint64_t model_alloc(struct model *model, uint64_t size)
{
    size = (size + model->rules.align - 1) / model->rules.align * model->rules.align;
    bool small = !model->rules.v2 && size <= model->rules.t;
    struct piece *best = NULL;

    for (struct piece *piece = model->pieces; piece < model->pieces + model->count; piece++) {
        bool fits = model->warming ? piece->size == size : piece->size >= size;
        if (piece->free && piece->small == small && fits && (!best || piece->size < best->size))
            best = piece;
    }
    if (!best && !grow(model, size, small))
        return 0;
    best = best ? best : &model->pieces[model->count - 1];

    if (best->size > size) {
        memmove(best + 1, best, (model->count++ - (best - model->pieces)) * sizeof *best);
        best->size -= size;
        best[1].addr += best->size;
        (++best)->size = size;
    }
    best->free = false;
    return best->addr;
}

static void model_free(struct model *model, uint64_t addr)
{
    for (size_t i = 0; i < model->count; i++)
        model->pieces[i].free |= model->pieces[i].addr == addr;
    for (size_t i = model->count; i-- > 1;) {
        if (model->pieces[i].free && model->pieces[i - 1].free && same_chunk(model, i, i - 1)) {
            model->pieces[i - 1].size += model->pieces[i].size;
            erase(model, i);
        }
    }
    if (model->rules.free_idle)
        release_idle(model);
}

static uint64_t maybe_mib(uint64_t *seed, uint64_t most)
{
    return rig_random(seed, 3) ? (1 + rig_random(seed, most)) * MIB : 0;
}

static struct rules random_rules(uint64_t *seed)
{
    struct rules rules = {.align = 256u << rig_random(seed, 2)};
    rules.t = maybe_mib(seed, 2);
    rules.g = maybe_mib(seed, 16);
    rules.gs = maybe_mib(seed, 4);
    rules.gl = maybe_mib(seed, 32);
    rules.ps = maybe_mib(seed, 4);
    rules.pl = maybe_mib(seed, 64);
    rules.limit = maybe_mib(seed, 100);
    rules.capacity = (20 + rig_random(seed, 100)) * MIB;
    rules.free_idle = rig_random(seed, 4) == 0;
    rules.free_on_miss = rig_random(seed, 4) == 0;
    rules.v2 = rig_random(seed, 4) == 0;
    return rules;
}

static struct rig *open_both(struct model *model, struct rules rules)
{
    char settings[512];
    snprintf(
        settings, sizeof settings,
        "alignment_size=%lu small_pool_size_in_mb=%luB auto_growth_chunk_size_in_mb=%luB "
        "small_pool_auto_growth_chunk_size_in_mb=%luB large_pool_auto_growth_chunk_size_in_mb=%luB "
        "small_pool_pre_alloc_in_mb=%luB large_pool_pre_alloc_in_mb=%luB gpu_memory_limit_mb=%luB "
        "free_idle_chunk=%d free_when_no_cache_hit=%d use_auto_growth_v2=%d",
        rules.align, rules.t, rules.g, rules.gs, rules.gl, rules.ps, rules.pl, rules.limit,
        rules.free_idle, rules.free_on_miss, rules.v2);
    struct rig *rig = rig_open(settings, rules.capacity);

    model->rules = rules;
    model->count = model->reserved = 0;
    model->next_addr = rig->fake.next_addr - rig_reserved(rig);
    model->warming = rules.v2;
    if (rules.t && !rules.v2 && rules.ps)
        add_chunk(model, rules.ps, true);
    if (rules.t && !rules.v2 && rules.pl)
        add_chunk(model, rules.pl, false);
    return rig;
}

/* Few distinct sizes make ties; odd ones make remainders; whole MiB meet the threshold exactly. */
static uint64_t random_size(uint64_t *seed)
{
    static const uint64_t units[] = {1, 4096, 256 * GP_KIB, MIB};
    uint64_t unit = units[rig_random(seed, GP_COUNT(units))];
    return unit * (1 + rig_random(seed, unit == 1 ? 3 * MIB : 8));
}

static uint64_t compare_run(struct model *model, uint64_t run)
{
    uint64_t seed = run << 32, slots[SLOTS] = {0};
    struct rig *rig = open_both(model, random_rules(&seed));

    for (int step = 0; step < 1500; step++) {
        uint64_t *slot = &slots[rig_random(&seed, SLOTS)];
        if (step == 500 && model->warming) {
            gp_pool_end_warmup(&rig->pool);
            release_idle(model);
            model->warming = false;
        } else if (rig_random(&seed, 200) == 0) {
            gp_pool_trim(&rig->pool);
            release_idle(model);
        } else if (*slot) {
            rig_free(rig, *slot);
            model_free(model, *slot);
            *slot = 0;
        } else {
            uint64_t size = random_size(&seed);
            if ((*slot = rig_alloc(rig, size)) != model_alloc(model, size))
                cr_assert_fail("run %lu, step %d: the addresses differ", run, step);
        }
        if (rig_reserved(rig) != model->reserved)
            cr_assert_fail("run %lu, step %d: the reserved bytes differ", run, step);
    }
    uint64_t refusals = rig->ledger.usage.failures;
    rig_close(rig);
    return refusals;
}

Test(model, pool_places_every_block_as_the_naive_model_does)
{
    static struct model model;
    int with_refusals = 0;

    for (uint64_t run = 1; run <= 300; run++)
        with_refusals += compare_run(&model, run) > 0;
    cr_assert(with_refusals > 30 && with_refusals < 290, "%d runs met a refusal", with_refusals);
}
