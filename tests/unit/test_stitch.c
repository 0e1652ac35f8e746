/* The stitched pool, against a record of who has each physical byte. */
#include "rig.h"

#include "pool/spill.h"
#include "pool/views.h"

#include <criterion/criterion.h>

#define STITCHED "use_virtual_memory_auto_growth=1 stitch_page_mb=2 "
#define UNIT     (128 * GP_KIB) /* every size here is a multiple of this */
#define CAPACITY (128 * MIB)
#define SPILL    (32 * MIB)
#define LANES    4

struct unit {
    bool live;
    uint16_t lane; /* that the GPU may still be using it on */
    uint64_t freed_at;
};

static struct unit units[(CAPACITY + SPILL) / UNIT];

static struct unit *unit_at(const struct gp_pool *pool, const struct gp_block *block,
                            uint64_t offset)
{
    uint64_t addr = block->span.addr + offset;
    if (block->chunk->purpose == GP_VIEW) {
        const struct gp_run *run = ((const struct gp_view *)block->chunk)->runs;
        for (; offset >= run->size; run++)
            offset -= run->size;
        addr = run->addr + offset;
    }
    return &units[(addr - pool->stitched.base_range->span.addr) / UNIT];
}

/* The block's bytes on the host are its last, and are only what the device had no page for. */
static struct gp_block *spill(struct gp_pool *pool, uint64_t size, uint16_t lane)
{
    struct gp_block *block;
    struct gp_call call = {.lane = lane, .may_spill = true};

    if (gp_pool_alloc(pool, size, call, &block) != GP_OK)
        return NULL;
    uint64_t on_device = size - gp_spill_bytes_of(pool, block);
    for (uint64_t offset = 0; offset < size; offset += UNIT)
        cr_assert_eq(unit_at(pool, block, offset) < units + CAPACITY / UNIT, offset < on_device);
    cr_assert(on_device == size || (gp_budget_room(pool->ledger) == 0 && pool->stitched.idle == 0));
    return block;
}

static struct gp_block *take(struct gp_pool *pool, uint64_t size, uint16_t lane)
{
    struct gp_block *block = NULL;
    uint64_t before = pool->ledger->usage.reserved.now;

    enum gp_status status = gp_pool_alloc(pool, size, (struct gp_call){.lane = lane}, &block);
    if (status != GP_OK)
        cr_assert(gp_is_refusal(status) && pool->ledger->usage.reserved.now == before);
    cr_assert(!block || gp_spill_bytes_of(pool, block) == 0);
    if (status != GP_OK && pool->flags->spill)
        block = spill(pool, size, lane);
    for (uint64_t offset = 0; block && offset < size; offset += UNIT) {
        struct unit *unit = unit_at(pool, block, offset);
        if (unit->live || (unit->lane != GP_CLEAN && unit->lane != lane))
            cr_assert_fail("a byte has two owners");
        unit->live = true;
    }
    return block;
}

static void put(struct gp_pool *pool, struct gp_block *block, uint16_t lane)
{
    for (uint64_t offset = 0; offset < block->span.size; offset += UNIT)
        *unit_at(pool, block, offset) = (struct unit){false, lane, pool->stitched.frees + 1};
    gp_pool_free(pool, block, (struct gp_call){.lane = lane});
}

static void move_units(uint16_t from, uint64_t through, struct unit to)
{
    for (struct unit *unit = units; unit < units + GP_COUNT(units); unit++)
        if (!unit->live && unit->lane == from && unit->freed_at <= through)
            *unit = to;
}

static void watch_releases(struct gp_event *event)
{
    static uint64_t base;
    if (event->op == GP_OP_RANGE_ALLOC && event->size >= CAPACITY)
        base = event->addr;
    bool is_release = event->op == GP_OP_CHUNK_FREE || event->op == GP_OP_HOST_FREE;
    for (uint64_t offset = 0; is_release && offset < event->size; offset += UNIT) {
        const struct unit *unit = &units[(event->addr + offset - base) / UNIT];
        if (unit->live || unit->lane != GP_CLEAN)
            cr_assert_fail("a page went back while the GPU may be using it");
    }
}

static void random_step(struct gp_pool *pool, uint64_t *seed, struct gp_block **slot, int lanes)
{
    uint16_t lane = 1 + rig_random(seed, lanes), other = 1 + rig_random(seed, lanes);
    uint64_t choice = rig_random(seed, 40), frees = pool->stitched.frees;

    cr_assert(gp_pool_open_lane(pool, lane) && gp_pool_open_lane(pool, other));
    if (choice < 4) {
        uint64_t through = frees - gp_min(frees, rig_random(seed, 4));
        move_units(lane, through, (struct unit){0});
        gp_pool_pass(pool, lane, through);
    } else if (choice == 4 && lane != other) {
        move_units(lane, UINT64_MAX, (struct unit){false, other, frees + 1});
        gp_pool_hand_over(pool, lane, other);
    } else if (choice == 5) {
        gp_pool_trim_to(pool, rig_random(seed, CAPACITY));
        gp_pool_trim_host(pool, rig_random(seed, SPILL));
    } else if (*slot) {
        put(pool, *slot, choice < 10 ? GP_CLEAN : lane);
        *slot = NULL;
    } else {
        *slot = take(pool, UNIT * (1 + rig_random(seed, rig_random(seed, 2) ? 8 : 100)),
                     choice < 10 ? GP_CLEAN : lane);
    }
}

static void run_at_random(const char *settings, int runs)
{
    for (int run = 0; run < runs; run++) {
        struct rig *rig = rig_open(settings, CAPACITY);
        struct gp_block *slots[40] = {NULL};
        uint64_t seed = (uint64_t)run << 32;

        memset(units, 0, sizeof units);
        rig->ledger.watch = watch_releases;
        for (int step = 0; step < 3000; step++) {
            random_step(&rig->pool, &seed, &slots[rig_random(&seed, 40)], 1 + run % LANES);
            rig_validate(rig);
        }
        cr_assert_gt(rig->ledger.usage.pages_aliased, 0);
        cr_assert_eq(rig->ledger.usage.host_pages.peak, rig->flags.spill);
        rig_close(rig);
    }
}

Test(stitch, no_byte_has_two_owners_on_any_number_of_lanes)
{
    run_at_random(STITCHED, 24);
}

Test(stitch, nor_when_blocks_spill)
{
    run_at_random(STITCHED "gpu_memory_limit_mb=40 spill_mb=32", 8);
}

/* Leaves every other page of `2 * count` free. */
static void checkerboard(struct rig *rig, size_t count)
{
    uint64_t first = rig_alloc(rig, 2 * MIB);
    for (size_t i = 1; i < 2 * count; i++)
        rig_alloc(rig, 2 * MIB);
    for (size_t i = 0; i < count; i++)
        rig_free(rig, first + i * 4 * MIB);
}

Test(stitch, scattered_pages_serve_a_request_and_only_the_shortfall_is_created)
{
    struct rig *rig = rig_open(STITCHED, 0);
    checkerboard(rig, 4);

    for (int turn = 0; turn < 3; turn++)
        rig_free(rig, rig_alloc(rig, 9 * MIB));
    cr_assert_eq(rig_reserved(rig), 18 * MIB);
    cr_assert_eq(rig->ledger.usage.pages_aliased, 5, "the view is cached");

    gp_pool_trim(&rig->pool);
    cr_assert_eq(rig_reserved(rig), 8 * MIB);
    cr_assert_eq(rig->pool.stitched.idle_view_count, 0);
    rig_close(rig);
}

static enum gp_status (*real_commit)(struct gp_device *, uint64_t, uint64_t);
static int pages_granted;

static enum gp_status failing_commit(struct gp_device *device, uint64_t addr, uint64_t size)
{
    return pages_granted++ % 4 == 3 ? GP_DEVICE_FULL : real_commit(device, addr, size);
}

Test(stitch, growth_that_fails_halfway_changes_nothing)
{
    struct rig *rig = rig_open(STITCHED, 0);
    checkerboard(rig, 2);

    struct gp_device_ops ops = *rig->fake.device.ops;
    real_commit = ops.commit;
    ops.commit = failing_commit;
    rig->fake.device.ops = &ops;
    cr_assert_not(rig_alloc(rig, 20 * MIB));
    cr_assert_gt(pages_granted, 3);
    cr_assert_eq(rig_reserved(rig), 8 * MIB);
    cr_assert_eq(rig->fake.used, 8 * MIB);
    rig_close(rig);
}

Test(stitch, views_stay_bounded_when_no_size_repeats)
{
    struct rig *rig = rig_open(STITCHED, 0);
    uint64_t most = 0;

    checkerboard(rig, 700);
    for (uint64_t pages = 2; pages <= 700; pages++) {
        rig_free(rig, rig_alloc(rig, pages * 2 * MIB));
        most = gp_max(most, rig->pool.stitched.idle_view_bytes);
    }
    cr_assert_gt(rig->ledger.usage.pages_aliased, 240000);
    cr_assert_leq(most, ((1 << 17) + 700) * 2 * MIB);
    rig_close(rig);
}

Test(stitch, what_the_driver_calls_free_but_refuses_is_spilled_too)
{
    struct rig *rig = rig_open(STITCHED "spill_mb=32", 0);
    struct gp_device_ops ops = *rig->fake.device.ops;
    struct gp_block *block;

    real_commit = ops.commit;
    ops.commit = failing_commit;
    rig->fake.device.ops = &ops;
    cr_assert_eq(gp_pool_alloc(&rig->pool, 20 * MIB, (struct gp_call){.may_spill = true}, &block),
                 GP_OK);
    cr_assert_eq(gp_spill_bytes_of(&rig->pool, block), 14 * MIB);
    rig_validate(rig);
    rig_close(rig);
}
