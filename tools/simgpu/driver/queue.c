/*
 * Each stream is a queue, with a thread that lives while there is work. Every dependency, implicit
 * or by event, is a piece of work that waits for a mark on another stream.
 */
#include "sim.h"

#include <pthread.h>
#include <signal.h>

static CUstream streams; /* live, or destroyed with work left */
static CUstream retired;

static CUresult add_to_graph(CUstream stream, const struct sim_work *work)
{
    CUgraph graph = stream->capture->graph;
    if (stream->capture->invalidated)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;

    struct sim_work *longer = realloc(graph->work, (graph->count + 1) * sizeof *longer);
    if (!longer)
        abort();
    longer[graph->count++] = *work;
    graph->work = longer;
    return CUDA_SUCCESS;
}

/* The next new graph gets this handle, as it may on the real driver. */
static CUgraph deleted_graph;

CUgraph sim_graph_new(void)
{
    CUgraph graph = deleted_graph ? deleted_graph : sim_new(sizeof *graph);

    deleted_graph = NULL;
    *graph = (struct CUgraph_st){0};
    return graph;
}

void sim_graph_delete(CUgraph graph)
{
    sim_graph_memory_release(graph->memory);
    free(graph->work);
    free(deleted_graph);
    deleted_graph = graph;
}

void sim_capture_drop(CUstream stream)
{
    if (stream->capture && stream->capture->graph && !stream->capture->is_jobs_graph)
        sim_graph_delete(stream->capture->graph);
    free(stream->capture);
    stream->capture = NULL;
}

CUstream sim_streams(void)
{
    return streams;
}

CUstream sim_stream_new(CUcontext context, bool blocking)
{
    CUstream stream = sim_new(sizeof *stream);
    *stream = (struct CUstream_st){.next = streams, .context = context, .blocking = blocking};
    return streams = stream;
}

void sim_stream_retire(CUstream stream)
{
    stream->destroyed = true;
    sim_capture_drop(stream);
    if (stream->has_worker)
        return;
    CUstream *link = &streams;
    while (*link != stream)
        link = &(*link)->next;
    *link = stream->next;
    stream->next = retired;
    retired = stream;
}

CUresult sim_stream_find(CUstream handle, CUstream *stream)
{
    static _Thread_local CUstream own[SIM_MAX_DEVICES];
    CUcontext context = sim_current();

    if (handle && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD) {
        *stream = handle;
        return handle->destroyed ? CUDA_ERROR_INVALID_HANDLE : CUDA_SUCCESS;
    }
    if (!context || !context->alive)
        return context ? CUDA_ERROR_CONTEXT_IS_DESTROYED : CUDA_ERROR_INVALID_CONTEXT;
    if (handle != CU_STREAM_PER_THREAD) {
        *stream = context->legacy;
        return CUDA_SUCCESS;
    }
    CUstream *mine = &own[context->device];
    if (!*mine || (*mine)->destroyed || (*mine)->context != context)
        *mine = sim_stream_new(context, true);
    *stream = *mine;
    return CUDA_SUCCESS;
}

void sim_wait(struct sim_mark mark)
{
    while (!sim_reached(mark))
        sim_wait_for_change();
}

static void *work_through(void *argument)
{
    CUstream stream = argument;

    sim_lock();
    for (struct sim_work *work; (work = stream->first);) {
        sim_wait(work->after);
        if (work->run) {
            sim_unlock();
            work->run(work);
            sim_lock();
        }
        stream->first = work->next;
        stream->done++;
        sim_broadcast_change();
        free(work->owned);
        free(work);
    }
    stream->has_worker = false;
    if (stream->destroyed)
        sim_stream_retire(stream);
    sim_unlock();
    return NULL;
}

static void start_worker(CUstream stream)
{
    pthread_t thread;
    sigset_t all, before;

    /* The job's signals are for the job's threads. */
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    if (pthread_create(&thread, NULL, work_through, stream) != 0) {
        sim_say("cannot start a stream's thread");
        abort();
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_detach(thread);
    stream->has_worker = true;
}

static void enqueue(CUstream stream, struct sim_work work)
{
    if (!work.run && sim_reached(work.after))
        return;

    struct sim_work *queued = sim_new(sizeof *queued);
    *queued = work;
    queued->next = NULL;
    *(stream->first ? &stream->last->next : &stream->first) = queued;
    stream->last = queued;
    stream->queued++;
    if (!stream->has_worker)
        start_worker(stream);
}

/* The legacy stream and the blocking ones wait for each other. */
static bool follows(CUstream stream, CUstream other)
{
    CUcontext context = stream->context;
    if (other == stream || other->context != context)
        return false;
    if (other == context->context_wait)
        return true;
    return stream->blocking && other->blocking &&
           (stream == context->legacy || other == context->legacy);
}

CUresult sim_submit(CUstream stream, struct sim_work work)
{
    if (stream->capture)
        return add_to_graph(stream, &work);
    for (CUstream other = streams; other; other = other->next)
        if (follows(stream, other))
            enqueue(stream, (struct sim_work){.after = sim_tail(other)});
    enqueue(stream, work);
    return CUDA_SUCCESS;
}

void sim_wait_context(CUcontext context)
{
    size_t count = 0;
    for (CUstream stream = streams; stream; stream = stream->next)
        count += stream->context == context && stream->first;
    if (count == 0)
        return;

    struct sim_mark *marks = sim_new(count * sizeof *marks);
    count = 0;
    for (CUstream stream = streams; stream; stream = stream->next)
        if (stream->context == context && stream->first)
            marks[count++] = sim_tail(stream);
    while (count > 0)
        sim_wait(marks[--count]);
    free(marks);
}
