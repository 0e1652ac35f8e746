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

/* What `handle` means to the calling thread. On failure the stream's context is NULL. */
CUresult gp_stream_identify(CUstream handle, struct gp_stream *stream);
/*
 * A faster guess, which does not validate the handle: unless it is a default stream, it is taken to
 * belong to `context`. The caller must compare the result with a stream that it knows to exist.
 */
struct gp_stream gp_stream_guess(CUstream handle, CUcontext context);
/* A green context destroys its events without our knowing, so we record none on its streams. */
bool gp_stream_is_green(CUstream handle);
