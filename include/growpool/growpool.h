/*
 * growpool's C API. Link with -lgrowpool, or look these names up in a job that has the shim
 * preloaded. Every function is thread-safe. One that fails has changed nothing.
 */
#ifndef GROWPOOL_GROWPOOL_H
#define GROWPOOL_GROWPOOL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum growpool_status {
    GROWPOOL_OK = 0,
    GROWPOOL_INVALID = 1,       /* a bad argument */
    GROWPOOL_OUT_OF_MEMORY = 2, /* on the device, under the limit, on the host, or of blocks */
    GROWPOOL_CUDA_ERROR = 3,    /* the driver failed otherwise; most often, no context is current */
};

const char *growpool_version(void);
const char *growpool_status_text(enum growpool_status status);

/* Sizes are in bytes. Later releases only append fields. */
struct growpool_stats {
    uint64_t requested, peak_requested; /* live blocks, as asked for */
    uint64_t allocated, peak_allocated; /* live blocks, rounded to the alignment */
    uint64_t reserved, peak_reserved;   /* held from the driver */
    uint64_t limit;                     /* 0 if there is none */
    uint64_t allocations, frees, failures;
    uint64_t chunks_obtained, chunks_released;
};

/* `size` is sizeof *stats. A device that has seen no allocation reads as zeros. */
enum growpool_status growpool_get_stats(int device, struct growpool_stats *stats, size_t size);
/* Lowers the peaks of growpool_stats to the present values. The peak of tensors stays. */
enum growpool_status growpool_reset_peaks(int device);
/* Gives idle chunks, except the reserve, back to the driver. `released` may be NULL. */
enum growpool_status growpool_release_idle(int device, uint64_t *released);

/*
 * Writes every device's chunks and blocks as JSON. Like snprintf, it writes at most `size` bytes,
 * terminated, and returns the length of the whole text; or 0 if the host is out of memory.
 */
size_t growpool_block_map(char *buffer, size_t size);

/* Ends the warm-up of use_auto_growth_v2, on every device, present and future. */
void growpool_end_warmup(void);

/* Labels this thread's trace events "outer/inner" until the matching pop. The name is copied. */
enum growpool_status growpool_push_scope(const char *name);
enum growpool_status growpool_pop_scope(void);

/* Equal blocks over one pooled range, as a paged KV cache uses. Block i is at base + i * size. */
struct growpool_blocks;

/* Allocates in the calling thread's current CUDA context. `count` is from 1 to INT32_MAX. */
enum growpool_status growpool_blocks_create(int64_t count, size_t block_size,
                                            struct growpool_blocks **blocks);
/* Frees the range as cudaFree does. If its context is gone, only the ids are freed. */
enum growpool_status growpool_blocks_destroy(struct growpool_blocks *blocks);
/* Takes `count` distinct ids, or none. */
enum growpool_status growpool_blocks_take(struct growpool_blocks *blocks, size_t count,
                                          int32_t *ids);
/*
 * Gives back all the ids, or none if one is out of range, free already or repeated. It does not
 * wait for the GPU: order the next owner's work after the last one's.
 */
enum growpool_status growpool_blocks_give(struct growpool_blocks *blocks, size_t count,
                                          const int32_t *ids);
size_t growpool_blocks_free_count(struct growpool_blocks *blocks);
/* The device address of block 0. */
uint64_t growpool_blocks_base(const struct growpool_blocks *blocks);

#ifdef __cplusplus
}
#endif

#endif
