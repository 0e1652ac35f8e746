#include "stress.h"

#include <dlfcn.h>
#include <growpool/growpool.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define THREADS      16
#define STREAMS      2 /* of each thread */
#define SLOTS        128
#define EPOCHS       10 /* after each, the figures are compared and a device may be reset */
#define DEEPEST_CALL 24

#define MUST(call) must(call, #call)

struct worker {
    pthread_t thread;
    unsigned seed, turn;
    int device;
    CUstream streams[STREAMS];
};

static struct worker workers[THREADS];
static struct block *_Atomic slots[SLOTS];
static CUcontext contexts[2];
static int devices;
static unsigned long operations_each;
static const char *(*make_fail)(unsigned nth, CUresult, bool of_releases); /* NULL without faults */
static bool leaks;
static atomic_ulong served, refused, faults;

void fail(const char *what, long value)
{
    fprintf(stderr, "FAILED: %s: %ld (%#lx)\n", what, value, value);
    _exit(EXIT_FAILURE);
}

static void must(int result, const char *call)
{
    if (result != 0)
        fail(call, result);
}

static unsigned draw(struct worker *worker, unsigned bound)
{
    return (unsigned)rand_r(&worker->seed) % bound;
}

static void arm(struct worker *worker)
{
    if (make_fail && draw(worker, 4) == 0)
        make_fail(1 + worker->turn++ % DEEPEST_CALL,
                  draw(worker, 2) ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN, leaks);
}

/* Whether the call succeeded. It may have failed only for want of memory, or by our own doing. */
static bool disarm(CUresult result, const char *call)
{
    const char *victim = make_fail ? make_fail(0, CUDA_SUCCESS, false) : NULL;
    faults += victim != NULL;
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_OUT_OF_MEMORY && !victim)
        fail(call, result);
    return result == CUDA_SUCCESS;
}

static CUresult request(struct block *block, CUstream stream)
{
    size_t pitch;

    if (block->kind == PLAIN)
        return cuMemAlloc(&block->addr, block->size);
    if (block->kind == STREAM_ORDERED)
        return cuMemAllocAsync(&block->addr, block->size, stream);
    block->size = (block->size + 511) / 512 * 512;
    return cuMemAllocPitch(&block->addr, &pitch, 512, block->size / 512, 4);
}

/*
 * Ready for any thread to use, or NULL. Most go unmarked, which leaves the streams behind the host.
 */
static struct block *take(struct worker *worker)
{
    CUstream stream = worker->streams[draw(worker, STREAMS)];
    struct block *block = calloc(1, sizeof *block);
    if (!block)
        fail("calloc", 0);
    block->size = 1 + draw(worker, draw(worker, 32) ? 64 << 10 : 6 << 20);
    block->device = worker->device;
    block->kind = draw(worker, 64) == 0 ? PITCHED : draw(worker, 4) == 0 ? STREAM_ORDERED : PLAIN;

    arm(worker);
    if (!disarm(request(block, stream), "an allocation")) {
        refused++;
        free(block);
        return NULL;
    }
    served++;
    model_add(block);
    if (draw(worker, 8) == 0) {
        block->mark = 1 + draw(worker, 255);
        MUST(mark_block(block, stream));
    }
    if (block->mark || block->kind == STREAM_ORDERED)
        MUST(cuStreamSynchronize(stream));
    return block;
}

/* The free comes while the last look at the block is still queued. One that fails must leave it
 * whole. */
static void give(struct worker *worker, struct block *block)
{
    CUstream stream = worker->streams[draw(worker, STREAMS)];
    bool is_near = block->device == worker->device;
    bool in_order = is_near && (block->kind == STREAM_ORDERED ||
                                (block->kind == PLAIN && draw(worker, 4) == 0));

    for (;;) {
        if (block->mark && is_near)
            MUST(verify_block(block, stream));
        model_remove(block);
        arm(worker);
        if (disarm(in_order ? cuMemFreeAsync(block->addr, stream) : cuMemFree(block->addr),
                   "a free"))
            break;
        model_add(block);
    }
    free(block);
}

static void trade(struct worker *worker)
{
    struct block *old = atomic_exchange(&slots[draw(worker, SLOTS)], take(worker));
    if (old)
        give(worker, old);
}

/* Allocations go on, on its other stream, while one of this thread's captures. */
static void capture(struct worker *worker)
{
    CUstream capturing = worker->streams[0];
    CUgraph graph;

    MUST(cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_RELAXED));
    worker->streams[0] = worker->streams[1];
    trade(worker);
    worker->streams[0] = capturing;
    MUST(cuStreamEndCapture(capturing, &graph));
    MUST(cuGraphDestroy(graph));
}

static void fork_a_child(void)
{
    CUdeviceptr addr;
    int status;
    pid_t child = fork();

    if (child == 0)
        _exit(cuMemAlloc(&addr, 512) == CUDA_SUCCESS);
    MUST(waitpid(child, &status, 0) != child || status != 0);
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    size_t free_bytes;

    MUST(cuCtxSetCurrent(contexts[worker->device]));
    for (int i = 0; i < STREAMS; i++)
        MUST(cuStreamCreate(&worker->streams[i], CU_STREAM_NON_BLOCKING));
    /* A trade is two operations. */
    for (unsigned long done = 0; done < operations_each; done += 2) {
        unsigned choice = draw(worker, 2000);
        if (done == operations_each / 4 * 2 && worker == workers)
            fork_a_child();
        if (choice == 0)
            MUST(growpool_release_idle(worker->device, NULL));
        if (choice == 1)
            MUST(cuMemGetInfo(&free_bytes, NULL));
        (choice >= 1990 ? capture : trade)(worker);
    }
    for (int i = 0; i < STREAMS; i++)
        MUST(cuStreamDestroy(worker->streams[i]));
    return NULL;
}

static struct growpool_stats stats_of(int device)
{
    struct growpool_stats stats;
    MUST(growpool_get_stats(device, &stats, sizeof stats));
    return stats;
}

static void settle(int device)
{
    MUST(cuCtxSetCurrent(contexts[device]));
    MUST(cuCtxSynchronize());
    MUST(spoiled_blocks());
    if (stats_of(device).requested != model_live(device))
        fail("the shim's live bytes differ from the model's by",
             (long)(stats_of(device).requested - model_live(device)));
}

/* Stream-ordered blocks outlive it, and are freed after it; unless `frees_all`, it takes the others
 * with it. */
static void reset(int device, bool frees_all)
{
    for (int i = 0; i < SLOTS; i++) {
        struct block *block = slots[i];
        if (!block || block->device != device || (block->kind == STREAM_ORDERED && !frees_all))
            continue;
        if (frees_all)
            MUST(cuMemFree(block->addr));
        model_remove(block);
        free(atomic_exchange(&slots[i], NULL));
    }
    MUST(cuDevicePrimaryCtxReset(device));
    MUST(cuDevicePrimaryCtxRetain(&contexts[device], device));
    settle(device);
}

static void run_epoch(int epoch)
{
    for (int i = 0; i < THREADS; i++)
        MUST(pthread_create(&workers[i].thread, NULL, work, &workers[i]));
    for (int i = 0; i < THREADS; i++)
        MUST(pthread_join(workers[i].thread, NULL));
    for (int device = 0; device < devices; device++)
        settle(device);
    if (epoch % 3 == 2)
        reset(epoch % devices, false);
}

static void expect_all_back(int device)
{
    bool (*ask_simgpu)(int, uint64_t *, uint64_t *) = dlsym(RTLD_DEFAULT, "simgpu_memory");
    uint64_t total = 0, free_bytes = 0;
    CUmemoryPool pool;

    settle(device);
    reset(device, true);
    MUST(cuDeviceGetDefaultMemPool(&pool, device));
    MUST(cuMemPoolTrimTo(pool, 0));
    MUST(growpool_release_idle(device, NULL));
    if (ask_simgpu && !leaks)
        ask_simgpu(device, &total, &free_bytes);
    if (stats_of(device).reserved != 0 || free_bytes != total)
        fail("bytes are still held", (long)(stats_of(device).reserved | (total - free_bytes)));
}

int main(int argc, char **argv)
{
    if (argc < 3)
        fail("usage: stress SEED OPERATIONS [faults|leaks]", argc);
    operations_each = strtoul(argv[2], NULL, 10) / EPOCHS / THREADS;
    make_fail = argv[3] ? dlsym(RTLD_DEFAULT, "simgpu_fail") : NULL;
    leaks = argv[3] && strcmp(argv[3], "leaks") == 0;
    MUST(cuInit(0));
    MUST(cuDeviceGetCount(&devices));
    devices = devices > 1 ? 2 : 1;
    for (int device = 0; device < devices; device++)
        MUST(cuDevicePrimaryCtxRetain(&contexts[device], device));
    for (int i = 0; i < THREADS; i++)
        workers[i] = (struct worker){.seed = strtoul(argv[1], NULL, 10) * THREADS + i,
                                     .device = i % devices};

    for (int epoch = 0; epoch < EPOCHS; epoch++)
        run_epoch(epoch);
    struct footprint peak = peak_footprint();
    printf("{\"served\":%lu,\"refused\":%lu,\"faults\":%lu,\"heap\":%ld,\"pages\":%ld}\n",
           (unsigned long)served, (unsigned long)refused, (unsigned long)faults, peak.heap,
           peak.pages);
    for (int device = 0; device < devices; device++)
        expect_all_back(device);
    return EXIT_SUCCESS;
}
