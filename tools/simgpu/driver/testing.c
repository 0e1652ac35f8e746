/* What tests can do to each driver call: count it, make it fail, or run a hook around it. */
#include "sim.h"

static _Thread_local const char *alias;
static struct {
    const char *symbol;
    unsigned long calls;
} counters[512];

void sim_called_as(const char *symbol)
{
    alias = alias ? alias : symbol;
}

static void count(const char *symbol)
{
    size_t slots = sizeof counters / sizeof *counters, at = (uintptr_t)symbol % slots;
    while (counters[at].symbol && counters[at].symbol != symbol)
        at = (at + 1) % slots;
    counters[at].symbol = symbol;
    counters[at].calls++;
}

unsigned long simgpu_calls(const char *symbol)
{
    unsigned long calls = 0;
    sim_lock();
    for (size_t i = 0; i < sizeof counters / sizeof *counters; i++)
        if (counters[i].symbol && strcmp(counters[i].symbol, symbol) == 0)
            calls = counters[i].calls;
    sim_unlock();
    return calls;
}

static _Thread_local struct {
    unsigned countdown;
    CUresult error;
    bool of_releases;
    const char *symbol;
} failure;

const char *simgpu_fail(unsigned nth, CUresult error, bool of_releases)
{
    const char *failed = failure.symbol;
    failure.countdown = nth;
    failure.error = error;
    failure.of_releases = of_releases;
    failure.symbol = NULL;
    return failed;
}

static bool may_fail(const char *symbol)
{
    /* These restore the thread's state, and no caller could recover if they failed. */
    static const char restoring[] =
        "cuCtxPopCurrent_v2 cuDevicePrimaryCtxRelease_v2 cuThreadExchangeStreamCaptureMode";
    static const char releasing[] = "cuDeviceGraphMemTrim cuEventDestroy_v2 cuMemAddressFree "
                                    "cuMemFree_v2 cuMemPoolTrimTo cuMemRelease cuMemUnmap";

    return !strstr(restoring, symbol) && (failure.of_releases || !strstr(releasing, symbol));
}

CUresult sim_note_call(const char *symbol)
{
    count(alias ? alias : symbol);
    alias = NULL;
    if (!failure.countdown || !may_fail(symbol) || --failure.countdown > 0)
        return CUDA_SUCCESS;
    failure.symbol = symbol;
    return failure.error;
}

static _Thread_local struct simgpu_hook hook;

void simgpu_intercept(struct simgpu_hook wanted)
{
    hook = wanted;
}

void sim_run_hook(const char *symbol, unsigned when)
{
    if (!hook.function || hook.when != when || strcmp(hook.symbol, symbol) != 0 || hook.skip-- > 0)
        return;
    struct simgpu_hook due = hook;
    hook.function = NULL;
    due.function(due.argument);
}
