#include "rig.h"

#include "pool/ids.h"
#include "trace/owner.h"

#include <criterion/criterion.h>

#define KEYS 3000

Test(map, agrees_with_an_array)
{
    static bool present[KEYS];
    struct gp_map map = {0};
    uint64_t seed = 0, disagreements = 0;

    for (int step = 0; step < 200000; step++) {
        uint64_t index = rig_random(&seed, KEYS), key = index * 512;
        void *expected = present[index] ? &present[index] : NULL;
        disagreements += gp_map_get(&map, key) != expected;
        if (expected)
            disagreements += gp_map_remove(&map, key) != expected;
        else if (gp_map_reserve(&map))
            gp_map_add(&map, key, &present[index]);
        present[index] = !present[index];
    }
    cr_assert_eq(disagreements, 0);
    gp_map_destroy(&map);
}

static int depth_of(const struct gp_span *span)
{
    int depth = 0;
    for (; span; span = span->parent)
        depth++;
    return depth;
}

Test(spans, evenly_spaced_ones_of_one_size_make_a_shallow_tree)
{
    static struct gp_span spans[1 << 16];
    struct gp_span *root = NULL;
    int deepest = 0;

    for (size_t i = 0; i < GP_COUNT(spans); i++) {
        spans[i] = (struct gp_span){.addr = i * MIB, .size = 512};
        gp_spans_insert_by_size(&root, &spans[i]);
    }
    for (size_t i = 0; i < GP_COUNT(spans); i++)
        deepest = depth_of(&spans[i]) > deepest ? depth_of(&spans[i]) : deepest;
    cr_assert_lt(deepest, 4 * 16);
    cr_assert_eq(gp_spans_smallest_fit(root, 512), &spans[0]);
}

Test(slab, keeps_every_record_across_growth)
{
    static uint64_t *records[20000];
    struct gp_slab slab = {.record_size = 72};
    size_t intact = 0;

    for (size_t i = 0; i < GP_COUNT(records) && gp_slab_reserve(&slab, 2); i++)
        *(records[i] = gp_slab_take(&slab)) = i;
    for (size_t i = 0; i < GP_COUNT(records); i++)
        intact += *records[i] == i;
    cr_assert_eq(intact, GP_COUNT(records));
    gp_slab_destroy(&slab);
}

Test(ids, none_is_refused)
{
    struct gp_ids ids;
    cr_assert_eq(gp_ids_init(&ids, 0), GP_INVALID);
}

Test(ids, a_bad_batch_changes_nothing)
{
    struct gp_ids ids;
    int32_t taken[3];

    cr_assert_eq(gp_ids_init(&ids, 4), GP_OK);
    cr_assert(gp_ids_take(&ids, 3, taken));
    const int32_t bad[] = {4, -1, 3, taken[0]}; /* out of range twice, free, and repeated */
    for (size_t i = 0; i < GP_COUNT(bad); i++) {
        cr_assert_not(gp_ids_give(&ids, 3, (int32_t[]){taken[0], taken[1], bad[i]}));
        cr_assert_eq(ids.free_count, 1);
    }
    cr_assert(gp_ids_give(&ids, 3, taken));
    gp_ids_destroy(&ids);
}

Test(ids, the_free_count_is_exact_through_8192_random_operations)
{
    enum {
        COUNT = 100
    };
    int32_t held[COUNT + 16];
    size_t holding = 0;
    uint64_t seed = 0;
    struct gp_ids ids;

    cr_assert_eq(gp_ids_init(&ids, COUNT), GP_OK);
    for (int step = 0; step < 8192; step++) {
        size_t batch = rig_random(&seed, 16);
        if (rig_random(&seed, 2)) {
            bool enough = holding + batch <= COUNT;
            cr_assert_eq(gp_ids_take(&ids, batch, held + holding), enough);
            holding += enough ? batch : 0;
        } else if (batch <= holding) {
            size_t from = rig_random(&seed, holding - batch + 1);
            cr_assert(gp_ids_give(&ids, batch, held + from));
            holding -= batch;
            memmove(held + from, held + from + batch, (holding - from) * sizeof *held);
        }
        bool seen[COUNT] = {false};
        size_t distinct = 0;
        for (size_t i = 0; i < holding; i++) {
            distinct += !seen[held[i]];
            seen[held[i]] = true;
        }
        cr_assert(distinct == holding && ids.free_count == COUNT - holding);
    }
    gp_ids_destroy(&ids);
}

Test(owners, sites_and_calls_whose_names_lie_side_by_side_have_keys_of_their_own)
{
    static const char names[32][32];
    struct gp_map keys = {0};

    for (size_t i = 0; i < GP_COUNT(names) * GP_COUNT(names); i++) {
        const char *call = names[i % GP_COUNT(names)];
        struct gp_owner owner = {.site = names[i / GP_COUNT(names)], .depth = 1, .frames = &call};
        gp_map_get_or_create(&keys, gp_owner_call_key(&owner), 1);
    }
    cr_assert(keys.count == GP_COUNT(names) * GP_COUNT(names));
    gp_map_destroy_all(&keys);
}
