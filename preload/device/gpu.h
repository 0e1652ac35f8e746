/*
 * One device: its ledger, and the lock that guards the ledger and every pool on it.
 *
 * The driver's free waits for the GPU, which may itself be waiting for another thread to get past
 * an allocation. So a chunk that a pool releases is only queued, and goes back to the driver once
 * the thread lets go of the lock.
 */
#pragma once

#include "base/slab.h"
#include "device/driver_frees.h"
#include "driver/abi.h"
#include "pool/ledger.h"

#include <pthread.h>
#include <stdatomic.h>

/* A stream may be waiting for the very thread that is refused, so a wait for one has an end. */
#define GP_STREAM_PATIENCE_NS (5 * GP_NS_PER_S)

struct gp_gpu {
    _Alignas(64) pthread_mutex_t lock;
    atomic_bool in_use; /* the ledger is set up; a fact that may be read without the lock */
    struct gp_ledger ledger;

    pthread_cond_t freed; /* for gpu_allocator_retry_time */
    unsigned retrying;

    struct gp_queued queued;
    struct gp_slab departures;
    atomic_uint_fast64_t leaving; /* bytes that the ledger has let go of but the driver has not */
    atomic_uint synchronizing;    /* threads in a call that a graph capture must not meet */
};

extern struct gp_gpu gp_gpus[GP_MAX_DEVICES];
extern _Thread_local struct gp_departure *gp_departures;

/* On success it is locked, and in use from now on. The shim is active. */
CUresult gp_gpu_lock_set_up(CUdevice device);
/* Locked; or NULL if the device has seen no allocation. */
struct gp_gpu *gp_gpu_lock_in_use(CUdevice device);
/* For a thread that must not hang, such as one that exits. False if the lock cannot be had soon. */
bool gp_gpu_try_lock(struct gp_gpu *gpu);
/* The bytes that the driver has free, or `otherwise` if no context is there to ask through. */
uint64_t gp_gpu_available(const struct gp_gpu *gpu, uint64_t otherwise);
/* Queues a chunk. With `trim`, that pool of the driver's then gives up what it keeps. */
void gp_gpu_give_back(struct gp_gpu *gpu, uint64_t addr, uint64_t size, CUmemoryPool trim);
/* Gives back this thread's queue, and waits for other threads', with the lock held throughout. */
void gp_gpu_await_departures(struct gp_gpu *gpu);
/* Lets go of the lock until a block is freed or the deadline comes; false in that last case. */
bool gp_gpu_await_free(struct gp_gpu *gpu, uint64_t deadline_ns);
void gp_gpu_flush_unlocked(struct gp_gpu *gpu);

static inline void gp_gpu_lock(struct gp_gpu *gpu)
{
    pthread_mutex_lock(&gpu->lock);
}

static inline void gp_gpu_unlock(struct gp_gpu *gpu)
{
    pthread_mutex_unlock(&gpu->lock);
    if (GP_UNLIKELY(gp_departures))
        gp_gpu_flush_unlocked(gpu);
}

static inline void gp_gpu_note_free(struct gp_gpu *gpu)
{
    if (GP_UNLIKELY(gpu->retrying))
        pthread_cond_broadcast(&gpu->freed);
}

/* One turn of a rare wait. Unlike nanosleep(), it is no cancellation point. */
void gp_pause(void);
