/* Start-up, and what every entry point checks first. */
#include "sim.h"

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#define EXIT_BAD_SETTING 2

static bool initialized, forked;

static CUresult check(unsigned needs)
{
    if (!initialized || forked)
        return CUDA_ERROR_NOT_INITIALIZED;
    if (needs & SIM_CONTEXT && !sim_current())
        return CUDA_ERROR_INVALID_CONTEXT;
    if (needs & SIM_CONTEXT && !sim_current()->alive)
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    return needs & SIM_UNSAFE ? sim_capture_check() : CUDA_SUCCESS;
}

struct sim_call sim_enter(const char *symbol, unsigned needs)
{
    sim_run_hook(symbol, SIMGPU_BEFORE);
    sim_lock();
    CUresult result = sim_note_call(symbol);
    return (struct sim_call){symbol, result == CUDA_SUCCESS ? check(needs) : result};
}

void sim_leave(const struct sim_call *call)
{
    sim_unlock();
    sim_run_hook(call->symbol, SIMGPU_AFTER);
}

static long setting(const char *name, long fallback, long least, long most)
{
    const char *text = getenv(name);
    if (!text)
        return fallback;
    char *end;
    long value = strtol(text, &end, 10);
    if (end != text && !*end && value >= least && value <= most)
        return value;
    fprintf(stderr, "simgpu: %s: bad value \"%s\"; expected a whole number from %ld to %ld\n", name,
            text, least, most);
    _exit(EXIT_BAD_SETTING);
}

int sim_driver_version(void)
{
    return (int)setting("SIMGPU_DRIVER_VERSION", 13000, 11040, 99990);
}

/* As with the real driver, a child forked after cuInit cannot use CUDA. */
static void after_fork_in_child(void)
{
    forked = true;
    sim_pages_abandon();
    sim_unlock();
}

/* With the lock held. */
static bool configure(void)
{
    static bool configured;

    if (configured)
        return true;
    sim_config.cards = (int)setting("SIMGPU_DEVICES", 1, 1, SIM_MAX_DEVICES);
    sim_config.capacity = setting("SIMGPU_MEMORY_MB", 80L << 10, 1, 1L << 20) * SIM_MIB;
    sim_config.context = setting("SIMGPU_CONTEXT_MB", 0, 0, 1L << 20) * SIM_MIB;
    sim_config.has_descriptors = setting("SIMGPU_DESCRIPTORS", 1, 0, 1);
    sim_config.host_capacity = setting("SIMGPU_HOST_MB", 16L << 10, 0, 1L << 20) * SIM_MIB;
    sim_config.has_numa = setting("SIMGPU_NUMA", 1, 0, 1);
    return configured = sim_card_open(getenv("SIMGPU_CARD"));
}

bool simgpu_memory(int index, uint64_t *total, uint64_t *free_bytes)
{
    sim_lock();
    bool exists = configure() && index >= 0 && index < sim_config.cards;
    if (exists) {
        *total = sim_config.capacity;
        *free_bytes = sim_card_free_by_index(index);
    }
    sim_unlock();
    return exists;
}

CUresult cuInit(unsigned flags)
{
    static CUresult chosen; /* a failure is final, as the real driver's is */

    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    sim_lock();
    if (!initialized && chosen == CUDA_SUCCESS && configure()) {
        chosen = sim_choose_devices();
        initialized = chosen == CUDA_SUCCESS && sim_heap_open();
        if (initialized)
            pthread_atfork(sim_lock, sim_unlock, after_fork_in_child);
    }
    CUresult result = chosen == CUDA_SUCCESS ? check(SIM_DRIVER) : chosen;
    sim_unlock();
    return result;
}
