/*
 * Frees into the driver's pools that their streams have yet to come to. Under a limit, a request
 * may need that memory, and must wait for those frees alone: any other work could be waiting for
 * it. Callers hold the GPU's lock.
 */
#pragma once

#include "driver/abi.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#define GP_QUEUED_MAX 64

struct gp_gpu;

struct gp_queued {
    uint64_t tickets;
    uint64_t awaited; /* a marker with a ticket up to this one is not moved on */
    struct gp_queued_marker {
        CUstream stream;
        CUcontext context;
        pthread_t thread; /* of CU_STREAM_PER_THREAD */
        CUevent event;
        uint64_t ticket; /* of the latest free behind it; 0 once the GPU is past */
    } markers[GP_QUEUED_MAX];
};

/* One that cannot be marked is not waited for, which can cost a refusal but never the limit. */
void gp_queued_note(struct gp_queued *queued, CUstream stream);
bool gp_queued_any(struct gp_queued *queued);
/* Waits a while for those that are queued now, with the lock let go. False if there were none. */
bool gp_queued_await(struct gp_gpu *gpu);
/* The context is gone, and its work and events with it. */
void gp_queued_forget(struct gp_queued *queued, CUcontext context);
