/*
 * free_mode=ordered. A free records an event over all that its context has queued, and the next
 * allocation makes the context's later work wait for that event on the device. Blocks are placed
 * exactly as if the free had waited, but the host never does.
 *
 * The event is recorded at the free, not at reuse: by then it would also cover later work, such as
 * a receive that waits for a send from the new block. Callers hold the GPU's lock.
 */
#pragma once

#include "base/base.h"
#include "driver/abi.h"

struct gp_barrier {
    CUcontext context;
    CUevent event;
    bool usable;
    bool due; /* recorded, and not yet waited for */
};

void gp_barrier_init(struct gp_barrier *barrier, CUcontext context, bool wanted);
bool gp_barrier_applies(const struct gp_barrier *barrier);
/* False if the free has to wait instead. No capture may be in progress. */
bool gp_barrier_raise(struct gp_barrier *barrier);
/* Before memory is handed out, and before a capture begins, during which it cannot be done. */
CUresult gp_barrier_enforce(struct gp_barrier *barrier);

/*
 * A barrier orders only its own context's work. So before another context or process can reach
 * memory, the host waits for every barrier raised so far. Call these with no lock held.
 */
void gp_barriers_drain(void);
/* Drains them, and makes every later free wait. */
void gp_barriers_give_up(const char *reason);
