/*
 * A CUDA event of the shim's own, created when it is first recorded. A zeroed one is ready to use.
 * The event dies with its context, so its owner must then call gp_cuda_event_forget().
 */
#pragma once

#include "driver/stream.h"

struct gp_cuda_event {
    CUevent handle;
    CUcontext context;
};

/* Records it behind the work now queued on the stream, which must not be capturing. */
CUresult gp_cuda_event_record(struct gp_cuda_event *event, struct gp_stream stream);
/* These two are safe while a graph is being captured. */
CUresult gp_cuda_event_query(const struct gp_cuda_event *event);
CUresult gp_cuda_event_synchronize(const struct gp_cuda_event *event);

static inline void gp_cuda_event_forget(struct gp_cuda_event *event, CUcontext destroyed)
{
    if (event->context == destroyed)
        *event = (struct gp_cuda_event){0};
}
