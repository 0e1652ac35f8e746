/* Events. Recording one saves a mark at the tail of a stream, or of all of a context's. */
#include "sim.h"

#include <time.h>

struct CUevent_st {
    struct CUevent_st *next;
    CUcontext context;
    unsigned long long context_id;
    bool timed, destroyed;
    struct sim_mark *marks;
    size_t count;
    struct timespec time;
};

static CUevent events;

/* An event dies with its context. The real driver may crash on a dead one, so we say so. */
static bool is_event(CUevent event)
{
    if (!event)
        return false;
    if (!event->destroyed && event->context->alive && event->context->id == event->context_id)
        return true;
    sim_say("an event was used after it, or its context, was destroyed");
    return false;
}

static void add_mark(CUevent event, struct sim_mark mark)
{
    struct sim_mark *marks = realloc(event->marks, (event->count + 1) * sizeof *marks);
    if (!marks)
        abort();
    marks[event->count++] = mark;
    event->marks = marks;
}

/* NULL if the event has happened. */
static const struct sim_mark *unreached(CUevent event)
{
    for (size_t i = 0; i < event->count; i++)
        if (!sim_reached(event->marks[i]))
            return &event->marks[i];
    return NULL;
}

static CUresult follow(CUstream stream, CUevent event)
{
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < event->count && result == CUDA_SUCCESS; i++)
        result = sim_submit(stream, (struct sim_work){.after = event->marks[i]});
    return result;
}

CUresult cuEventCreate(CUevent *out, unsigned flags)
{
    SIM_ENTER(SIM_CONTEXT);
    if (!out)
        return CUDA_ERROR_INVALID_VALUE;
    CUevent event = sim_new(sizeof *event);
    event->next = events;
    event->context = sim_current();
    event->context_id = sim_current()->id;
    event->timed = !(flags & CU_EVENT_DISABLE_TIMING);
    *out = events = event;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event)
{
    SIM_ENTER(SIM_DRIVER);
    if (!is_event(event))
        return CUDA_ERROR_INVALID_HANDLE;
    event->destroyed = true;
    return CUDA_SUCCESS;
}

static void stamp(const struct sim_work *work)
{
    sim_lock();
    clock_gettime(CLOCK_MONOTONIC, work->to);
    sim_unlock();
}

CUresult cuEventRecord(CUevent event, CUstream handle)
{
    SIM_ENTER(SIM_DRIVER);
    CUstream stream;
    CUresult result = sim_stream_find(handle, &stream);
    if (result != CUDA_SUCCESS)
        return result;
    if (!is_event(event) || event->context != stream->context)
        return CUDA_ERROR_INVALID_HANDLE;
    if (stream->capture) {
        sim_say("a capture cannot hold events, so it stays on one stream");
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    sim_submit(stream, (struct sim_work){.run = event->timed ? stamp : NULL, .to = &event->time});
    event->count = 0;
    add_mark(event, sim_tail(stream));
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
    SIM_ENTER(SIM_UNSAFE);
    if (!is_event(event))
        return CUDA_ERROR_INVALID_HANDLE;
    return unreached(event) ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event)
{
    SIM_ENTER(SIM_UNSAFE);
    if (!is_event(event))
        return CUDA_ERROR_INVALID_HANDLE;
    for (const struct sim_mark *mark; (mark = unreached(event));)
        sim_wait(*mark);
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *ms, CUevent start, CUevent end)
{
    SIM_ENTER(SIM_DRIVER);
    if (!is_event(start) || !is_event(end) || !start->timed || !end->timed || !start->count ||
        !end->count)
        return CUDA_ERROR_INVALID_HANDLE;
    if (unreached(start) || unreached(end))
        return CUDA_ERROR_NOT_READY;
    *ms = (float)(end->time.tv_sec - start->time.tv_sec) * 1e3f +
          (float)(end->time.tv_nsec - start->time.tv_nsec) / 1e6f;
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned flags)
{
    SIM_ENTER(SIM_DRIVER);
    CUstream stream;
    (void)flags;
    CUresult result =
        is_event(event) ? sim_stream_find(handle, &stream) : CUDA_ERROR_INVALID_HANDLE;
    return result == CUDA_SUCCESS ? follow(stream, event) : result;
}

static CUresult check_context_event(CUcontext context, CUevent event)
{
    if (sim_driver_version() < 12050)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (!context || !context->alive)
        return CUDA_ERROR_INVALID_CONTEXT;
    return is_event(event) ? sim_capture_break(context, NULL) : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuCtxRecordEvent(CUcontext context, CUevent event)
{
    SIM_ENTER(SIM_DRIVER);
    CUresult result = check_context_event(context, event);
    if (result != CUDA_SUCCESS)
        return result;
    event->count = 0;
    for (CUstream stream = sim_streams(); stream; stream = stream->next)
        if (stream->context == context && stream->first)
            add_mark(event, sim_tail(stream));
    return CUDA_SUCCESS;
}

CUresult cuCtxWaitEvent(CUcontext context, CUevent event)
{
    SIM_ENTER(SIM_DRIVER);
    CUresult result = check_context_event(context, event);
    return result == CUDA_SUCCESS ? follow(context->context_wait, event) : result;
}
