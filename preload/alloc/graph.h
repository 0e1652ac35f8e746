/*
 * The blocks of graphs (device/graph_pool.h), and the table of executable graphs that have memory
 * nodes. A block that was never launched dies with its graph or its context. After a launch it
 * lives until it is freed. Callers hold no lock.
 */
#pragma once

#include "alloc/direct.h"
#include "driver/graph_nodes.h"

struct gp_graph_exec {
    uint64_t serial;
    struct gp_graph_nodes nodes;
};

/* Makes an allocation node in `graph`. This sets the request's route and owner. */
CUresult gp_graph_alloc(struct gp_direct_request request, CUgraph graph);
/* False if the graph is known to have no memory nodes. */
bool gp_graph_may_allocate(CUgraph graph);
/* The graph or executable graph is gone, or about to be. It may be NULL. */
void gp_graph_drop_blocks(const void *graph);
/* The blocks that would die with `from`, which may be NULL, will die with `to` instead. */
void gp_graph_move_blocks(const void *from, const void *to);
CUresult gp_graph_destroy(CUgraph graph);

/* `exec` was instantiated or updated from `graph`. If this fails, it must not be launched. */
CUresult gp_graph_exec_note(CUgraphExec exec, CUgraph graph);
CUresult gp_graph_exec_destroy(CUgraphExec exec);
/* NULL if it has no memory nodes. The record lasts until `exec` is updated or destroyed. */
const struct gp_graph_exec *gp_graph_exec_find(CUgraphExec exec);
