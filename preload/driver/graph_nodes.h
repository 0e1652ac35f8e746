/* The memory nodes of a graph and of its children, as the driver describes them. */
#pragma once

#include "driver/driver.h"

struct gp_graph_node {
    uint64_t addr, size;
    CUdevice device; /* -1 for a free node, and for memory that is on no device */
    enum gp_graph_node_kind {
        GP_NODE_TEMPORARY, /* an allocation that the graph also frees */
        GP_NODE_OUTPUT,    /* an allocation that outlives a launch */
        GP_NODE_FREE,      /* of another graph's output */
    } kind;
    CUgraph graph; /* the graph or child that it is in */
    size_t position;
};

/* Sorted by device, and then by address. */
struct gp_graph_nodes {
    struct gp_graph_node *items; /* from malloc() */
    size_t count;
};

/* On failure there are no items to free. */
CUresult gp_graph_nodes_read(CUgraph graph, struct gp_graph_nodes *nodes);
