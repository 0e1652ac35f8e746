/*
 * usage: stress SEED OPERATIONS SOLO_EPOCHS [faults|leaks] [partner] [LIBC10_CUDA]
 * Sixteen threads pass blocks between their streams, amid forks, captures, graphs and resets. For
 * the first SOLO_EPOCHS of ten they share one context. Then they spread over two contexts on each
 * of two devices, and some also create and destroy contexts while the others work.
 *
 * Each address, each block's contents and the shim's figures are checked against a model. With
 * "faults", simgpu also fails the first, second, third... driver call behind each of the job's.
 * With "leaks" that includes calls that give memory back, which the driver then keeps.
 *
 * With "partner", a second process opens some of the blocks by IPC, and allocates too. With the
 * path of c10_cuda.c's library, some blocks are segments of PyTorch's cache, with a tensor in each.
 */
#pragma once

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

struct block {
    CUdeviceptr addr;
    size_t size;
    int device;
    CUcontext context;
    enum kind {
        PLAIN,
        STREAM_ORDERED,
        PITCHED,
    } kind;
    unsigned char mark; /* what it is filled with; 0 if nothing yet */
};

_Noreturn void fail(const char *what, long value);
/* Fails the test unless the call returns 0. */
#define MUST(call) must(call, #call)
void must(int result, const char *call);

/* partner.c. Without partner_start(), there is no partner to end. */
void partner_start(void);
bool partner_is_running(void);
/* Returns once the partner has checked the block's mark, and has filled it with the next. */
void partner_send(const struct block *block, CUipcMemHandle handle);
void partner_end(void);
int partner_main(void);

/* cache.c. The shim takes these calls for those of PyTorch's caching allocator. */
void cache_load(const char *library);
bool cache_is_loaded(void);
CUresult cache_allocate(struct block *segment, CUstream stream);
CUresult cache_free(const struct block *segment);
void cache_report_tensor(const struct block *segment, bool is_new);

/* model.c. Each fails the test if the block overlaps one that has an owner. */
void model_add(struct block *block);
void model_remove(struct block *block);
uint64_t model_live(int device);

/* footprint.c. The most bytes that the shim had from malloc() and mmap(); 0 under a sanitizer. */
struct footprint {
    long heap, pages;
};
struct footprint peak_footprint(void);

/* marks.c, or on a GPU marks.cu. Both queue their work on the stream, whose context is current. */
CUresult mark_block(const struct block *block, CUstream stream);
CUresult verify_block(const struct block *block, CUstream stream);
/* Once the current context is idle: how many blocks there did not have their marks. */
unsigned corrupted_blocks(void);
