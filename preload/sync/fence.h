/*
 * free_mode=ordered, for one context. A free records an event behind all the context's queued work.
 * The next allocation makes the context's later work wait for that event, on the device. So blocks
 * are placed exactly as if the free had waited, but the host never does.
 *
 * The event is recorded at the free, not at reuse: by then it would also cover later work, such as
 * a receive that waits for a send from the new block. Callers hold the GPU's lock.
 */
#pragma once

#include "driver/event.h"

struct gp_fence {
    CUcontext context;
    struct gp_cuda_event event;
    bool is_wanted;
    bool needs_wait; /* recorded, and the context does not wait for it yet */
};

void gp_fence_init(struct gp_fence *fence, CUcontext context, bool is_wanted);
/* Whether a free may record the fence instead of waiting. */
bool gp_fence_is_usable(const struct gp_fence *fence);
/* False if the free has to wait after all. No capture may be in progress. */
bool gp_fence_record(struct gp_fence *fence);
/* Call before memory is handed out. It would invalidate a capture, so call it before one too. */
CUresult gp_fence_wait(struct gp_fence *fence);

/* From now on no fence is usable. The user is told `reason` at the next free. Needs no lock. */
void gp_fences_disable(const char *reason);
