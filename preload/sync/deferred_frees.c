#include "sync/deferred_frees.h"

#include "driver/driver.h"

#include <stdlib.h>

struct gp_hold {
    STAILQ_ENTRY(gp_hold) link;
    struct gp_block *block;
    uint64_t ticket;
    CUevent event;
    bool recorded;
};

/* The stream's host function and the list each own it; whichever lets go last frees it. */
struct gp_distant_hold {
    struct gp_distant_hold *next;
    struct gp_block *block;
    atomic_int owners;
};

static void let_go(void *argument)
{
    struct gp_distant_hold *hold = argument;
    if (--hold->owners == 0)
        free(hold);
}

void gp_held_init(struct gp_held *held, struct gp_pool *pool)
{
    *held = (struct gp_held){.pool = pool, .holds = {.record_size = sizeof(struct gp_hold)}};
    STAILQ_INIT(&held->waiting);
    STAILQ_INIT(&held->spare);
}

void gp_held_destroy(struct gp_held *held)
{
    for (struct gp_distant_hold *hold = held->distant, *next; hold; hold = next) {
        next = hold->next;
        let_go(hold);
    }
    gp_slab_destroy(&held->holds);
    gp_held_init(held, held->pool);
}

/* The record that the next hold will use, or NULL. */
static struct gp_hold *next_spare(struct gp_held *held)
{
    if (STAILQ_EMPTY(&held->spare) && gp_slab_reserve(&held->holds, 1)) {
        struct gp_hold *hold = gp_slab_take(&held->holds);
        *hold = (struct gp_hold){0};
        STAILQ_INSERT_HEAD(&held->spare, hold, link);
    }
    return STAILQ_FIRST(&held->spare);
}

CUresult gp_held_add(struct gp_held *held, struct gp_block *block, struct gp_call call)
{
    struct gp_hold *hold = next_spare(held);
    if (!hold)
        return CUDA_ERROR_OUT_OF_MEMORY;

    STAILQ_REMOVE_HEAD(&held->spare, link);
    hold->block = block;
    hold->ticket = ++held->tickets;
    STAILQ_INSERT_TAIL(&held->waiting, hold, link);
    gp_pool_hold(held->pool, block, call);
    return CUDA_SUCCESS;
}

CUresult gp_held_add_behind(struct gp_held *held, struct gp_block *block, struct gp_call call,
                            CUstream stream)
{
    struct gp_hold *hold = next_spare(held);
    CUresult result = hold ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;

    if (result == CUDA_SUCCESS && !hold->event)
        result = gp_driver()->cuEventCreate(&hold->event, CU_EVENT_DISABLE_TIMING);
    if (result == CUDA_SUCCESS)
        result = gp_driver()->cuEventRecord(hold->event, stream);
    if (result != CUDA_SUCCESS)
        return result;
    hold->recorded = true;
    return gp_held_add(held, block, call);
}

CUresult gp_held_add_elsewhere(struct gp_held *held, struct gp_block *block, struct gp_call call,
                               CUstream stream)
{
    struct gp_distant_hold *hold = malloc(sizeof *hold);
    if (!hold)
        return CUDA_ERROR_OUT_OF_MEMORY;

    *hold = (struct gp_distant_hold){held->distant, block, 2};
    CUresult result = gp_driver()->cuLaunchHostFunc(stream, let_go, hold);
    if (result != CUDA_SUCCESS) {
        free(hold);
        return result;
    }
    held->distant = hold;
    gp_pool_hold(held->pool, block, call);
    return CUDA_SUCCESS;
}

static void release_oldest(struct gp_held *held, uint16_t lane)
{
    struct gp_hold *hold = STAILQ_FIRST(&held->waiting);

    STAILQ_REMOVE_HEAD(&held->waiting, link);
    hold->recorded = false;
    STAILQ_INSERT_HEAD(&held->spare, hold, link);
    gp_pool_reuse(held->pool, hold->block, lane);
}

void gp_held_release_all(struct gp_held *held, uint16_t lane)
{
    while (!STAILQ_EMPTY(&held->waiting))
        release_oldest(held, lane);
}

void gp_held_poll(struct gp_held *held, uint64_t waited_through)
{
    if (!gp_held_any(held))
        return;

    /* An event is asked even after a wait, which passes over a stream that has begun to capture. */
    CUstreamCaptureMode mode = gp_driver_relax();
    for (const struct gp_hold *hold; (hold = STAILQ_FIRST(&held->waiting));) {
        if (hold->recorded ? gp_driver()->cuEventQuery(hold->event) != CUDA_SUCCESS
                           : hold->ticket > waited_through)
            break;
        release_oldest(held, GP_CLEAN);
    }
    gp_driver_restore_mode(mode);

    for (struct gp_distant_hold **link = &held->distant, *hold; (hold = *link);) {
        if (hold->owners > 1) {
            link = &hold->next;
            continue;
        }
        *link = hold->next;
        gp_pool_reuse(held->pool, hold->block, GP_CLEAN);
        let_go(hold);
    }
}
