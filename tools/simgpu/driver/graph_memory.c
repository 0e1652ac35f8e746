/*
 * The memory nodes of graphs. A node has its address from the start, in a range of its graph's own,
 * but the card is charged only at an upload or a launch, in whole steps. Graphs share that memory,
 * unless they may run at once, and keep it until a trim.
 */
#include "sim.h"

#include <sys/mman.h>

struct sim_graph_memory {
    struct sim_graph_memory *next;
    unsigned references; /* the graph, its executable graph, and each block that is allocated */
    CUgraphNode nodes;   /* oldest first */
    struct sim_range *range;
    uint64_t top;           /* of the addresses given out, from the range's start */
    struct sim_mark in_use; /* until its latest launch or free has run */
    uint64_t in_flight;     /* for needed(): what that takes beyond its allocated blocks */
};

static struct sim_graph_memory *memories;
static uint64_t reserved[SIM_MAX_DEVICES], reserved_high[SIM_MAX_DEVICES];

#define EACH_MEMORY(memory)                                                                        \
    for (struct sim_graph_memory * (memory) = memories; memory; (memory) = (memory)->next)
#define EACH_NODE(node, memory)                                                                    \
    for (CUgraphNode(node) = (memory)->nodes; node; (node) = (node)->next)

struct sim_graph_memory *sim_graph_memory_share(struct sim_graph_memory *memory)
{
    if (memory)
        memory->references++;
    return memory;
}

/* Its record stays until the next trim, since queued work may still use the addresses. */
void sim_graph_memory_release(struct sim_graph_memory *memory)
{
    if (memory)
        memory->references--;
}

CUgraphNode sim_graph_nodes(CUgraph graph)
{
    return graph->memory ? graph->memory->nodes : NULL;
}

static void discard_unused(void)
{
    for (struct sim_graph_memory **link = &memories, *memory; (memory = *link);) {
        if (memory->references > 0 || !sim_reached(memory->in_use)) {
            link = &memory->next;
            continue;
        }
        for (CUgraphNode node; (node = memory->nodes); free(node))
            memory->nodes = node->next;
        if (memory->range) {
            munmap((void *)memory->range->addr, memory->range->size);
            sim_heap_give(memory->range);
        }
        *link = memory->next;
        free(memory);
    }
}

static struct sim_graph_memory *memory_of(CUgraph graph)
{
    if (!graph->memory) {
        discard_unused();
        graph->memory = sim_new(sizeof *graph->memory);
        *graph->memory = (struct sim_graph_memory){.next = memories, .references = 1};
        memories = graph->memory;
    }
    return graph->memory;
}

static CUgraphNode append(struct sim_graph_memory *memory, struct CUgraphNode_st node)
{
    CUgraphNode *link = &memory->nodes;
    while (*link)
        link = &(*link)->next;
    *link = sim_new(sizeof node);
    **link = node;
    return *link;
}

/* As on the real driver, a graph can name more memory than the card has. */
static struct sim_range *reserve_addresses(CUdevice device)
{
    uint64_t size = sim_round_up(2 * sim_config.capacity, SIM_POOL_STEP);
    char *mapped = mmap(NULL, size + SIM_POOL_STEP, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapped == MAP_FAILED)
        return NULL;

    uint64_t start = sim_round_up((uintptr_t)mapped, SIM_POOL_STEP),
             lead = start - (uintptr_t)mapped;
    munmap(mapped, lead);
    munmap(mapped + lead + size, SIM_POOL_STEP - lead);
    struct sim_range *range = sim_heap_adopt(SIM_GRAPH, start, size);
    range->device = device;
    return range;
}

/* The first hole that the graph's frees have left, or else the top. */
static uint64_t place(const struct sim_graph_memory *memory, uint64_t size)
{
    uint64_t addr = memory->range->addr, top = addr + memory->top;

    for (CUgraphNode node = memory->nodes; node;) {
        bool is_in_the_way = node->size > 0 && !node->is_temporary && node->addr < addr + size &&
                             addr < node->addr + node->size;
        addr = is_in_the_way ? sim_round_up(node->addr + node->size, 512) : addr;
        node = is_in_the_way ? memory->nodes : node->next;
    }
    return addr + size <= top ? addr : top;
}

CUresult sim_graph_add_alloc(CUgraph graph, CUdevice device, uint64_t size, CUgraphNode *node)
{
    struct sim_graph_memory *memory = memory_of(graph);

    if (!memory->range && !(memory->range = reserve_addresses(device)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (memory->range->device != device)
        return CUDA_ERROR_NOT_SUPPORTED;
    uint64_t offset = size <= memory->range->size ? place(memory, size) - memory->range->addr : 0;
    if (size > memory->range->size - offset)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (offset + size > memory->top)
        memory->top = sim_round_up(offset + size, 512);
    *node =
        append(memory, (struct CUgraphNode_st){
                           .addr = memory->range->addr + offset, .size = size, .device = device});
    return CUDA_SUCCESS;
}

/* The allocation at `addr` that its own graph does not free, or NULL. */
static CUgraphNode find_output(uint64_t addr, struct sim_graph_memory **owner)
{
    EACH_MEMORY (memory)
        EACH_NODE (node, memory)
            if (node->addr == addr && node->size > 0 && !node->is_temporary) {
                *owner = memory;
                return node;
            }
    return NULL;
}

CUresult sim_graph_add_free(CUgraph graph, uint64_t addr, CUgraphNode *node)
{
    struct sim_graph_memory *memory = memory_of(graph), *owner;
    CUgraphNode output = find_output(addr, &owner);

    if (!output)
        return CUDA_ERROR_INVALID_VALUE;
    output->is_temporary = owner == memory;
    *node = append(memory, (struct CUgraphNode_st){.addr = addr});
    return CUDA_SUCCESS;
}

CUresult sim_graph_free(uint64_t addr, CUstream stream)
{
    struct sim_graph_memory *owner;
    CUgraphNode output = find_output(addr, &owner);

    if (!output || !output->is_allocated)
        return CUDA_ERROR_INVALID_VALUE;
    output->is_allocated = false;
    if (stream && !sim_reached(sim_tail(stream)))
        owner->in_use = sim_tail(stream);
    sim_graph_memory_release(owner);
    return CUDA_SUCCESS;
}

static uint64_t footprint(const struct sim_graph_memory *memory)
{
    return sim_round_up(memory->top, SIM_POOL_STEP);
}

/* The steps that its allocated blocks touch. */
static uint64_t pinned(const struct sim_graph_memory *memory)
{
    uint64_t bytes = 0;

    for (uint64_t offset = 0; offset < memory->top; offset += SIM_POOL_STEP) {
        uint64_t step = memory->range->addr + offset;
        bool is_touched = false;
        EACH_NODE (node, memory)
            is_touched |= node->is_allocated && node->addr < step + SIM_POOL_STEP &&
                          step < node->addr + node->size;
        bytes += is_touched ? SIM_POOL_STEP : 0;
    }
    return bytes;
}

/* What the device's graphs need at once, if `launched` is queued on `stream`. Both may be NULL. */
static uint64_t needed(CUdevice device, const struct sim_graph_memory *launched, CUstream stream)
{
    uint64_t bytes = launched ? footprint(launched) : 0;

    EACH_MEMORY (memory) {
        memory->in_flight = 0;
        if (memory == launched || !memory->range || memory->range->device != device)
            continue;
        uint64_t held = pinned(memory), shared = 0;
        if (memory->in_use.stream != stream && !sim_reached(memory->in_use))
            memory->in_flight = footprint(memory) - held;
        /* The launches on one stream need only as much as the largest of them. */
        for (const struct sim_graph_memory *other = memories; other != memory; other = other->next)
            if (other->in_use.stream == memory->in_use.stream && other->in_flight > shared)
                shared = other->in_flight;
        bytes += held + (memory->in_flight > shared ? memory->in_flight - shared : 0);
    }
    return bytes;
}

void sim_graph_memory_trim(CUdevice device)
{
    uint64_t keep = reserved[device] ? needed(device, NULL, NULL) : 0;

    discard_unused();
    if (keep < reserved[device]) {
        sim_card_give(device, reserved[device] - keep);
        reserved[device] = keep;
    }
}

bool sim_graph_memory_map(const struct sim_graph_memory *memory, CUstream stream)
{
    if (!memory || !memory->range)
        return true;
    CUdevice device = memory->range->device;
    uint64_t bytes = needed(device, memory, stream);
    if (bytes <= reserved[device])
        return true;
    if (!sim_card_take(device, bytes - reserved[device]))
        return false;
    reserved[device] = bytes;
    reserved_high[device] = bytes > reserved_high[device] ? bytes : reserved_high[device];
    return true;
}

void sim_graph_memory_launched(struct sim_graph_memory *memory, CUstream stream)
{
    if (!memory)
        return;
    memory->in_use = sim_tail(stream);
    EACH_NODE (node, memory) {
        struct sim_graph_memory *owner;
        if (node->size == 0 && find_output(node->addr, &owner) && owner != memory) {
            sim_graph_free(node->addr, stream);
        } else if (node->size > 0 && !node->is_temporary && !node->is_allocated) {
            node->is_allocated = true;
            sim_graph_memory_share(memory);
        }
    }
}

uint64_t sim_graph_memory_reserved(CUdevice device, bool at_peak)
{
    return (at_peak ? reserved_high : reserved)[device];
}
