/*
 * Where a pool gets its memory. The shim implements this with the CUDA driver; replay, with a table
 * that only hands out addresses. An implementation embeds `struct gp_device` as its first member.
 * Every answer is an outside decision, so the pool records each one in the trace.
 */
#pragma once

#include "base/base.h"

struct gp_device {
    const struct gp_device_ops *ops;
};

struct gp_run {
    uint64_t addr, size;
};

struct gp_device_ops {
    /* GP_OK, GP_DEVICE_FULL, GP_DEVICE_ERROR or GP_POSTPONED. */
    enum gp_status (*obtain)(struct gp_device *device, uint64_t size, uint64_t *addr);
    void (*release)(struct gp_device *device, uint64_t addr, uint64_t size);
    /* Bytes that nobody holds. */
    uint64_t (*available)(struct gp_device *device);

    /* For the stitched pool. Reserves addresses: the home range, or a view of `runs` of it. */
    enum gp_status (*map)(struct gp_device *device, uint64_t size, const struct gp_run *runs,
                          size_t count, uint64_t *addr);
    /* Creates a page at a home address. */
    enum gp_status (*commit)(struct gp_device *device, uint64_t addr, uint64_t size);
    /* These undo them, for a view or a page that the GPU has finished with. */
    void (*unmap)(struct gp_device *device, uint64_t addr, uint64_t size);
    void (*decommit)(struct gp_device *device, uint64_t addr, uint64_t size);
};
