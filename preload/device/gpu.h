/* One device: its ledger, and the lock that guards the ledger and every pool on the device. */
#pragma once

#include "base/futex.h"
#include "device/context_refs.h"
#include "device/driver_frees.h"
#include "device/member.h"
#include "device/pending_releases.h"
#include "pool/budget.h"

struct gp_gpu {
    _Alignas(64) struct gp_lock lock;
    atomic_bool in_use;       /* its ledger is open. This may be read without the lock */
    struct gp_member *member; /* NULL outside a group. It is set before `in_use`, for good */
    struct gp_ledger ledger;
    char uuid[GP_UUID_MAX]; /* constant while in use; empty if the driver would not say */

    /* For requests that wait for a free, under gpu_allocator_retry_time. */
    atomic_uint wakeups; /* a futex */
    uint64_t frees;
    unsigned waiters;

    struct gp_driver_frees driver_frees;
    struct gp_pending_releases pending_releases;
    atomic_uint synchronizing; /* threads in a call that would invalidate a graph capture */
};

extern struct gp_gpu gp_gpus[GP_MAX_DEVICES];

static inline CUdevice gp_gpu_device(const struct gp_gpu *gpu)
{
    return (CUdevice)(gpu - gp_gpus);
}

static inline void gp_gpu_lock(struct gp_gpu *gpu)
{
    assert(!gp_thread_has_context_refs());
    gp_lock(&gpu->lock);
}

/* These two are for gp_gpu_unlock(). The first tells the group, if any, what the process holds. */
__attribute__((cold)) void gp_gpu_publish(struct gp_gpu *gpu);
__attribute__((cold)) void gp_gpu_flush_releases(struct gp_gpu *gpu);

/* Also frees the chunks that this thread has released, which may wait for the GPU. */
static inline void gp_gpu_unlock(struct gp_gpu *gpu)
{
    assert(gpu->ledger.admitted == gpu->ledger.usage.reserved.now);
    if (GP_UNLIKELY(gpu->ledger.has_changed))
        gp_gpu_publish(gpu);
    gp_unlock(&gpu->lock);
    if (GP_UNLIKELY(gp_release_queue))
        gp_gpu_flush_releases(gpu);
}

/* Opens the ledger, unless it is open. The shim is active, and the caller holds no lock. */
CUresult gp_gpu_open(struct gp_gpu *gpu);
/* NULL if the device has seen no allocation, or the shim is not active. */
struct gp_gpu *gp_gpu_in_use(CUdevice device);
/* The next GPU that is in use after `previous`, or with NULL the first; NULL at the end. */
struct gp_gpu *gp_gpu_next(const struct gp_gpu *previous);

#define GP_EACH_GPU(gpu)                                                                           \
    for (struct gp_gpu * (gpu) = gp_gpu_next(NULL); gpu; (gpu) = gp_gpu_next(gpu))

/* As text, without the "GPU-" that NVML puts before it. */
CUresult gp_device_uuid(CUdevice device, char uuid[static GP_UUID_MAX]);

/* With the lock held: */

/* Whether anything but the driver may refuse a request. A group can get a limit at any time. */
static inline bool gp_gpu_is_limited(const struct gp_gpu *gpu)
{
    return gpu->ledger.limit != GP_UNLIMITED || gpu->member;
}

/* The lower of the process's limit and its group's. */
uint64_t gp_gpu_limit(struct gp_gpu *gpu);
/*
 * The most that the process may hold now, under its own limit and beside the rest of its group. It
 * is exact if it leaves room for less than `size` more, and may otherwise be too low.
 */
uint64_t gp_gpu_allowance(struct gp_gpu *gpu, uint64_t size);

/* What that leaves. It is for sizing and reports, and admits nothing. */
static inline uint64_t gp_gpu_room(struct gp_gpu *gpu)
{
    return gp_excess(gp_gpu_allowance(gpu, GP_SIZE_MAX), gpu->ledger.admitted);
}

/* What the group alone leaves beyond the memory that is held, but at most `enough`. */
uint64_t gp_gpu_group_room(struct gp_gpu *gpu, uint64_t enough);
/* gp_budget_reserve(), in the group too. */
bool gp_gpu_reserve(struct gp_gpu *gpu, uint64_t size, uint64_t tolerance);

/*
 * The bytes that the driver has free on this GPU, or `otherwise` if it cannot be asked. `context`
 * is the one that the request was made in, or NULL.
 */
uint64_t gp_gpu_available(const struct gp_gpu *gpu, CUcontext context, uint64_t otherwise);
/* A driver call that takes device memory. */
typedef CUresult gp_taker(void *argument);
/*
 * Makes the call, for memory that has been reserved in the budget. Pending releases have left the
 * ledger but still take memory, so they may be in its way, under the limit or on the card. Then
 * this returns GP_POSTPONED, for the caller to wait for them with no lock held; or, unless
 * `may_postpone`, it waits for them here. `*result` is the driver's answer, if it was asked.
 *
 * The reservation is claimed in the group first, and GP_OVER_LIMIT means that the group refused it.
 * To a pool, that is one more answer of the device's, which the trace records for replay.
 */
enum gp_status gp_gpu_take(struct gp_gpu *gpu, bool may_postpone, gp_taker *take, void *argument,
                           CUresult *result);

/* The job has freed something. */
static inline void gp_gpu_note_free(struct gp_gpu *gpu)
{
    gpu->frees++;
    if (GP_UNLIKELY(gpu->waiters)) {
        gpu->wakeups++;
        gp_futex_wake(&gpu->wakeups, INT_MAX);
    }
}

/* With no lock held: waits until `gpu->frees` has passed `frees`, or until the deadline. */
void gp_gpu_await_free(struct gp_gpu *gpu, uint64_t frees, uint64_t deadline_ns);
