/* The library is loaded only on request, since a framework changes the pool's defaults. */
#include "c10_cuda.h"
#include "stress.h"

#include <dlfcn.h>
#include <pthread.h>

#define DEVICE_TYPE_CUDA 1

static allocate_function *allocate;
static report_function *report; /* the shim's hook */

void cache_load(const char *library)
{
    void *loaded = dlopen(library, RTLD_NOW);
    if (!loaded)
        fail(dlerror(), 0);

    count_function *count_devices = dlsym(RTLD_DEFAULT, COUNT_DEVICES);
    allocate = dlsym(loaded, "allocate");
    report = dlsym(RTLD_DEFAULT, REPORT_USAGE);
    count_devices(); /* where the shim applies --compact */
}

bool cache_is_loaded(void)
{
    return allocate != NULL;
}

CUresult cache_allocate(struct block *segment, CUstream stream)
{
    return allocate(&segment->addr, segment->size, stream);
}

CUresult cache_free(const struct block *segment)
{
    return allocate(&(CUdeviceptr){segment->addr}, 0, NULL);
}

/* The tensor is the segment's second half. PyTorch reports under its allocator's lock. */
void cache_report_tensor(const struct block *segment, bool is_new)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    int64_t size = (int64_t)segment->size / 2;

    pthread_mutex_lock(&lock);
    report(segment->addr + size, is_new ? size : -size, 0, 0,
           (struct c10_device){DEVICE_TYPE_CUDA, (int8_t)segment->device});
    pthread_mutex_unlock(&lock);
}
