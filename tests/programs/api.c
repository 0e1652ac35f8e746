/* The C API, from a program that links it. It expects a growth step of 64 MiB. */
#include "harness.h"

#include <growpool/growpool.h>
#include <pthread.h>

_Static_assert(sizeof(struct growpool_stats) == 96, "released programs rely on this layout");

static struct growpool_stats stats(int device)
{
    struct growpool_stats read;
    OK(growpool_get_stats(device, &read, sizeof read));
    return read;
}

CASE(statistics_follow_the_blocks)
{
    EQUAL(stats(0).reserved, 0);
    char *a = allocate(1000), *b = allocate(100 * MIB);
    OK(cudaFree(b));

    struct growpool_stats now = stats(0);
    EQUAL(now.requested, 1000);
    EQUAL(now.allocated, 1024);
    EQUAL(now.reserved, 164 * MIB);
    EQUAL(now.peak_requested, 100 * MIB + 1000);
    EQUAL(now.allocations, 2);
    EQUAL(now.frees, 1);

    uint64_t released;
    OK(growpool_release_idle(0, &released));
    EQUAL(released, 100 * MIB);
    EQUAL(stats(0).peak_reserved, 164 * MIB);
    OK(growpool_reset_peaks(0));
    EQUAL(stats(0).peak_reserved, 64 * MIB);
    EQUAL(stats(0).peak_allocated, 1024);
    OK(cudaFree(a));
}

CASE(statistics_fit_an_older_or_newer_caller)
{
    uint64_t words[16];
    memset(words, 0xff, sizeof words);
    OK(growpool_get_stats(0, (struct growpool_stats *)words, sizeof *words));
    EQUAL(words[1], UINT64_MAX);
    OK(growpool_get_stats(0, (struct growpool_stats *)words, sizeof words));
    EQUAL(words[15], 0);
    EQUAL(growpool_get_stats(-1, (struct growpool_stats *)words, sizeof words), GROWPOOL_INVALID);
    EQUAL(growpool_get_stats(0, NULL, 0), GROWPOOL_INVALID);
}

CASE(block_map_is_cut_to_its_buffer)
{
    char small[8], whole[4096];
    size_t length = growpool_block_map(NULL, 0);
    EQUAL(growpool_block_map(small, sizeof small), length);
    EQUAL(strlen(small), 7);
    growpool_block_map(whole, sizeof whole);
    EQUAL(strlen(whole), length);
}

CASE(blocks_refuse_bad_shapes)
{
    struct growpool_blocks *blocks = NULL;
    OK(cudaFree(NULL));
    EQUAL(growpool_blocks_create(0, 512, &blocks), GROWPOOL_INVALID);
    EQUAL(growpool_blocks_create(-1, 512, &blocks), GROWPOOL_INVALID);
    EQUAL(growpool_blocks_create(4, 0, &blocks), GROWPOOL_INVALID);
    EQUAL(growpool_blocks_create(4, SIZE_MAX / 2, &blocks), GROWPOOL_INVALID);
    EQUAL(growpool_blocks_create(1 << 20, (size_t)1 << 30, &blocks), GROWPOOL_OUT_OF_MEMORY);
    CHECK(!blocks);
}

CASE(blocks_lie_in_one_pooled_range)
{
    struct growpool_blocks *blocks;
    int32_t ids[5];

    OK(cudaFree(NULL));
    OK(growpool_blocks_create(4, 4096, &blocks));
    EQUAL(stats(0).requested, 4 * 4096);
    EQUAL(growpool_blocks_take(blocks, 5, ids), GROWPOOL_OUT_OF_MEMORY);
    OK(growpool_blocks_take(blocks, 4, ids));

    char *base = (char *)growpool_blocks_base(blocks);
    for (int i = 0; i < 4; i++)
        OK(cudaMemset(base + ids[i] * 4096L, i, 4096));
    for (int i = 0; i < 4; i++)
        CHECK(holds(base + ids[i] * 4096L, 4096, i));
    EQUAL(growpool_blocks_give(blocks, 2, (int32_t[]){ids[0], ids[0]}), GROWPOOL_INVALID);
    EQUAL(growpool_blocks_free_count(blocks), 0);
    OK(growpool_blocks_give(blocks, 3, ids));
    EQUAL(growpool_blocks_free_count(blocks), 3);
    OK(growpool_blocks_destroy(blocks));
    EQUAL(stats(0).requested, 0);
}

static void *borrow(void *blocks)
{
    int32_t ids[3];
    for (int round = 0; round < 2000; round++)
        if (growpool_blocks_take(blocks, 3, ids) == GROWPOOL_OK)
            OK(growpool_blocks_give(blocks, 3, ids));
    return NULL;
}

CASE(blocks_are_shared_by_threads)
{
    struct growpool_blocks *blocks;
    pthread_t threads[4];

    OK(cudaFree(NULL));
    OK(growpool_blocks_create(10, 512, &blocks));
    for (int i = 0; i < 4; i++)
        OK(pthread_create(&threads[i], NULL, borrow, blocks));
    for (int i = 0; i < 4; i++)
        OK(pthread_join(threads[i], NULL));
    EQUAL(growpool_blocks_free_count(blocks), 10);
    OK(growpool_blocks_destroy(blocks));
}

CASE(blocks_outlive_a_reset_without_freeing_a_reused_address)
{
    struct growpool_blocks *blocks;

    OK(cudaFree(NULL));
    OK(growpool_blocks_create(4, 4096, &blocks));
    OK(cudaDeviceReset());
    EQUAL(stats(0).reserved, 0);
    char *unrelated = allocate(4 * KIB * 4);
    OK(growpool_blocks_destroy(blocks));
    OK(cudaFree(unrelated));
}

CASE(only_the_blocks_own_device_changes)
{
    if (device_count() < 2)
        return;
    char *block = allocate(MIB);
    OK(cudaSetDevice(1));
    OK(cudaFree(block));
    EQUAL(stats(0).requested, 0);
    EQUAL(stats(1).frees + stats(1).reserved, 0);
    OK(cudaSetDevice(0));
}
