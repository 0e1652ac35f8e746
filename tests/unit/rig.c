#include "rig.h"

#include <criterion/criterion.h>
#include <stdio.h>

void rig_set(struct gp_flags *flags, const char *settings)
{
    char words[512], *rest;
    struct gp_error error;

    gp_flags_init(flags);
    snprintf(words, sizeof words, "%s", settings);
    for (char *word = strtok_r(words, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        if (gp_flags_assign(flags, word, &error) != GP_OK)
            cr_assert_fail("%s", error.text);
}

void rig_validate(const struct rig *rig)
{
    const char *broken = gp_ledger_validate(&rig->ledger);
    if (broken)
        cr_assert_fail("%s", broken);
}

struct rig *rig_open(const char *settings, uint64_t capacity)
{
    static struct rig rig;

    rig_set(&rig.flags, settings);
    gp_fake_device_init(&rig.fake, capacity ? capacity : GP_SIZE_MAX);
    gp_ledger_open(&rig.ledger, 0, capacity, gp_flags_budget(&rig.flags, 0, capacity), NULL);
    gp_pool_open(&rig.pool, (struct gp_pool_setup){0, &rig.flags, &rig.ledger, &rig.fake.device,
                                                   .capacity = capacity});
    rig_validate(&rig);
    return &rig;
}

void rig_close(struct rig *rig)
{
    gp_pool_close(&rig->pool);
    cr_assert_eq(rig_reserved(rig), 0);
    gp_ledger_close(&rig->ledger);
    gp_fake_device_destroy(&rig->fake);
}

uint64_t rig_alloc(struct rig *rig, uint64_t size)
{
    struct gp_block *block;
    enum gp_status status = gp_pool_alloc(&rig->pool, size, (struct gp_call){0}, &block);
    rig_validate(rig);
    return status == GP_OK ? block->span.addr : 0;
}

void rig_free(struct rig *rig, uint64_t addr)
{
    gp_pool_free(&rig->pool, gp_arena_block_at(&rig->pool.arena, addr), (struct gp_call){0});
    rig_validate(rig);
}
