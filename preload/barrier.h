/*
 * free_mode=ordered. A free records an event over all that its context has queued, and the next
 * allocation makes the context's later work wait for that event on the device. Blocks are placed
 * exactly as if the free had waited, but the host never does.
 *
 * The event is recorded at the free, not at reuse: by then it would also cover later work, such as
 * a receive that waits for a send from the new block. Callers hold the GPU's lock.
 */
#pragma once

#include "abi.h"
#include "base/base.h"

struct gp_barrier {
    CUcontext context;
    CUevent event;
    bool usable;
    bool due; /* recorded, and not yet waited for */
};

void gp_barrier_init(struct gp_barrier *barrier, CUcontext context, bool wanted);
/* False if the free has to wait instead. No capture may be in progress. */
bool gp_barrier_raise(struct gp_barrier *barrier);
/* Before memory is handed out, and before a capture begins, during which it cannot be done. */
CUresult gp_barrier_enforce(struct gp_barrier *barrier);
