#include "racer.h"

#include <unistd.h>

#define BLOCKED_MS  40
#define DEADLINE_MS 10000

static bool is_set(const atomic_bool *flag)
{
    return atomic_load_explicit(flag, memory_order_relaxed);
}

static void set(atomic_bool *flag)
{
    atomic_store_explicit(flag, true, memory_order_relaxed);
}

static bool is_set_within(const atomic_bool *flag, int ms)
{
    while (!is_set(flag) && ms-- > 0)
        usleep(1000);
    return is_set(flag);
}

static void await(const atomic_bool *flag, const char *complaint, const char *symbol)
{
    if (is_set_within(flag, DEADLINE_MS))
        return;
    fprintf(stderr, "FAILED: a racer %s%s\n", complaint, symbol);
    _exit(EXIT_FAILURE);
}

static void pause_racer(void *argument)
{
    struct racer *racer = argument;
    int state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    set(&racer->is_paused);
    await(&racer->is_resumed, "was never resumed at ", racer->hook.symbol);
    pthread_setcancelstate(state, NULL);
}

static void *race(void *argument)
{
    struct racer *racer = argument;

    OK(cuCtxSetCurrent(racer->context));
    simgpu_intercept(racer->hook);
    racer->result = racer->call(racer);
    set(&racer->is_done);
    return NULL;
}

static void start(struct racer *racer)
{
    if (!racer->context)
        OK(cuCtxGetCurrent(&racer->context));
    OK(pthread_create(&racer->thread, NULL, race, racer));
}

static void pause_at(struct racer *racer, unsigned when, const char *symbol)
{
    racer->hook = (struct simgpu_hook){when, symbol, racer->skip, pause_racer, racer};
    start(racer);
    await(&racer->is_paused, "never reached ", symbol);
}

void pause_before(struct racer *racer, const char *symbol)
{
    pause_at(racer, SIMGPU_BEFORE, symbol);
}

void pause_after(struct racer *racer, const char *symbol)
{
    pause_at(racer, SIMGPU_AFTER, symbol);
}

bool blocks(struct racer *racer)
{
    start(racer);
    return !is_set_within(&racer->is_done, BLOCKED_MS);
}

bool blocks_again(struct racer *racer)
{
    set(&racer->is_resumed);
    return !is_set_within(&racer->is_done, BLOCKED_MS);
}

CUresult finish(struct racer *racer)
{
    set(&racer->is_resumed);
    await(&racer->is_done, "hangs", "");
    OK(pthread_join(racer->thread, NULL));
    return racer->result;
}

CUresult run(struct racer *racer)
{
    start(racer);
    return finish(racer);
}

CUresult call_alloc(struct racer *racer)
{
    return cuMemAlloc(&racer->addr, racer->size);
}

CUresult call_alloc_async(struct racer *racer)
{
    return cuMemAllocAsync(&racer->addr, racer->size, racer->stream);
}

CUresult call_alloc_pitched(struct racer *racer)
{
    size_t pitch;
    return cuMemAllocPitch(&racer->addr, &pitch, KIB, racer->size / KIB, 4);
}

CUresult call_free(struct racer *racer)
{
    return cuMemFree(racer->addr);
}

CUresult call_export(struct racer *racer)
{
    return cuIpcGetMemHandle(&racer->handle, racer->addr);
}

CUresult call_destroy(struct racer *racer)
{
    return cuCtxDestroy(racer->context);
}

CUresult call_reset(struct racer *racer)
{
    (void)racer;
    return cuDevicePrimaryCtxReset(0);
}

CUresult call_release(struct racer *racer)
{
    (void)racer;
    return cuDevicePrimaryCtxRelease(0);
}

CUresult call_begin_capture(struct racer *racer)
{
    return cuStreamBeginCapture(racer->stream, CU_STREAM_CAPTURE_MODE_RELAXED);
}

CUcontext begin(const char *settings)
{
    static char copy[256]; /* the environment keeps pointers into it */

    snprintf(copy, sizeof copy, "%s", settings);
    for (char *setting = strtok(copy, " "); setting; setting = strtok(NULL, " "))
        OK(putenv(setting));
    OK(cuInit(0));
    return use_primary(0);
}

CUcontext use_primary(CUdevice device)
{
    CUcontext context = NULL;
    OK(cuDevicePrimaryCtxRetain(&context, device));
    OK(cuCtxSetCurrent(context));
    return context;
}

CUcontext use_new_context(CUdevice device)
{
    CUcontext context = NULL;
    OK(create_context(&context, device));
    return context;
}

CUdeviceptr alloc(size_t size)
{
    CUdeviceptr addr = 0;
    OK(cuMemAlloc(&addr, size));
    return addr;
}

CUstream create_stream(void)
{
    CUstream stream = NULL;
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

struct growpool_stats stats(CUdevice device)
{
    struct growpool_stats stats = {0};
    OK(growpool_get_stats(device, &stats, sizeof stats));
    return stats;
}

void end_capture(CUstream stream)
{
    CUgraph graph = NULL;
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphDestroy(graph));
}
