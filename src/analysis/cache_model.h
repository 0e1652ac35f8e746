/*
 * A filter that turns requests for tensors into the requests for segments that a framework's cache
 * makes under --compact. It takes every tensor to be on one stream.
 */
#pragma once

#include "analysis/own_tensors.h"
#include "pool/arena.h"

struct gp_cache_model {
    enum gp_cache framework;
    uint64_t shared_segment; /* the size of PyTorch's segments for tensors of 1 to 10 MiB */
    uint32_t tensor_pool;    /* the events of other pools pass unchanged */
    gp_request_taker *take;
    void *context;
    uint64_t next_addr;
    struct gp_modelled_cache *devices[GP_MAX_DEVICES];
};

/* `model` has its first five fields set. False if the host has no memory, or `take` said so. */
bool gp_cache_model_feed(void *model, const struct gp_event *event, uint64_t line);
void gp_cache_model_destroy(struct gp_cache_model *model);
