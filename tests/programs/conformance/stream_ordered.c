/* cudaMallocAsync on the default pool. */
#include "harness.h"

#define SIZE (24 * MIB)

static char *allocate_on(cudaStream_t stream, size_t size)
{
    void *block = NULL;
    OK(cudaMallocAsync(&block, size, stream));
    return block;
}

static uint64_t figure(cudaMemPool_t pool, enum cudaMemPoolAttr attribute)
{
    uint64_t value = 0;
    OK(cudaMemPoolGetAttribute(pool, attribute, &value));
    return value;
}

enum ending {
    KEEP_STREAM,
    DESTROY_STREAM
};

static void race_a_slow_writer(cudaStream_t slow, enum ending ending)
{
    char *old = allocate_on(slow, SIZE);
    struct gate gate;

    stall_briefly(slow, &gate);
    OK(cudaMemsetAsync(old, 1, SIZE, slow));
    OK(cudaFreeAsync(old, slow));
    if (ending == DESTROY_STREAM)
        OK(cudaStreamDestroy(slow));

    cudaStream_t quick = new_stream(); /* perhaps with the destroyed one's handle */
    char *fresh = allocate_on(quick, SIZE);
    OK(cudaMemsetAsync(fresh, 2, SIZE, quick));
    OK(cudaDeviceSynchronize());
    CHECK(gate.passed && holds(fresh, SIZE, 2));
    OK(cudaFree(fresh));
    OK(cudaStreamDestroy(quick));
}

CASE(async_block_reaches_another_stream_only_when_it_is_safe)
{
    race_a_slow_writer(new_stream(), DESTROY_STREAM);
    race_a_slow_writer(NULL, KEEP_STREAM);
    race_a_slow_writer(cudaStreamPerThread, KEEP_STREAM);
}

CASE(async_calls_do_not_wait)
{
    cudaStream_t stream = new_stream();
    struct gate gate;

    stall_until_opened(stream, &gate);
    for (int i = 1; i <= 3; i++)
        OK(cudaFreeAsync(allocate_on(stream, i * SIZE), stream));
    open_gate(stream, &gate);
    OK(cudaStreamDestroy(stream));
}

CASE(async_pool_figures_and_trim)
{
    uint64_t zero = 0;
    cudaMemPool_t pool;
    CUmemoryPool owner;
    void *block;

    OK(cudaDeviceGetDefaultMemPool(&pool, 0));
    OK(cudaDeviceSynchronize());
    uint64_t before = figure(pool, cudaMemPoolAttrUsedMemCurrent);
    OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrUsedMemHigh, &zero));
    OK(cudaMallocFromPoolAsync(&block, SIZE, pool, NULL));
    OK(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, address(block)));
    CHECK(owner == pool);
    EQUAL(figure(pool, cudaMemPoolAttrUsedMemCurrent), before + SIZE);
    CHECK(figure(pool, cudaMemPoolAttrReservedMemCurrent) >= SIZE);
    EQUAL(cudaFreeAsync((char *)block + 512, NULL), 1);

    OK(cudaFreeAsync(block, NULL));
    OK(cudaDeviceSynchronize());
    OK(cudaMemPoolTrimTo(pool, 0));
    EQUAL(figure(pool, cudaMemPoolAttrUsedMemCurrent), before);
    EQUAL(figure(pool, cudaMemPoolAttrReservedMemCurrent), 0);
    EQUAL(figure(pool, cudaMemPoolAttrUsedMemHigh), before + SIZE);
}

CASE(async_huge_request_is_refused)
{
    void *block;
    EQUAL(cudaMallocAsync(&block, (size_t)1 << 40, NULL), 2);
    OK(cudaFreeAsync(allocate_on(NULL, 1), NULL));
}

CASE(async_calls_in_a_capture_belong_to_the_graph)
{
    cudaStream_t stream = new_stream();
    char *result = allocate(4096), *outside = allocate_on(stream, 4096);
    cudaGraphExec_t exec;
    cudaGraph_t graph;

    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    char *scratch = allocate_on(stream, 4096);
    OK(cudaMemsetAsync(scratch, 8, 4096, stream));
    OK(cudaMemcpyAsync(result, scratch, 4096, cudaMemcpyDefault, stream));
    OK(cudaFreeAsync(scratch, stream));
    EQUAL(cudaFreeAsync(outside, stream), 1);
    OK(cudaStreamEndCapture(stream, &graph));

    OK(cudaGraphInstantiateWithFlags(&exec, graph, 0));
    OK(cudaGraphLaunch(exec, stream));
    OK(cudaFreeAsync(outside, stream));
    OK(cudaStreamSynchronize(stream));
    CHECK(holds(result, 4096, 8));
    OK(cudaGraphExecDestroy(exec));
    OK(cudaGraphDestroy(graph));
    OK(cudaFree(result));
    OK(cudaStreamDestroy(stream));
}

CASE(async_block_outlives_a_reset)
{
    char *kept = allocate_on(NULL, SIZE);

    OK(cudaMemset(kept, 5, SIZE));
    OK(cudaFreeAsync(allocate_on(NULL, SIZE), NULL));
    OK(cudaDeviceSynchronize());
    OK(cudaDeviceReset());
    CHECK(holds(kept, SIZE, 5));
    OK(cudaFreeAsync(allocate_on(NULL, 2 * SIZE), NULL));
    OK(cudaFree(kept));
}
