/*
 * Frees in the driver's own pools, by cuMemFreeAsync or by a graph, that their streams have not
 * reached yet. Under a limit, a request may need that memory. It must wait for those frees and for
 * nothing later, since later work could be waiting for the request. Callers hold the GPU's lock.
 */
#pragma once

#include "driver/event.h"

#define GP_DRIVER_FREE_EVENTS 64

struct gp_driver_frees {
    uint64_t count;   /* of all such frees so far, which numbers them */
    uint64_t awaited; /* a request waits for the frees up to this one, so their events stay put */
    struct gp_driver_free {
        struct gp_stream stream;
        struct gp_cuda_event event;
        uint64_t number; /* of the latest free before the event; 0 once the event has completed */
        uint64_t bytes;  /* that the event stands for, in pools other than the graphs' */
    } latest[GP_DRIVER_FREE_EVENTS];
};

/* If no event can be recorded, nobody waits for this free. That can cost a refusal, and no more. */
void gp_driver_frees_note(struct gp_driver_frees *frees, CUdevice device, CUstream stream,
                          uint64_t bytes);
/* Whether a free with a number up to `through` is still queued. */
bool gp_driver_frees_poll(struct gp_driver_frees *frees, uint64_t through);
/* The bytes of the frees that the last poll found queued. */
uint64_t gp_driver_frees_queued_bytes(const struct gp_driver_frees *frees);
/* A request is about to wait for all the frees so far. Returns the number of the last. */
uint64_t gp_driver_frees_await(struct gp_driver_frees *frees);
/* The context is gone, and its work and events with it. */
void gp_driver_frees_forget(struct gp_driver_frees *frees, CUcontext context);
