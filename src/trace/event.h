/*
 * The one event type: the pool reports it, the writer prints it, every reader produces it and every
 * analysis takes it. docs/trace.md describes its JSON form.
 */
#pragma once

#include "base/base.h"

#define GP_TRACE_FORMAT  "growpool-trace"
#define GP_TRACE_VERSION 1

#define GP_MAX_LANES 1024

enum gp_op {
    GP_OP_UNKNOWN, /* from a later release; only its number counts */

    /* What the job asked for. */
    GP_OP_ALLOC,
    GP_OP_ALLOC_FAILED,
    GP_OP_FREE,
    GP_OP_FREE_REFUSED,
    GP_OP_REUSABLE,
    GP_OP_EXPORT,
    GP_OP_TRIM,
    GP_OP_TRIM_TO,
    GP_OP_PASSED,
    GP_OP_HAND_OVER,
    GP_OP_WARMUP_END,
    GP_OP_MAX_IDLE,
    GP_OP_POOL_OPEN,
    GP_OP_POOL_CLOSE,

    /* The pool's dealings with the device. */
    GP_OP_CHUNK_ALLOC,
    GP_OP_CHUNK_REFUSED,
    GP_OP_CHUNK_FREE,
    GP_OP_AVAILABLE,
    GP_OP_RANGE_ALLOC,
    GP_OP_RANGE_FREE,
    GP_OP_ALIAS,

    GP_OP_END,
    GP_OPS,
};

enum gp_api {
    GP_API_NONE,
    GP_API_MEM_ALLOC,
    GP_API_MEM_FREE,
    GP_API_MEM_FREE_ASYNC,
    GP_API_MEM_ALLOC_ASYNC,
    GP_APIS,
};

struct gp_event {
    enum gp_op op;
    enum gp_api api;
    enum gp_status reason; /* of a failure */
    bool held;             /* a free whose block waits for a `reusable` event */
    bool stream_ordered;   /* a pool that serves cuMemAllocAsync */
    uint16_t lane, to_lane;
    int device;
    uint32_t pool;
    uint32_t thread;
    uint64_t seq;
    uint64_t time_ns; /* since the header's clock origin */
    uint64_t addr, size, stream;
    uint64_t of;       /* the home address of an alias */
    uint64_t through;  /* the last free that the GPU has passed */
    const char *scope; /* the thread's scopes as a quoted JSON string, or NULL; not read back */
};

/* Which keys an op's record has, beside seq, op and time_ns. */
enum gp_event_keys {
    GP_KEY_POOL = 1 << 0, /* dev, pool, thread */
    GP_KEY_ADDR = 1 << 1,
    GP_KEY_SIZE = 1 << 2,
    GP_KEY_CALL = 1 << 3, /* stream, api */
    GP_KEY_REASON = 1 << 4,
};

struct gp_op_form {
    const char *name;
    unsigned keys;
};

extern const struct gp_op_form gp_op_forms[GP_OPS];
extern const char *const gp_api_names[GP_APIS];
/* By enum gp_status, up to GP_NO_HOST_MEMORY. */
extern const char *const gp_reason_names[GP_NO_HOST_MEMORY + 1];

static inline bool gp_op_is_answer(enum gp_op op)
{
    return op >= GP_OP_CHUNK_ALLOC && op < GP_OP_END;
}
