/*
 * Forced interleavings, on simgpu. A racer is a thread that makes one CUDA call. It can be paused
 * at a driver call that the shim makes on its behalf, while the test does something else.
 *
 * Pausing and resuming do not synchronise the two threads. So where only a lock orders their work,
 * ThreadSanitizer reports its absence on every run.
 */
#pragma once

#include "harness.h"

#include <growpool/growpool.h>
#include <pthread.h>
#include <simgpu.h>

struct racer {
    CUresult (*call)(struct racer *racer);
    CUcontext context; /* that is current for it; by default the starting thread's */
    /* The call's arguments and outputs. */
    CUdeviceptr addr;
    size_t size;
    CUstream stream;
    CUipcMemHandle handle;

    unsigned skip; /* pause only after this many calls of the symbol */
    struct simgpu_hook hook;
    pthread_t thread;
    atomic_bool is_paused, is_resumed, is_done;
    CUresult result;
};

/* These start the racer, and return when it has reached that point. */
void pause_before(struct racer *racer, const char *symbol);
void pause_after(struct racer *racer, const char *symbol);
/* Starts the racer, and says whether its call is still going after a moment. */
bool blocks(struct racer *racer);
#define expect_blocked(racer) CHECK(blocks(racer))
/* Resumes a paused racer, and says the same. */
bool blocks_again(struct racer *racer);
/* Resumes the racer, and returns its call's result. The test ends if that takes ten seconds. */
CUresult finish(struct racer *racer);
/* Makes the call on a thread of its own, and with the same deadline. */
CUresult run(struct racer *racer);

/* Calls for a racer to make. */
CUresult call_alloc(struct racer *racer);
CUresult call_alloc_async(struct racer *racer);
CUresult call_alloc_pitched(struct racer *racer);
CUresult call_free(struct racer *racer);
CUresult call_export(struct racer *racer);
CUresult call_destroy(struct racer *racer);
CUresult call_reset(struct racer *racer);
CUresult call_release(struct racer *racer);
CUresult call_begin_capture(struct racer *racer);

/* Sets the variables, written as "FLAGS_a=1 SIMGPU_B=2", and makes device 0's context current. */
CUcontext begin(const char *settings);
/* These make the context current. */
CUcontext use_primary(CUdevice device);
CUcontext use_new_context(CUdevice device);

CUdeviceptr alloc(size_t size);
CUstream create_stream(void);
struct growpool_stats stats(CUdevice device);
/* Ends a capture that must have survived. */
void end_capture(CUstream stream);
