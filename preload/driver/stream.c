#include "driver/stream.h"

/* Unlike a pthread_t, it does not recur when the thread has ended. */
static uint64_t thread_number(void)
{
    static atomic_uint_fast64_t threads;
    static _Thread_local uint64_t number;
    return number ? number : (number = ++threads);
}

static struct gp_stream without_context(CUstream handle)
{
    return (struct gp_stream){
        .handle = handle ? handle : CU_STREAM_LEGACY,
        .thread = handle == CU_STREAM_PER_THREAD ? thread_number() : 0,
    };
}

CUresult gp_stream_identify(CUstream handle, struct gp_stream *stream)
{
    *stream = without_context(handle);
    return gp_driver()->cuStreamGetCtx(stream->handle, &stream->context);
}

struct gp_stream gp_stream_guess(CUstream handle, CUcontext context)
{
    struct gp_stream stream = without_context(handle);

    if (gp_stream_is_default(handle))
        gp_driver()->cuCtxGetCurrent(&stream.context);
    else
        stream.context = context;
    return stream;
}

bool gp_stream_is_green(CUstream handle)
{
    CUgreenCtx green = NULL;
    gp_driver()->cuStreamGetGreenCtx(handle, &green);
    return green;
}
