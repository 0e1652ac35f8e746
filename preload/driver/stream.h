/* What tells one stream from another, given that all the default streams share two handles. */
#pragma once

#include "driver/driver.h"

struct gp_stream {
    CUstream handle; /* CU_STREAM_LEGACY for stream 0; NULL stands for all the context's streams */
    CUcontext context;
    uint64_t thread; /* for CU_STREAM_PER_THREAD, a number that no other thread has; else 0 */
};

static inline bool gp_stream_equal(struct gp_stream a, struct gp_stream b)
{
    return a.handle == b.handle && a.context == b.context && a.thread == b.thread;
}

static inline bool gp_stream_is_default(CUstream handle)
{
    return !handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
}

/* Unlike a pthread_t, it does not recur when the thread has ended. */
uint64_t gp_thread_number(void);

static inline struct gp_stream gp_stream_in(CUstream handle, CUcontext context)
{
    return (struct gp_stream){handle ? handle : CU_STREAM_LEGACY, context,
                              handle == CU_STREAM_PER_THREAD ? gp_thread_number() : 0};
}

/* What `handle` means to the calling thread. On failure the stream's context is NULL. */
CUresult gp_stream_identify(CUstream handle, struct gp_stream *stream);
/*
 * A faster guess, which does not validate the handle: unless it is a default stream, it is taken to
 * belong to `context`. The caller must compare the result with a stream that it knows to exist.
 */
static inline struct gp_stream gp_stream_guess(CUstream handle, CUcontext context)
{
    if (gp_stream_is_default(handle))
        gp_driver()->cuCtxGetCurrent(&context);
    return gp_stream_in(handle, context);
}

/* The graph that the stream is being captured into; NULL if none, or if that is invalidated. */
CUresult gp_stream_graph(CUstream handle, CUgraph *graph);
/* A green context destroys its events without our knowing, so we record none on its streams. */
bool gp_stream_is_green(CUstream handle);
