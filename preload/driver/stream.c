#include "driver/stream.h"

uint64_t gp_thread_number(void)
{
    static atomic_uint_fast64_t threads;
    static _Thread_local uint64_t number;
    return number ? number : (number = ++threads);
}

CUresult gp_stream_identify(CUstream handle, struct gp_stream *stream)
{
    *stream = gp_stream_in(handle, NULL);
    return gp_driver()->cuStreamGetCtx(stream->handle, &stream->context);
}

bool gp_stream_is_green(CUstream handle)
{
    CUgreenCtx green = NULL;
    gp_driver()->cuStreamGetGreenCtx(handle, &green);
    return green;
}
