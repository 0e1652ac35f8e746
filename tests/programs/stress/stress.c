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
#define CONTEXTS     4  /* the primary ones first */
#define DEEPEST_CALL 24

#define MUST(call) must(call, #call)

struct worker {
    pthread_t thread;
    unsigned seed, turn;
    int device;
    CUcontext context;
    bool makes_a_context; /* in this epoch */
    CUstream streams[STREAMS];
};

static struct worker workers[THREADS];
static struct block *_Atomic slots[SLOTS];
static CUcontext contexts[CONTEXTS];
static int devices, solo_epochs;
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

static unsigned random_below(struct worker *worker, unsigned bound)
{
    return (unsigned)rand_r(&worker->seed) % bound;
}

static void arm_fault(struct worker *worker)
{
    if (make_fail && random_below(worker, 4) == 0)
        make_fail(1 + worker->turn++ % DEEPEST_CALL,
                  random_below(worker, 2) ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN, leaks);
}

/* Whether the call succeeded. It may have failed only for want of memory, or by our own doing. */
static bool disarm_fault(CUresult result, const char *call)
{
    const char *failed_call = make_fail ? make_fail(0, CUDA_SUCCESS, false) : NULL;
    faults += failed_call != NULL;
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_OUT_OF_MEMORY && !failed_call)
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
 * A block that any thread may use, or NULL. Most are unmarked, so the host runs ahead of the GPU.
 */
static struct block *take(struct worker *worker)
{
    CUstream stream = worker->streams[random_below(worker, STREAMS)];
    struct block *block = calloc(1, sizeof *block);
    if (!block)
        fail("calloc", 0);
    block->size = 1 + random_below(worker, random_below(worker, 32) ? 64 << 10 : 6 << 20);
    block->device = worker->device;
    block->context = worker->context;
    block->kind = random_below(worker, 64) == 0  ? PITCHED
                  : random_below(worker, 4) == 0 ? STREAM_ORDERED
                                                 : PLAIN;

    arm_fault(worker);
    if (!disarm_fault(request(block, stream), "an allocation")) {
        refused++;
        free(block);
        return NULL;
    }
    served++;
    model_add(block);
    if (random_below(worker, 8) == 0) {
        block->mark = 1 + random_below(worker, 255);
        MUST(mark_block(block, stream));
    }
    if (block->mark || block->kind == STREAM_ORDERED)
        MUST(cuStreamSynchronize(stream));
    return block;
}

/* The block's last check is still queued at the free. A free that fails must leave it whole. */
static void give(struct worker *worker, struct block *block)
{
    CUstream stream = worker->streams[random_below(worker, STREAMS)];
    bool same_context = block->context == worker->context;
    bool in_order = same_context && (block->kind == STREAM_ORDERED ||
                                     (block->kind == PLAIN && random_below(worker, 4) == 0));

    for (;;) {
        if (block->mark && same_context)
            MUST(verify_block(block, stream));
        model_remove(block);
        arm_fault(worker);
        if (disarm_fault(in_order ? cuMemFreeAsync(block->addr, stream) : cuMemFree(block->addr),
                         "a free"))
            break;
        model_add(block);
    }
    free(block);
}

static void trade(struct worker *worker)
{
    struct block *old = atomic_exchange(&slots[random_below(worker, SLOTS)], take(worker));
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

/* The graph has a temporary block and an output, unless either was refused. */
static CUgraph capture_blocks(struct worker *worker, struct block *output)
{
    CUstream stream = worker->streams[0];
    CUdeviceptr temporary;
    CUgraph graph;

    MUST(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    arm_fault(worker);
    if (disarm_fault(cuMemAllocAsync(&temporary, 1 + random_below(worker, 6 << 20), stream),
                     "a node"))
        MUST(cuMemFreeAsync(temporary, stream));
    arm_fault(worker);
    if (!disarm_fault(cuMemAllocAsync(&output->addr, output->size, stream), "a node"))
        output->addr = 0;
    MUST(cuStreamEndCapture(stream, &graph));
    return graph;
}

/* Its output outlives it, and is then used and freed as any other block is. */
static void launch_a_graph(struct worker *worker)
{
    CUstream stream = worker->streams[random_below(worker, STREAMS)];
    struct block *output = malloc(sizeof *output);
    CUgraphExec exec;
    if (!output)
        fail("malloc", 0);
    *output = (struct block){
        0, 1 + random_below(worker, 64 << 10), worker->device, worker->context, STREAM_ORDERED, 1};

    CUgraph graph = capture_blocks(worker, output);
    arm_fault(worker);
    bool has_run = disarm_fault(cuGraphInstantiateWithFlags(&exec, graph, 0), "an instantiation");
    MUST(cuGraphDestroy(graph));
    if (has_run) {
        arm_fault(worker);
        has_run = disarm_fault(cuGraphLaunch(exec, stream), "a launch");
        MUST(cuGraphExecDestroy(exec));
    }
    if (!has_run || !output->addr) {
        free(output);
        return;
    }
    model_add(output);
    MUST(mark_block(output, stream));
    MUST(cuStreamSynchronize(stream));
    give(worker, output);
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

static void create_context(CUcontext *context, int device)
{
#if CUDA_VERSION >= 13000
    MUST(cuCtxCreate(context, NULL, 0, device));
#else
    MUST(cuCtxCreate(context, 0, device));
#endif
}

static void create_streams(struct worker *worker)
{
    for (int i = 0; i < STREAMS; i++)
        MUST(cuStreamCreate(&worker->streams[i], CU_STREAM_NON_BLOCKING));
}

/* It is destroyed with live blocks, queued frees and, if there is another device, peer access. */
static void use_a_brief_context(struct worker *worker)
{
    struct worker guest = {.seed = random_below(worker, 1 << 30), .device = worker->device};
    struct block *blocks[8];

    create_context(&guest.context, guest.device);
    create_streams(&guest);
    if (devices > 1)
        MUST(cuCtxEnablePeerAccess(contexts[1 - guest.device], 0));
    for (int i = 0; i < 8; i++)
        blocks[i] = take(&guest);
    for (int i = 0; i < 8; i++) {
        if (blocks[i] && (i % 2 || blocks[i]->kind == STREAM_ORDERED)) {
            give(&guest, blocks[i]);
        } else if (blocks[i]) {
            model_remove(blocks[i]);
            free(blocks[i]);
        }
    }
    MUST(cuCtxDestroy(guest.context));
}

static void retain_and_release(int device)
{
    CUcontext primary;
    MUST(cuDevicePrimaryCtxRetain(&primary, device));
    MUST(cuDevicePrimaryCtxRelease(device));
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    size_t free_bytes;

    MUST(cuCtxSetCurrent(worker->context));
    create_streams(worker);
    /* A trade is two operations. */
    for (unsigned long done = 0; done < operations_each; done += 2) {
        unsigned choice = random_below(worker, 2000);
        bool is_halfway = done == operations_each / 4 * 2;
        if (is_halfway && worker == workers)
            fork_a_child();
        if (is_halfway && worker->makes_a_context)
            use_a_brief_context(worker);
        if (choice == 0)
            MUST(growpool_release_idle(worker->device, NULL));
        if (choice == 1)
            MUST(cuMemGetInfo(&free_bytes, NULL));
        if (choice >= 2 && choice < 12)
            retain_and_release(worker->device);
        if (choice >= 12 && choice < 22)
            launch_a_graph(worker);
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

static void check_device(int device)
{
    for (int i = device; i < 2 * devices; i += devices) {
        MUST(cuCtxSetCurrent(contexts[i]));
        MUST(cuCtxSynchronize());
        MUST(corrupted_blocks());
    }
    if (stats_of(device).requested != model_live(device))
        fail("the shim's live bytes differ from the model's by",
             (long)(stats_of(device).requested - model_live(device)));
}

/* Stream-ordered blocks outlive the context. The others die with it, unless `frees_all`. */
static void renew_context(int number, bool frees_all)
{
    int device = number % devices;

    for (int i = 0; i < SLOTS; i++) {
        struct block *block = slots[i];
        if (!block || block->context != contexts[number] ||
            (block->kind == STREAM_ORDERED && !frees_all))
            continue;
        if (frees_all)
            MUST(cuMemFree(block->addr));
        model_remove(block);
        free(atomic_exchange(&slots[i], NULL));
    }
    CUcontext old = contexts[number];
    if (number < devices) {
        MUST(cuDevicePrimaryCtxReset(device));
        MUST(cuDevicePrimaryCtxRetain(&contexts[number], device));
    } else {
        MUST(cuCtxDestroy(old));
        create_context(&contexts[number], device);
    }
    for (int i = 0; i < SLOTS; i++)
        if (slots[i] && slots[i]->context == old)
            slots[i]->context = contexts[number];
    check_device(device);
}

static void run_epoch(int epoch)
{
    int used = epoch < solo_epochs ? 1 : 2 * devices;

    for (int i = 0; i < THREADS; i++) {
        workers[i].context = contexts[i % used];
        workers[i].device = i % used % devices;
        workers[i].makes_a_context = used > 1 && i % 8 == epoch % 8;
        MUST(pthread_create(&workers[i].thread, NULL, work, &workers[i]));
    }
    for (int i = 0; i < THREADS; i++)
        MUST(pthread_join(workers[i].thread, NULL));
    for (int device = 0; device < devices; device++)
        check_device(device);
    if (epoch % 2 == 0)
        renew_context(epoch / 2 % used, false);
}

static void expect_all_back(int device)
{
    bool (*ask_simgpu)(int, uint64_t *, uint64_t *) = dlsym(RTLD_DEFAULT, "simgpu_memory");
    uint64_t total = 0, free_bytes = 0;
    CUmemoryPool pool;

    check_device(device);
    renew_context(device, true);
    renew_context(device + devices, true);
    MUST(cuDeviceGetDefaultMemPool(&pool, device));
    MUST(cuMemPoolTrimTo(pool, 0));
    MUST(cuDeviceGraphMemTrim(device));
    MUST(growpool_release_idle(device, NULL));
    if (ask_simgpu && !leaks)
        ask_simgpu(device, &total, &free_bytes);
    if (stats_of(device).reserved != 0 || free_bytes != total)
        fail("bytes are still held", (long)(stats_of(device).reserved | (total - free_bytes)));
}

int main(int argc, char **argv)
{
    if (argc < 4)
        fail("usage: stress SEED OPERATIONS SOLO_EPOCHS [faults|leaks]", argc);
    operations_each = strtoul(argv[2], NULL, 10) / EPOCHS / THREADS;
    solo_epochs = (int)strtol(argv[3], NULL, 10);
    make_fail = argv[4] ? dlsym(RTLD_DEFAULT, "simgpu_fail") : NULL;
    leaks = argv[4] && strcmp(argv[4], "leaks") == 0;
    MUST(cuInit(0));
    MUST(cuDeviceGetCount(&devices));
    devices = devices > 1 ? 2 : 1;
    for (int device = 0; device < devices; device++) {
        MUST(cuDevicePrimaryCtxRetain(&contexts[device], device));
        create_context(&contexts[device + devices], device);
    }
    for (int i = 0; i < THREADS; i++)
        workers[i].seed = strtoul(argv[1], NULL, 10) * THREADS + i;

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
