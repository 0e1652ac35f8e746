/* The rules that are ours rather than Paddle's; test_model.c covers those. */
#include "rig.h"

#include "pool/direct.h"

#include <criterion/criterion.h>

Test(pool, blocks_come_from_the_high_end_of_the_smallest_hole)
{
    struct rig *rig = rig_open("auto_growth_chunk_size_in_mb=4", 0);
    uint64_t blocks[4];

    for (int i = 0; i < 4; i++)
        blocks[i] = rig_alloc(rig, MIB);
    for (int i = 0; i < 4; i++)
        cr_assert_eq(blocks[i] - blocks[3], (3 - i) * MIB);
    rig_free(rig, blocks[0]);
    rig_free(rig, blocks[2]);
    cr_assert_eq(rig_alloc(rig, MIB / 2) - blocks[3], 3 * MIB / 2);
    rig_close(rig);
}

Test(pool, a_refused_request_leaves_the_live_blocks_alone)
{
    struct rig *rig = rig_open("gpu_memory_limit_mb=10", 0);
    cr_assert(rig_alloc(rig, 5 * MIB));
    cr_assert_not(rig_alloc(rig, 6 * MIB));
    cr_assert_not(rig_alloc(rig, UINT64_MAX));
    cr_assert_eq(rig_reserved(rig), 5 * MIB);
    cr_assert(rig_alloc(rig, 5 * MIB));
    rig_close(rig);
}

Test(pool, max_idle_releases_the_longest_idle_first)
{
    struct rig *rig = rig_open("max_idle_mb=5", 0);
    uint64_t a = rig_alloc(rig, 2 * MIB), b = rig_alloc(rig, 3 * MIB), c = rig_alloc(rig, MIB);

    rig_free(rig, a);
    rig_free(rig, b);
    cr_assert_eq(rig_reserved(rig), 6 * MIB);
    rig_free(rig, c);
    cr_assert_eq(rig_reserved(rig), 4 * MIB);
    rig_close(rig);
}

Test(pool, max_idle_spares_preallocated_chunks)
{
    struct rig *rig =
        rig_open("max_idle_mb=0 small_pool_size_in_mb=1 large_pool_pre_alloc_in_mb=8", 0);
    rig_free(rig, rig_alloc(rig, 4 * MIB));
    rig_free(rig, rig_alloc(rig, 20 * MIB));
    cr_assert_eq(rig_reserved(rig), 8 * MIB);
    rig_close(rig);
}

Test(pool, the_reserve_stays_through_trims_and_hopeless_requests)
{
    struct rig *rig =
        rig_open("reserve_mb=60 free_idle_chunk=1 free_when_no_cache_hit=1", 100 * MIB);

    rig_free(rig, rig_alloc(rig, 10 * MIB));
    gp_pool_trim(&rig->pool);
    cr_assert_not(rig_alloc(rig, 101 * MIB));
    cr_assert_eq(rig_reserved(rig), 60 * MIB);
    cr_assert_eq(rig->ledger.usage.chunks_released, 0);
    rig_close(rig);
}

Test(pool, the_reserve_yields_to_a_request_and_is_taken_again)
{
    static const char *const settings[] = {
        "reserve_mb=60 max_idle_mb=0",
        "reserve_mb=60 max_idle_mb=0 gpu_memory_limit_mb=90",
        "reserve_mb=60 allocator_strategy=passthrough",
    };
    for (size_t i = 0; i < GP_COUNT(settings); i++) {
        struct rig *rig = rig_open(settings[i], 100 * MIB);
        uint64_t block = rig_alloc(rig, 80 * MIB);
        cr_assert(block);
        cr_assert_eq(rig_reserved(rig), 80 * MIB);
        rig_free(rig, block);
        cr_assert_eq(rig_reserved(rig), 60 * MIB);
        rig_close(rig);
    }
}

Test(pool, under_passthrough_the_reserve_makes_up_the_difference)
{
    struct rig *rig = rig_open("reserve_mb=90 allocator_strategy=passthrough", 100 * MIB);
    cr_assert(rig_alloc(rig, 30 * MIB));
    cr_assert_eq(rig_reserved(rig), 90 * MIB);
    cr_assert(rig_alloc(rig, 70 * MIB));
    rig_close(rig);
}

Test(pool, arenas_take_the_given_sizes)
{
    struct rig *rig = rig_open("allocator_strategy=naive_best_fit initial_gpu_memory_in_mb=10 "
                               "reallocate_gpu_memory_in_mb=4",
                               0);
    rig_alloc(rig, 9 * MIB);
    cr_assert_eq(rig_reserved(rig), 10 * MIB);
    rig_alloc(rig, 2 * MIB);
    cr_assert_eq(rig_reserved(rig), 14 * MIB);
    rig_alloc(rig, 5 * MIB);
    cr_assert_eq(rig_reserved(rig), 19 * MIB);
    rig_close(rig);
}

Test(pool, an_arena_of_no_size_takes_its_fraction_which_is_no_limit)
{
    struct rig *rig =
        rig_open("allocator_strategy=thread_local fraction_of_gpu_memory_to_use=0.5", 1000 * MIB);
    rig_alloc(rig, 1);
    cr_assert_eq(rig_reserved(rig), 475 * MIB);
    cr_assert(rig_alloc(rig, 500 * MIB));
    rig_close(rig);

    rig = rig_open("allocator_strategy=naive_best_fit fraction_of_gpu_memory_to_use=1 "
                   "gpu_memory_limit_mb=100",
                   1000 * MIB);
    rig_alloc(rig, 1);
    cr_assert_eq(rig_reserved(rig), 95 * MIB);
    rig_close(rig);
}

Test(pool, warmup_ends_after_its_count)
{
    struct rig *rig =
        rig_open("use_auto_growth_v2=1 v2_warmup_allocations=2 auto_growth_chunk_size_in_mb=16", 0);
    rig_free(rig, rig_alloc(rig, 4 * MIB));
    rig_alloc(rig, MIB);
    cr_assert_eq(rig->ledger.usage.reserved.peak, 5 * MIB);
    cr_assert_eq(rig_reserved(rig), MIB);
    rig_alloc(rig, MIB);
    cr_assert_eq(rig_reserved(rig), 17 * MIB);
    rig_close(rig);
}

Test(pool, a_held_block_is_neither_live_nor_reusable)
{
    struct rig *rig = rig_open("", 0);
    uint64_t addr = rig_alloc(rig, MIB);
    struct gp_block *block = gp_arena_block_at(&rig->pool.arena, addr);

    gp_pool_hold(&rig->pool, block, (struct gp_call){0});
    gp_pool_trim(&rig->pool);
    cr_assert_eq(rig->ledger.usage.allocated.now, 0);
    cr_assert_neq(rig_alloc(rig, MIB), addr);
    gp_pool_reuse(&rig->pool, block, GP_CLEAN);
    cr_assert_eq(rig_alloc(rig, MIB), addr);
    rig_close(rig);
}

Test(pool, a_refusal_releases_another_pools_idle_chunks)
{
    static struct gp_pool other;
    struct rig *rig = rig_open("gpu_memory_limit_mb=10", 0);
    struct gp_block *block;

    rig_free(rig, rig_alloc(rig, 8 * MIB));
    gp_pool_open(&other,
                 (struct gp_pool_setup){1, &rig->flags, &rig->ledger, .device = &rig->fake.device});
    cr_assert_eq(gp_pool_alloc(&other, 9 * MIB, (struct gp_call){0}, &block), GP_OK);
    cr_assert_eq(rig_reserved(rig), 9 * MIB);
    gp_pool_close(&other);
    rig_close(rig);
}

Test(pool, the_validator_notices_damage)
{
    struct rig *rig = rig_open("auto_growth_chunk_size_in_mb=4", 0);
    struct gp_block *block = gp_arena_block_at(&rig->pool.arena, rig_alloc(rig, MIB));

    block->span.size -= 512;
    cr_assert_str_eq(gp_ledger_validate(&rig->ledger), "blocks do not fill their chunk");
    block->span.size += 512;
    block->state = GP_BLOCK_FREE;
    cr_assert_str_eq(gp_ledger_validate(&rig->ledger), "two free neighbours");
    block->state = GP_BLOCK_LIVE;
    rig_close(rig);
}

Test(pool, the_reserve_leaves_alone_the_room_that_a_direct_block_was_given)
{
    struct rig *rig = rig_open("gpu_memory_limit_mb=100 reserve_mb=100", 0);
    struct gp_ledger *ledger = &rig->ledger;

    for (int turn = 0; turn < 2; turn++) {
        struct gp_direct *former = gp_direct_find(ledger, GP_MANAGED, 0x1000);
        gp_direct_make_room(ledger, 30 * MIB);
        cr_assert(gp_budget_reserve(ledger, 30 * MIB, 0));
        if (former) /* its address has recurred before its free was reported */
            gp_direct_remove(ledger, former, (struct gp_call){0});
        cr_assert(gp_direct_prepare(ledger, GP_MANAGED));
        gp_direct_add(ledger, GP_MANAGED, 0x1000, 30 * MIB, (struct gp_call){0});
        cr_assert_eq(rig_reserved(rig), 100 * MIB);
        rig_validate(rig);
    }
    gp_direct_remove(ledger, gp_direct_find(ledger, GP_MANAGED, 0x1000), (struct gp_call){0});
    rig_close(rig);
}

Test(pool, an_interior_pointer_is_found_among_changing_blocks)
{
    struct rig *rig = rig_open("auto_growth_chunk_size_in_mb=1", 0);
    struct gp_block *blocks[2000] = {0};
    unsigned seed = 1;

    for (int turn = 0; turn < 20000; turn++) {
        struct gp_block **slot = &blocks[rand_r(&seed) % GP_COUNT(blocks)];
        if (*slot) {
            cr_assert_eq(gp_arena_block_around(&rig->pool.arena, (*slot)->span.addr + 8), *slot);
            gp_pool_free(&rig->pool, *slot, (struct gp_call){0});
        }
        cr_assert_eq(gp_pool_alloc(&rig->pool, 9 + rand_r(&seed) % 2000, (struct gp_call){0}, slot),
                     GP_OK);
    }
    cr_assert_gt(rig->pool.arena.sample.count, 0);
    rig_close(rig);
}
