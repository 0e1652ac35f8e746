/*
 * Memory shared with this user's other processes, which leaves nothing behind: a System V segment,
 * mode 0600, marked for removal as soon as it exists. Linux still lets others attach by id, and
 * destroys it when the last process detaches or dies. It needs no path and no descriptor, and
 * reaches across containers that share an IPC namespace, as CUDA's own IPC does.
 */
#pragma once

#include "base/base.h"

/* The kernel reuses ids, so a name also has a random nonce, which the memory must match. */
struct gp_shm_name {
    uint64_t nonce;
    int64_t id;
};

/* Zeroed and lazily backed; children do not inherit it. NULL, with errno, on failure. */
void *gp_shm_create(size_t bytes, struct gp_shm_name *name);
/* NULL unless `name` is live shared memory of `bytes` that this user may open. */
void *gp_shm_attach(struct gp_shm_name name, size_t bytes);
void gp_shm_let_children_inherit(void *contents, size_t bytes);
void gp_shm_detach(void *contents);
