/* What each thread does during an epoch. */
#include "worker.h"

#include <growpool/growpool.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define DEEPEST_CALL 24

static unsigned random_below(struct worker *worker, unsigned bound)
{
    return (unsigned)rand_r(&worker->seed) % bound;
}

static void arm_fault(struct worker *worker)
{
    if (run.make_fail && random_below(worker, 4) == 0)
        run.make_fail(1 + worker->turn++ % DEEPEST_CALL,
                      random_below(worker, 2) ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN,
                      run.leaks);
}

/* Whether the call succeeded. It may have failed only for want of memory, or by our own doing. */
static bool disarm_fault(CUresult result, const char *call)
{
    const char *failed_call = run.make_fail ? run.make_fail(0, CUDA_SUCCESS, false) : NULL;
    run.faults += failed_call != NULL;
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

/* Whether the allocation succeeded; if so, the block is in the model. */
static bool note_allocation(struct block *block, CUresult result)
{
    if (!disarm_fault(result, "an allocation")) {
        run.refused++;
        return false;
    }
    run.served++;
    model_add(block);
    return true;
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
    if (!note_allocation(block, request(block, stream))) {
        free(block);
        return NULL;
    }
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
    struct block *old = atomic_exchange(&run.slots[random_below(worker, SLOTS)], take(worker));
    if (old)
        give(worker, old);
}

/* The partner checks the block's mark and leaves its own, which is checked at the free. */
static void share(struct worker *worker)
{
    struct block *block = take(worker);
    CUipcMemHandle handle;
    if (!block)
        return;

    block->mark = 1 + random_below(worker, 254);
    MUST(mark_block(block, worker->streams[0]));
    MUST(cuStreamSynchronize(worker->streams[0]));
    if (block->kind == PLAIN) {
        arm_fault(worker);
        if (disarm_fault(cuIpcGetMemHandle(&handle, block->addr), "an export")) {
            partner_send(block, handle);
            block->mark++;
            run.shared++;
        }
    }
    give(worker, block);
}

/* As PyTorch's cache does at a miss. The segment's last check is still queued on its stream. */
static void collect(struct worker *worker, struct segment *segment)
{
    MUST(verify_block(&segment->block, segment->stream));
    cache_report_tensor(&segment->block, false);
    model_remove(&segment->block);
    do
        arm_fault(worker);
    while (!disarm_fault(cache_free(&segment->block), "a segment's free"));
    segment->stream = NULL;
}

/* Nothing here waits, so only the shim keeps a segment's memory from another stream too early. */
static void trade_a_segment(struct worker *worker)
{
    struct segment *segment = &worker->segments[random_below(worker, SEGMENTS)];
    CUstream stream = worker->streams[random_below(worker, STREAMS)];
    size_t size = (1 + random_below(worker, 8)) << 19;

    if (segment->stream)
        collect(worker, segment);
    segment->block = (struct block){
        0, size, worker->device, worker->context, PLAIN, 1 + random_below(worker, 255)};
    arm_fault(worker);
    if (!note_allocation(&segment->block, cache_allocate(&segment->block, stream)))
        return;
    segment->stream = stream;
    cache_report_tensor(&segment->block, true);
    MUST(mark_block(&segment->block, stream));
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

void create_context(CUcontext *context, int device)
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
    if (run.devices > 1)
        MUST(cuCtxEnablePeerAccess(run.contexts[1 - guest.device], 0));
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

void *work(void *argument)
{
    struct worker *worker = argument;
    size_t free_bytes;

    MUST(cuCtxSetCurrent(worker->context));
    create_streams(worker);
    /* A trade is two operations. */
    for (unsigned long done = 0; done < run.operations_each; done += 2) {
        unsigned choice = random_below(worker, 2000);
        bool is_halfway = done == run.operations_each / 4 * 2;
        if (is_halfway && worker->forks)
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
        if (choice >= 22 && choice < 52 && partner_is_running())
            share(worker);
        else if (choice >= 52 && choice < 552 && cache_is_loaded())
            trade_a_segment(worker);
        else
            (choice >= 1990 ? capture : trade)(worker);
    }
    for (int i = 0; i < SEGMENTS; i++)
        if (worker->segments[i].stream)
            collect(worker, &worker->segments[i]);
    for (int i = 0; i < STREAMS; i++)
        MUST(cuStreamDestroy(worker->streams[i]));
    return NULL;
}
