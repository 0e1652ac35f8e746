#include "analysis/cache_model.h"

#include <stdlib.h>

/* PyTorch's constants. */
#define SMALL_TENSOR   GP_MIB
#define SMALL_SEGMENT  (2 * GP_MIB)
#define SHARING_TENSOR (10 * GP_MIB) /* a smaller one shares a segment */

/* The arena lists idle chunks by purpose. PyTorch's garbage collection spares its small segments.
 */
#define COLLECTED GP_GROWTH
#define SPARED    GP_PREALLOCATION

struct gp_modelled_cache {
    struct gp_arena arena;
    struct gp_map tensors; /* their blocks, by recorded address */
};

/* How the framework serves one size. */
struct rule {
    uint64_t size, segment;
    enum gp_class size_class;
    uint64_t too_large;  /* a free block of this size or more is passed over */
    uint64_t least_rest; /* of a free block that is split */
};

static struct rule rule_for(const struct gp_cache_model *model, uint64_t requested)
{
    enum gp_cache framework = model->framework;
    uint64_t shared = model->shared_segment; /* the largest that is split, and the most rounding */
    uint64_t size = gp_round_up(gp_min(gp_max(requested, 1), GP_SIZE_MAX),
                                framework == GP_CACHE_PADDLE ? 256 : 512);
    uint64_t segment = size < SHARING_TENSOR ? shared : gp_round_up(size, SMALL_SEGMENT);

    if (framework == GP_CACHE_PADDLE)
        return (struct rule){size, size, GP_LARGE, GP_UNLIMITED, 0};
    if (size <= SMALL_TENSOR)
        return (struct rule){size, SMALL_SEGMENT, GP_SMALL, GP_UNLIMITED, 0};
    if (size < shared + GP_MIB)
        return (struct rule){size, segment, GP_LARGE, shared + GP_MIB, SMALL_TENSOR + 1};
    return (struct rule){size, segment, GP_LARGE, size + shared, GP_UNLIMITED};
}

static struct gp_block *find_free(const struct gp_arena *arena, struct rule rule)
{
    struct gp_block *block = gp_arena_best_fit(arena, rule.size_class, rule.size);
    return block && block->span.size < rule.too_large ? block : NULL;
}

static bool pass_on(const struct gp_cache_model *model, const struct gp_event *cause, enum gp_op op,
                    struct gp_span segment, uint64_t line)
{
    struct gp_event request = *cause;

    request.op = op;
    request.addr = segment.addr;
    request.size = segment.size;
    return model->take(model->context, &request, line);
}

static bool collect(const struct gp_cache_model *model, struct gp_arena *arena,
                    const struct gp_event *cause, uint64_t line)
{
    for (struct gp_chunk *chunk; (chunk = TAILQ_FIRST(&arena->idle[COLLECTED]));) {
        if (!pass_on(model, cause, GP_OP_FREE, chunk->span, line))
            return false;
        gp_arena_remove(arena, chunk);
    }
    return true;
}

static bool make_tensor(struct gp_cache_model *model, struct gp_modelled_cache *cache,
                        const struct gp_event *event, uint64_t line)
{
    struct rule rule = rule_for(model, event->size);
    struct gp_block *block = find_free(&cache->arena, rule);

    if (!gp_arena_prepare(&cache->arena) || !gp_map_reserve(&cache->tensors))
        return false;
    if (!block) {
        struct gp_span segment = {.addr = model->next_addr += GP_MIB, .size = rule.segment};
        if (!collect(model, &cache->arena, event, line) ||
            !pass_on(model, event, GP_OP_ALLOC, segment, line))
            return false;
        model->next_addr += segment.size;
        block = gp_arena_add(&cache->arena, segment.addr, segment.size, rule.size_class,
                             rule.size_class == GP_SMALL ? SPARED : COLLECTED)
                    ->first;
    }
    bool splits = block->span.size - rule.size >= rule.least_rest;
    gp_map_add(&cache->tensors, event->addr,
               gp_arena_take(&cache->arena, block, splits ? rule.size : block->span.size));
    return true;
}

/* A recorded refusal, which a replay may try again. A block that the cache has needs no room. */
static bool ask_again(const struct gp_cache_model *model, struct gp_arena *arena,
                      const struct gp_event *event, uint64_t line)
{
    struct rule rule = rule_for(model, event->size);
    struct gp_span segment = {.size = find_free(arena, rule) ? 1 : rule.segment};

    return collect(model, arena, event, line) && pass_on(model, event, event->op, segment, line);
}

bool gp_cache_model_feed(void *context, const struct gp_event *event, uint64_t line)
{
    struct gp_cache_model *model = context;
    struct gp_modelled_cache **cache = &model->devices[event->device];

    if (event->direct || !(gp_op_forms[event->op].keys & GP_KEY_POOL) ||
        event->pool != model->tensor_pool)
        return model->take(model->context, event, line);
    if (!*cache && (*cache = calloc(1, sizeof **cache)))
        gp_arena_init(&(*cache)->arena);
    if (!*cache)
        return false;
    if (event->op == GP_OP_ALLOC_FAILED)
        return ask_again(model, &(*cache)->arena, event, line);

    struct gp_block *old = event->held ? NULL : gp_map_remove(&(*cache)->tensors, event->addr);
    if (old)
        gp_arena_put(&(*cache)->arena, old);
    return event->op != GP_OP_ALLOC || make_tensor(model, *cache, event, line);
}

void gp_cache_model_destroy(struct gp_cache_model *model)
{
    for (int i = 0; i < GP_MAX_DEVICES; i++) {
        if (!model->devices[i])
            continue;
        gp_arena_destroy(&model->devices[i]->arena);
        gp_map_destroy(&model->devices[i]->tensors);
        free(model->devices[i]);
    }
}
