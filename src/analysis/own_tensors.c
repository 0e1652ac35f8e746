#include "analysis/own_tensors.h"

#include <stdlib.h>

struct gp_filtered_block {
    TAILQ_ENTRY(gp_filtered_block) link;
    struct gp_event alloc; /* as it is passed on */
    uint64_t line;
    enum {
        UNDECIDED,
        PASSED_ON,
        SEGMENT,
    } state;
    bool saw_refusal; /* of a page, by its thread, while it was undecided */
};

enum gp_cache gp_own_tensors_framework(const struct gp_reader *reader)
{
    const char *cache = gp_json_text(reader->header, "cache");
    bool is_paddle = *cache ? strcmp(cache, gp_cache_names[GP_CACHE_PADDLE]) == 0
                            : json_is_true(json_object_get(reader->header, "paddle"));
    return is_paddle ? GP_CACHE_PADDLE : GP_CACHE_PYTORCH;
}

void gp_own_tensors_init(struct gp_own_tensors *filter, enum gp_cache framework,
                         gp_request_taker *take, void *context)
{
    *filter = (struct gp_own_tensors){framework, take, .context = context};
    TAILQ_INIT(&filter->undecided);
}

void gp_own_tensors_destroy(struct gp_own_tensors *filter)
{
    gp_map_destroy_all(&filter->live);
}

static uint64_t key_of(const struct gp_event *event)
{
    bool is_tensor = event->op == GP_OP_TENSOR_ALLOC || event->op == GP_OP_TENSOR_FREE;
    return event->addr ^ gp_hash((is_tensor ? GP_ROUTES : event->direct) << 8 | event->device);
}

/* An event that was held back must not make time run backwards. */
static bool pass_on(struct gp_own_tensors *filter, struct gp_event request, uint64_t line)
{
    request.time_ns = filter->now_ns = gp_max(filter->now_ns, request.time_ns);
    return filter->take(filter->context, &request, line);
}

static bool pass_on_free(struct gp_own_tensors *filter, const struct gp_filtered_block *block,
                         const struct gp_event *when, uint64_t line)
{
    struct gp_event request = block->alloc;

    request.op = GP_OP_FREE;
    request.api = request.api == GP_API_MEM_ALLOC_ASYNC ? GP_API_MEM_FREE_ASYNC : GP_API_MEM_FREE;
    request.seq = when->seq;
    request.time_ns = when->time_ns;
    request.thread = when->thread;
    return pass_on(filter, request, line);
}

static bool decide(struct gp_own_tensors *filter, struct gp_filtered_block *block)
{
    TAILQ_REMOVE(&filter->undecided, block, link);
    block->state = PASSED_ON;
    return pass_on(filter, block->alloc, block->line);
}

/* Passes on the undecided blocks that `event` shows to be no segments; with NULL, all. */
static bool decide_before(struct gp_own_tensors *filter, const struct gp_event *event)
{
    bool is_ok = true;

    for (struct gp_filtered_block *block = TAILQ_FIRST(&filter->undecided), *next; block && is_ok;
         block = next) {
        next = TAILQ_NEXT(block, link);
        if (!event || (block->alloc.device == event->device &&
                       (block->alloc.thread == event->thread || gp_op_is_in_cache(event->op) ||
                        event->op == GP_OP_POOL_CLOSE)))
            is_ok = decide(filter, block);
    }
    return is_ok;
}

bool gp_own_tensors_flush(struct gp_own_tensors *filter)
{
    return decide_before(filter, NULL);
}

static void forget(struct gp_own_tensors *filter, const struct gp_event *event)
{
    struct gp_filtered_block *block = gp_map_remove(&filter->live, key_of(event));

    if (block && block->state == UNDECIDED)
        TAILQ_REMOVE(&filter->undecided, block, link);
    free(block);
}

/* Replaces any block that went with its context, and left its address to this one. */
static struct gp_filtered_block *remember(struct gp_own_tensors *filter,
                                          const struct gp_event *event, struct gp_event request,
                                          uint64_t line)
{
    forget(filter, event);
    struct gp_filtered_block *block =
        gp_map_get_or_create(&filter->live, key_of(event), sizeof *block);
    if (!block)
        return NULL;

    request.scope = NULL; /* the reader's lasts only until its next event */
    *block = (struct gp_filtered_block){.alloc = request, .line = line};
    TAILQ_INSERT_TAIL(&filter->undecided, block, link);
    return block;
}

static struct gp_event tensor_request(const struct gp_own_tensors *filter,
                                      const struct gp_event *event, enum gp_op op)
{
    struct gp_event request = *event;
    bool is_plain = filter->framework == GP_CACHE_PADDLE;

    request.op = op;
    request.api = is_plain ? GP_API_MEM_ALLOC : GP_API_MEM_ALLOC_ASYNC;
    request.stream_ordered = !is_plain;
    request.pool = is_plain && filter->devices[event->device].has_plain_pool
                       ? filter->devices[event->device].plain_pool
                       : GP_TENSOR_POOL;
    return request;
}

static bool take_tensor(struct gp_own_tensors *filter, const struct gp_event *event, uint64_t line)
{
    struct gp_filtered_block *tensor = gp_map_get(&filter->live, key_of(event));

    if (!decide_before(filter, event) || (tensor && !pass_on_free(filter, tensor, event, line)))
        return false;
    if (event->op == GP_OP_TENSOR_FREE) {
        forget(filter, event);
        return true;
    }
    tensor = remember(filter, event, tensor_request(filter, event, GP_OP_ALLOC), line);
    return tensor && decide(filter, tensor);
}

static bool take_segment(struct gp_own_tensors *filter, const struct gp_event *event, uint64_t line)
{
    struct gp_filtered_block *block = gp_map_get(&filter->live, key_of(event));
    if (!block)
        return true;

    bool was_passed_on = block->state == PASSED_ON;
    if (block->state == UNDECIDED)
        TAILQ_REMOVE(&filter->undecided, block, link);
    block->state = SEGMENT;
    filter->devices[event->device].caches_in_driver_pools |= event->direct == GP_STREAM_ORDERED;
    return !was_passed_on || pass_on_free(filter, block, event, line);
}

/* A free, or something else that happens to a block. */
static bool take_on_block(struct gp_own_tensors *filter, const struct gp_event *event,
                          uint64_t line)
{
    struct gp_filtered_block *block = gp_map_get(&filter->live, key_of(event));
    bool is_undecided = block && block->state == UNDECIDED, is_ok = true;

    /* An expandable segment that cannot grow by enough gives its new pages back, unmarked. */
    if (!block || (block->state != SEGMENT && !(is_undecided && block->saw_refusal)))
        is_ok = (!is_undecided || decide(filter, block)) && decide_before(filter, event) &&
                pass_on(filter, *event, line);
    if (event->op != GP_OP_EXPORT && !event->held)
        forget(filter, event);
    return is_ok;
}

static bool take_failure(struct gp_own_tensors *filter, const struct gp_event *event, uint64_t line)
{
    struct gp_filtered_block *block;

    if (event->api == GP_API_MEM_CREATE) {
        TAILQ_FOREACH (block, &filter->undecided, link)
            block->saw_refusal |=
                block->alloc.direct == GP_VIRTUAL && block->alloc.thread == event->thread;
    } else if (!decide_before(filter, event)) {
        return false;
    }
    if (event->oom_state && event->oom_state->for_tensor) {
        struct gp_event attempt = tensor_request(filter, event, GP_OP_ALLOC_FAILED);
        attempt.size = event->oom_state->for_tensor;
        attempt.oom_state = NULL;
        if (!pass_on(filter, attempt, line))
            return false;
    }
    return pass_on(filter, *event, line);
}

bool gp_own_tensors_feed(struct gp_own_tensors *filter, const struct gp_event *event, uint64_t line)
{
    switch (event->op) {
    case GP_OP_ALLOC:
        return remember(filter, event, *event, line);
    case GP_OP_SEGMENT:
        return take_segment(filter, event, line);
    case GP_OP_TENSOR_ALLOC:
    case GP_OP_TENSOR_FREE:
        return take_tensor(filter, event, line);
    case GP_OP_FREE:
    case GP_OP_REUSABLE:
    case GP_OP_EXPORT:
        return take_on_block(filter, event, line);
    case GP_OP_ALLOC_FAILED:
    case GP_OP_REFUSAL:
        return take_failure(filter, event, line);
    case GP_OP_POOL_OPEN:
        if (!event->stream_ordered) {
            filter->devices[event->device].plain_pool = event->pool;
            filter->devices[event->device].has_plain_pool = true;
        }
        return pass_on(filter, *event, line);
    case GP_OP_DRIVER_POOLS:
        return filter->devices[event->device].caches_in_driver_pools ||
               pass_on(filter, *event, line);
    case GP_OP_DEVICE_OPEN:
    case GP_OP_GRAPH_POOL:
    case GP_OP_PASSED:
    case GP_OP_HAND_OVER:
    case GP_OP_WARMUP_END:
        return pass_on(filter, *event, line);
    case GP_OP_TRIM:
    case GP_OP_TRIM_TO:
    case GP_OP_POOL_CLOSE:
        return decide_before(filter, event) && pass_on(filter, *event, line);
    default: /* what the shim and the driver did about the cache's requests */
        return true;
    }
}
