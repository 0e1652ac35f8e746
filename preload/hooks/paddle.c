/*
 * Paddle constructs a RecordMemEvent for each tensor and each chunk, whether or not its profiler is
 * on. As with PyTorch, a new signature would be a new symbol.
 */
#include "hooks/tensor.h"
#include "process/framework.h"
#include "process/interposed.h"

#define RECORD_EVENT                                                                               \
    "_ZN6paddle8platform14RecordMemEventC1EPKvRKN3phi5PlaceEmNS4_18TracerMemEventTypeE"

/* The start of a phi::Place. */
struct place {
    int8_t device, type;
};

enum {
    PLACE_GPU = 2,
    PLACE_CUSTOM = 9, /* a plug-in's device, which counts if its memory comes from CUDA */
};

enum event_type {
    TENSOR_MADE,
    TENSOR_FREED,
    CHUNK_MADE,
};

typedef void record_function(void *self, const void *addr, const struct place *place, size_t size,
                             enum event_type type);

record_function gp_paddle_record_event __asm__(RECORD_EVENT);

static void note(struct gp_tensor tensor, enum event_type type)
{
    if (type == TENSOR_MADE)
        gp_tensor_made(tensor);
    else if (type == TENSOR_FREED)
        gp_tensor_freed(tensor);
    /* A pre-allocated chunk is made for no tensor. With the pool off, each tensor is a chunk. */
    else if (type == CHUNK_MADE && gp_frameworks_cache() == GP_CACHE_PADDLE)
        gp_tensor_mark_segments(tensor.device, tensor.addr, tensor.size);
}

void gp_paddle_record_event(void *self, const void *addr, const struct place *place, size_t size,
                            enum event_type type)
{
    static struct gp_interposed hook = {.symbol = RECORD_EVENT};
    record_function *forward = gp_interposed_find(&hook, __builtin_return_address(0));

    if (place->type == PLACE_GPU || place->type == PLACE_CUSTOM)
        note((struct gp_tensor){place->device, (uintptr_t)addr, .size = size}, type);
    if (forward)
        forward(self, addr, place, size, type);
}
