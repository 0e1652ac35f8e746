/*
 * Whether PyTorch's native allocator is using a private pool, as in a graph's capture or warm-up,
 * or under a MemPool. If cudaMalloc fails then, it gives up without emptying its cache. So neither
 * --spill nor a group may refuse a request in the hope that PyTorch will ask again.
 */
#pragma once

enum gp_private_pools {
    GP_PRIVATE_POOLS_UNKNOWN, /* they are not watched, or libc10_cuda is stripped of its symbols */
    GP_PRIVATE_POOLS_IDLE,
    GP_PRIVATE_POOLS_IN_USE, /* by some thread, on some device */
};

/* With no lock held, before PyTorch initialises its allocator. Later calls do nothing. */
void gp_pytorch_pools_watch(void);
enum gp_private_pools gp_pytorch_pools(void);
