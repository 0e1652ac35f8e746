#include "alloc/group_wait.h"

#include "alloc/spill.h"
#include "base/cancel.h"
#include "process/framework.h"
#include "process/pytorch_pools.h"
#include "process/state.h"
#include "sync/capture.h"

#include <stdlib.h>

#define POLL_NS GP_NS_PER_MS
/* Each round asks again, and ends with an attempt, which is an event in the trace. */
#define ROUND_NS (100 * GP_NS_PER_MS)
/* For a request that waits only for answers. Emptying a large cache takes tens of milliseconds. */
#define ANSWER_NS (250 * GP_NS_PER_MS)
/*
 * Frameworks repeat a refused request, and cuDNN tries ever smaller ones. Each would wait in full,
 * so for this long after a wait in vain, requests wait only for answers.
 */
#define RESPITE_NS GP_NS_PER_S
/* A framework's cache is never quite empty, and a smaller one is not worth a refusal. */
#define LEAST_CACHE (64 * GP_MIB)

/* A thread waits for one request at a time. In the request, every allocation would zero this. */
static _Thread_local struct wait {
    uint64_t deadline_ns, asked_ns;
    unsigned first_ask, rounds;
    bool has_seen_others; /* holding memory, at any attempt */
    enum {
        WAIT_FOR_FREES,
        WAIT_FOR_ANSWERS,      /* the process has just waited in vain, or is spilling */
        WAIT_FOR_ANSWERS_ONCE, /* the caller will empty its own cache, and ask again */
    } patience;

    /* From the last attempt. */
    uint64_t wanted; /* what the process would hold with the request */
    uint64_t others, frees;
} this_wait;

static uint64_t respite_ends_ns[GP_MAX_DEVICES]; /* each under its GPU's lock */

bool gp_group_could_make_room(struct gp_gpu *gpu, uint64_t need, enum gp_status status)
{
    const struct gp_ledger *ledger = &gpu->ledger;
    uint64_t wanted = ledger->admitted + need;
    uint64_t on_device = wanted - ledger->direct[GP_MANAGED].charged;

    return wanted <= gp_gpu_limit(gpu) &&
           (status == GP_OVER_LIMIT || on_device <= ledger->capacity);
}

bool gp_group_wait_plan(struct gp_gpu *gpu, uint64_t need, enum gp_status status, bool has_waited,
                        bool is_spilling)
{
    struct wait *wait = &this_wait;
    struct gp_group_sum sum = gp_member_sum(gpu->member, GP_UNLIMITED);
    uint64_t now = gp_now_ns(), *respite_ends = &respite_ends_ns[gp_gpu_device(gpu)];
    /* The others may have freed everything since the attempt, which calls for one more. */
    bool is_alone = sum.others == 0 && wait->others == 0 && has_waited;

    wait->has_seen_others = sum.others > 0 || (has_waited && wait->has_seen_others);
    /* A member's share goes as it dies, and the driver frees its memory only afterwards. */
    is_alone &= status == GP_OVER_LIMIT || !wait->has_seen_others;
    wait->wanted = gpu->ledger.admitted + need;
    wait->others = sum.others;
    wait->frees = gpu->frees;
    if (is_alone || !gp_group_could_make_room(gpu, need, status))
        return false;
    if (!has_waited) {
        wait->rounds = 0;
        wait->deadline_ns = now + gp_shim_flags->group_wait_ms * GP_NS_PER_MS;
        wait->patience = now < *respite_ends || is_spilling ? WAIT_FOR_ANSWERS : WAIT_FOR_FREES;
    }
    if (!has_waited || now < wait->deadline_ns)
        return true;
    gp_member_stop_awaiting(gpu->member, wait->first_ask);
    if (wait->patience != WAIT_FOR_ANSWERS_ONCE)
        *respite_ends = now + RESPITE_NS;
    return false;
}

/* Whether the caller is a framework that answers a refusal by emptying its cache and retrying. */
static bool will_empty_own_cache(struct gp_gpu *gpu)
{
    const struct gp_ledger *ledger = &gpu->ledger;

    gp_gpu_lock(gpu);
    bool has_cached = ledger->tensors.segments > ledger->tensors.now + LEAST_CACHE;
    gp_gpu_unlock(gpu);
    if (!has_cached || ledger->tensors.follows_refusal || gp_spill_follows_flush() ||
        gp_captures > 0)
        return false;

    unsigned caches = gp_frameworks_find().caches;
    enum gp_caller caller = gp_caller();
    if (caller == GP_CALLER_PADDLE) /* which with that flag has emptied it already */
        return caches & 1u << GP_CACHE_PADDLE && !getenv("FLAGS_free_when_no_cache_hit");
    return caches & 1u << GP_CACHE_PYTORCH && caller >= GP_CALLER_PYTORCH &&
           gp_pytorch_pools() != GP_PRIVATE_POOLS_IN_USE;
}

/* With the GPU's lock held. A member that dies is noticed only at the next attempt. */
static bool may_fit_now(const struct wait *wait, struct gp_gpu *gpu)
{
    struct gp_group_sum sum = gp_member_sum(gpu->member, 0);

    return gpu->frees != wait->frees ||
           (sum.others == 0 && (wait->others > 0 || !wait->has_seen_others)) ||
           (sum.others < wait->others && wait->wanted <= gp_group_allowance(sum));
}

/* Frees can end rounds far more often than the others should be made to trim their pools. */
static void ask(struct wait *wait, struct gp_gpu *gpu, uint64_t now)
{
    bool is_first = wait->rounds++ == 0;

    /* The caller may hold its framework's lock, so our thread must not try to empty that cache. */
    gpu->ledger.is_active = true;
    if (!is_first && now - wait->asked_ns < ROUND_NS)
        return;
    unsigned number = gp_member_ask(gpu->member);
    wait->first_ask = is_first ? number : wait->first_ask;
    wait->asked_ns = now;
}

void gp_group_ask_again(struct gp_gpu *gpu)
{
    if (this_wait.others > 0)
        ask(&this_wait, gpu, gp_now_ns());
}

void gp_group_wait(struct gp_gpu *gpu)
{
    GP_CANCEL_GUARD();
    struct wait *wait = &this_wait;
    struct gp_member *member = gpu->member;
    uint64_t start = gp_now_ns();

    if (wait->rounds == 0 && will_empty_own_cache(gpu))
        wait->patience = WAIT_FOR_ANSWERS_ONCE;
    bool waits_for_frees = wait->patience == WAIT_FOR_FREES;
    if (!waits_for_frees)
        wait->deadline_ns = gp_min(wait->deadline_ns, start + ANSWER_NS);

    gp_gpu_lock(gpu);
    ask(wait, gpu, start);
    gp_member_add_waiting(member, waits_for_frees);
    gp_gpu_unlock(gpu);

    /* Others stop waiting for each of their attempts, so a deadlock has to last a whole round. */
    bool must_yield = waits_for_frees && wait->others > 0, is_answered = false, may_fit = false;
    uint64_t end = gp_min(wait->deadline_ns, start + ROUND_NS);
    while (!may_fit && !is_answered && gp_now_ns() < end) {
        nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
        gp_gpu_lock(gpu);
        may_fit = may_fit_now(wait, gpu);
        is_answered = !waits_for_frees && gp_member_is_answered(member, wait->first_ask);
        must_yield &= gp_member_must_yield(member);
        gp_gpu_unlock(gpu);
    }
    if (is_answered || (must_yield && !may_fit))
        wait->deadline_ns = 0;

    gp_gpu_lock(gpu);
    gp_member_add_waiting(member, -waits_for_frees);
    gp_gpu_unlock(gpu);
}
