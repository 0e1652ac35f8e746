/* What simgpu's driver exports beyond CUDA's calls, for tests and for its NVML. */
#pragma once

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

#define SIMGPU_MAX_PROCESSES 256

struct simgpu_process {
    unsigned pid;
    unsigned long long bytes;
};

/* An `index` is a card's in the machine, as in NVML, whatever CUDA_VISIBLE_DEVICES says. */

/* This does not initialise CUDA. False if there is no such card. */
bool simgpu_memory(int index, uint64_t *total, uint64_t *free_bytes);
/* The most memory that this process has held on the card. */
uint64_t simgpu_peak(int index);
/* Lists the processes that hold memory on the card, and returns their number. */
unsigned simgpu_processes(int index, struct simgpu_process list[static SIMGPU_MAX_PROCESSES]);

/* How often the job, or the shim, has called this symbol. */
unsigned long simgpu_calls(const char *symbol);

/*
 * This thread's `nth` call from now fails, and does nothing; 0 is none. Calls that give something
 * back count only with `of_releases`. Returns the call that last failed by this means, or NULL.
 */
const char *simgpu_fail(unsigned nth, CUresult error, bool of_releases);

/* A hook runs once, with no lock of simgpu's held. One that blocks forces an interleaving. */
struct simgpu_hook {
    enum {
        SIMGPU_BEFORE,
        SIMGPU_AFTER
    } when;
    const char *symbol; /* the call's main form, such as cuMemAlloc_v2 */
    unsigned skip;      /* this many calls of it first */
    void (*function)(void *argument);
    void *argument;
};

/* Sets the calling thread's hook. */
void simgpu_intercept(struct simgpu_hook hook);
