/* What every other file uses: the lock, the settings and each thread's stack of contexts. */
#include "sim.h"

#include <pthread.h>
#include <stdio.h>

#define STACK_DEPTH 32

struct sim_config sim_config;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static _Thread_local CUcontext stack[STACK_DEPTH];
static _Thread_local int depth;

void sim_lock(void)
{
    pthread_mutex_lock(&lock);
}

void sim_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

void sim_wait_for_change(void)
{
    pthread_cond_wait(&changed, &lock);
}

void sim_broadcast_change(void)
{
    pthread_cond_broadcast(&changed);
}

void sim_say(const char *message)
{
    fprintf(stderr, "simgpu: %s\n", message);
}

void *sim_new(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory) {
        sim_say("out of host memory");
        abort();
    }
    return memory;
}

CUcontext sim_current(void)
{
    return depth > 0 ? stack[depth - 1] : NULL;
}

CUresult sim_push(CUcontext context)
{
    if (!context)
        return CUDA_ERROR_INVALID_VALUE;
    if (depth == STACK_DEPTH)
        return CUDA_ERROR_OUT_OF_MEMORY;
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

void sim_pop(void)
{
    depth -= depth > 0;
}

CUresult sim_grant(uint32_t *access, const CUmemAccessDesc *grants, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!sim_is_device(grants[i].location.id))
            return CUDA_ERROR_INVALID_VALUE;
        uint32_t device = 1u << grants[i].location.id;
        *access = grants[i].flags ? *access | device : *access & ~device;
    }
    return CUDA_SUCCESS;
}
