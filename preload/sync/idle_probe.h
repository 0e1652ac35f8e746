/*
 * Asks whether a context has finished its work, without waiting. cuMemFree waits for the context,
 * whose work may in turn be waiting for a launch. So the shim frees a chunk of its own accord only
 * after this has said yes. Callers hold the GPU's lock. A zeroed probe is ready to use.
 */
#pragma once

#include "device/gpu.h"

struct gp_idle_probe {
    struct gp_cuda_event event;
    bool is_queued; /* the event has been recorded, and not yet seen complete */
    uint64_t started_ns;
};

/* Whether the work that was queued at the last gp_idle_probe_start() is still running. */
bool gp_idle_probe_is_waiting(struct gp_idle_probe *probe);
/*
 * Records an event behind the context's work. False if that cannot be done: during a graph capture,
 * on a driver older than CUDA 12.5, or while the last one is still waiting.
 */
bool gp_idle_probe_start(struct gp_idle_probe *probe, struct gp_gpu *gpu, CUcontext context);
/* An older probe does not show that the context is idle: the job may have queued more since. */
bool gp_idle_probe_is_recent(const struct gp_idle_probe *probe);
