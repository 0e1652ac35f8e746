/*
 * A filter that turns a trace with tensor events into the requests that --own-tensors would see.
 * The cache's segments go, each tensor becomes a block, and other libraries' blocks stay. PyTorch's
 * tensors go to a stream-ordered pool, in which each free is taken to be done at once. Paddle's go
 * to the ordinary pool. Memory use is proportional to the live blocks and tensors.
 *
 * A block is marked as a segment only after its `alloc`. So each `alloc` is held back until the
 * next tensor, or the next thing that its thread does.
 */
#pragma once

#include "base/map.h"
#include "read/reader.h"

#include <sys/queue.h>

/* The pool of the tensors that are stream-ordered. No recorded pool has this id. */
#define GP_TENSOR_POOL UINT32_MAX

/* `line` is that of the event that the request was made from. False stops the filter. */
typedef bool gp_request_taker(void *context, const struct gp_event *request, uint64_t line);

struct gp_own_tensors {
    enum gp_cache framework;
    gp_request_taker *take;
    void *context;
    struct gp_map live; /* the recorded blocks and tensors */
    TAILQ_HEAD(, gp_filtered_block) undecided;
    uint64_t now_ns;
    struct {
        uint32_t plain_pool;
        bool has_plain_pool, caches_in_driver_pools;
    } devices[GP_MAX_DEVICES];
};

/* Whose tensors a trace has, if it has any. */
enum gp_cache gp_own_tensors_framework(const struct gp_reader *reader);

/* The filter must not be moved afterwards. */
void gp_own_tensors_init(struct gp_own_tensors *filter, enum gp_cache framework,
                         gp_request_taker *take, void *context);
/* Both return false if the host has no memory, or `take` did. */
bool gp_own_tensors_feed(struct gp_own_tensors *filter, const struct gp_event *event,
                         uint64_t line);
/* Passes on what is held back. Call it after the last event. */
bool gp_own_tensors_flush(struct gp_own_tensors *filter);
void gp_own_tensors_destroy(struct gp_own_tensors *filter);
