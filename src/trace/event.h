/*
 * The one event type: the pool reports it, the writer prints it, every reader produces it and every
 * analysis takes it. docs/trace.md describes its JSON form.
 */
#pragma once

#include "base/base.h"
#include "base/group_file.h"

#define GP_TRACE_FORMAT  "growpool-trace"
#define GP_DUMP_FORMAT   "growpool-dump"
#define GP_TRACE_VERSION 1 /* of both */

#define GP_MAX_LANES 1024
/* The driver's stream-ordered pools, and its pool for graphs, grow by multiples of this. */
#define GP_DRIVER_POOL_STEP (32 * GP_MIB)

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
    GP_OP_TRIM_HOST,
    GP_OP_EVICT,
    GP_OP_PASSED,
    GP_OP_HAND_OVER,
    GP_OP_WARMUP_END,
    GP_OP_MAX_IDLE,
    GP_OP_POOL_OPEN,
    GP_OP_POOL_CLOSE,

    /* What concerns a device, and no one pool. */
    GP_OP_DEVICE_OPEN,
    GP_OP_DRIVER_POOLS,
    GP_OP_GRAPH_POOL,
    GP_OP_MAKE_ROOM,
    GP_OP_REFUSAL,

    /* What a framework does inside its cache. None of it changes a pool. */
    GP_OP_SEGMENT, /* a live block turns out to be part of the cache */
    GP_OP_TENSOR_ALLOC,
    GP_OP_TENSOR_FREE,
    GP_OP_TENSOR_PEAK,
    GP_OP_RECOVERED, /* after a refusal, the cache served the tensor all the same */

    /* The driver's answers to a pool. */
    GP_OP_CHUNK_ALLOC,
    GP_OP_CHUNK_REFUSED,
    GP_OP_CHUNK_FREE,
    GP_OP_AVAILABLE,
    GP_OP_HOST_ALLOC,
    GP_OP_HOST_FREE,
    GP_OP_HOST_AVAILABLE,
    GP_OP_RANGE_ALLOC,
    GP_OP_RANGE_FREE,
    GP_OP_ALIAS,

    /* What other events refer to by number. */
    GP_OP_MODULE,
    GP_OP_STACK,

    GP_OP_END,
    GP_OPS,
};

enum gp_api {
    GP_API_NONE,
    GP_API_MEM_ALLOC,
    GP_API_MEM_FREE,
    GP_API_MEM_FREE_ASYNC,
    GP_API_MEM_ALLOC_ASYNC,
    GP_API_MEM_ALLOC_FROM_POOL,
    GP_API_MEM_ALLOC_PITCH,
    GP_API_MEM_ALLOC_MANAGED,
    GP_API_MEM_CREATE,
    GP_API_MEM_RELEASE,
    GP_API_MEM_UNMAP,
    GP_API_ARRAY_CREATE,
    GP_API_ARRAY_3D_CREATE,
    GP_API_ARRAY_DESTROY,
    GP_API_MIPMAP_CREATE,
    GP_API_MIPMAP_DESTROY,
    GP_API_GRAPH_ADD_NODE,
    GP_API_GRAPH_UPLOAD,
    GP_API_GRAPH_LAUNCH,
    GP_API_GRAPH_DESTROY,
    GP_API_TENSOR, /* no call of the driver's: a framework's own refusal */
    GP_APIS,
};

/* The ways to get device memory. Pools serve all of the first, and may serve the second. */
enum gp_route {
    GP_PLAIN,
    GP_STREAM_ORDERED,
    GP_GRAPH,
    GP_PITCHED,
    GP_VIRTUAL,
    GP_ARRAY,
    GP_MANAGED, /* last: it alone need not be on the device */
    GP_ROUTES,
};

/* Whose cache stands between the job's tensors and the calls that we see. */
enum gp_cache {
    GP_NO_CACHE,
    GP_CACHE_PYTORCH,
    GP_CACHE_PADDLE,
    GP_CACHE_JAX,
    GP_CACHE_CUPY,
    GP_CACHES,
};

/* PyTorch's expandable segments grow and shrink by this much. One tensor keeps a whole page. */
#define GP_TORCH_PAGE (20 * GP_MIB)

struct gp_group_holder {
    int32_t pid;
    uint64_t held;
    char command[GP_COMMAND_MAX];
};

/* The rest of a process's group, on one device. */
struct gp_group_state {
    char name[GP_GROUP_NAME_MAX]; /* empty if it is in none */
    uint64_t limit;               /* GP_UNLIMITED if there is none */
    uint64_t others, holders;     /* the bytes that other members hold, and how many hold any */
    struct gp_group_holder largest[4];
};

/* A device at the moment that the job was told "out of memory". */
struct gp_oom_state {
    uint64_t capacity, limit; /* GP_UNLIMITED if there is none */
    uint64_t available;       /* by the driver's count */
    uint64_t reserved, largest_hole;
    uint64_t host_pages;  /* of --spill, beside the reserved bytes */
    uint64_t host_room;   /* how much more the host could pin; 0 if that is not known */
    uint64_t driver_idle; /* of the reserved bytes, those in the driver's pools that are not live */
    uint64_t live[GP_ROUTES];
    enum gp_cache cache;
    /* If the framework reports its tensors: their bytes, and the live bytes that are its cache. */
    bool has_tensors;
    uint64_t tensors, segments;
    uint64_t for_tensor; /* the size of the tensor that PyTorch has now given up on; else 0 */
    uint64_t pinned;     /* then, of each segment that is not expandable, up to a GP_TORCH_PAGE */
    bool expandable;     /* PyTorch's segments are */
    struct gp_group_state group;
    /* `capacity` is then only reserved + available, and `live` is the tensors. In no record. */
    bool from_snapshot;
    /*
     * Set by `explain`, and in no record: whether it has replayed the tensors, and if that served
     * the request, the options to run with.
     */
    bool tensors_replayed;
    const char *serving_options;
    bool compact_replayed; /* the same two, for --compact */
    const char *compact_options;
};

static inline uint64_t gp_oom_state_live(const struct gp_oom_state *oom_state)
{
    uint64_t live = 0;
    for (int route = 0; route < GP_ROUTES; route++)
        live += oom_state->live[route];
    return live;
}

/* Whether the job is known to have got the error. A cache may instead flush, and ask again. */
static inline bool gp_oom_state_reached_job(const struct gp_oom_state *oom_state)
{
    return !oom_state->cache || oom_state->for_tensor || oom_state->from_snapshot;
}

/* Whether the group's limit left the process no more than its own did. */
static inline bool gp_oom_state_is_bound_by_group(const struct gp_oom_state *oom_state)
{
    const struct gp_group_state *group = &oom_state->group;
    return group->name[0] && group->limit != GP_UNLIMITED && oom_state->limit != GP_UNLIMITED &&
           gp_excess(group->limit, group->others) <= oom_state->limit;
}

/* A device's bytes: now, or at their peaks. */
struct gp_level {
    uint64_t requested, reserved;
};

/* A module or a stack, for the writer to put before its first use in each part of a trace. */
struct gp_definition {
    enum gp_op op;
    uint32_t id;
    uint32_t part; /* the last part that it was written to; only the writer uses it */
    char *members; /* a list of JSON members */
    char *path;    /* of a module */
    size_t need_count;
    struct gp_definition *needs[];
};

struct gp_event {
    enum gp_op op;
    enum gp_api api;
    enum gp_status reason; /* of a failure */
    enum gp_route direct;  /* the route of a block that the driver serves; 0 for a pool's */
    bool held;             /* a free whose block waits for a `reusable` event */
    bool stream_ordered;   /* a pool that serves cuMemAllocAsync */
    bool may_spill;        /* an attempt that could take host pages */
    bool carried;          /* from before the recording's first event, as part of the state then */
    uint16_t lane, to_lane;
    int device;
    uint32_t pool;
    uint32_t thread;
    uint32_t stack; /* 0 if there is none */
    uint64_t seq;
    uint64_t time_ns;            /* since the header's clock origin */
    uint64_t driver_ns, wait_ns; /* in the driver and waiting, since the thread's last event */
    uint64_t addr, size, stream;
    uint64_t of;      /* the base address that an alias maps */
    uint64_t spilled; /* the block's bytes that lie in host pages */
    uint64_t through; /* the last free that the GPU has passed */

    /* Each may be NULL. A reader's are valid until its next event. */
    const char *scope;
    const struct gp_oom_state *oom_state; /* of a refusal */
    struct gp_definition *definition;     /* of the stack, or of the event itself; not read back */
};

typedef void gp_event_watcher(struct gp_event *event);

/* Which keys an op's record has, beside seq, op and time_ns. */
enum gp_event_keys {
    GP_KEY_DEVICE = 1 << 0, /* dev, thread */
    GP_KEY_POOL = 1 << 1,   /* pool, or route if the event is direct */
    GP_KEY_ADDR = 1 << 2,
    GP_KEY_SIZE = 1 << 3,
    GP_KEY_STREAM = 1 << 4,
    GP_KEY_API = 1 << 5,
    GP_KEY_REASON = 1 << 6,
};

struct gp_op_form {
    const char *name;
    unsigned keys;
};

extern const struct gp_op_form gp_op_forms[GP_OPS];
extern const char *const gp_api_names[GP_APIS];
extern const char *const gp_route_names[GP_ROUTES];
extern const char *const gp_cache_names[GP_CACHES];
/* By enum gp_status, up to GP_POSTPONED. */
extern const char *const gp_reason_names[GP_POSTPONED + 1];

static inline bool gp_op_is_answer(enum gp_op op)
{
    return op >= GP_OP_CHUNK_ALLOC && op <= GP_OP_ALIAS;
}

static inline bool gp_op_is_in_cache(enum gp_op op)
{
    return op >= GP_OP_SEGMENT && op <= GP_OP_RECOVERED;
}

static inline bool gp_event_is_failure(const struct gp_event *event)
{
    return event->op == GP_OP_ALLOC_FAILED && event->reason != GP_POSTPONED;
}

/* Whether `event` is one of the pool that `other` is of. */
static inline bool gp_event_is_in_pool(const struct gp_event *event, const struct gp_event *other)
{
    return gp_op_forms[event->op].keys & GP_KEY_POOL && !event->direct &&
           event->pool == other->pool && event->device == other->device;
}

/* Of an allocation. */
static inline enum gp_route gp_event_route(const struct gp_event *event)
{
    bool is_async = event->api == GP_API_MEM_ALLOC_ASYNC;
    return is_async && !event->direct ? GP_STREAM_ORDERED : event->direct;
}

/* Whether the route's direct blocks lie in pools of the driver's, and are charged through those. */
static inline bool gp_route_has_driver_pool(enum gp_route route)
{
    return route == GP_STREAM_ORDERED || route == GP_GRAPH;
}

/* The route whose charge the op sets; 0 if it sets none. */
static inline enum gp_route gp_op_charged_route(enum gp_op op)
{
    return op == GP_OP_DRIVER_POOLS ? GP_STREAM_ORDERED : op == GP_OP_GRAPH_POOL ? GP_GRAPH : 0;
}

/*
 * What the event's block adds to the reserved bytes. One in a pool, ours or the driver's, adds
 * nothing: the pool's own memory is what counts.
 */
static inline uint64_t gp_event_charge(const struct gp_event *event)
{
    return event->direct && !gp_route_has_driver_pool(event->direct) ? event->size : 0;
}
