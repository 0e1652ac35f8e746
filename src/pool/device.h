/*
 * Where a pool gets its memory: the CUDA driver in the shim, a fake device in replay. An
 * implementation embeds `struct gp_device` as its first member. The pool records every result in
 * the trace, since replay cannot derive them.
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
    /* GP_OK, GP_DEVICE_FULL, GP_DEVICE_ERROR, GP_POSTPONED, or a group's GP_OVER_LIMIT. */
    enum gp_status (*obtain)(struct gp_device *device, uint64_t size, uint64_t *addr);
    void (*release)(struct gp_device *device, uint64_t addr, uint64_t size);
    /* Free bytes on the device, as cuMemGetInfo gives them, within what a group's limit leaves. */
    uint64_t (*available)(struct gp_device *device);

    /* For the stitched pool. Reserves the base range, or maps `runs` of it as a view. */
    enum gp_status (*map)(struct gp_device *device, uint64_t size, const struct gp_run *runs,
                          size_t count, uint64_t *addr);
    /* Creates a physical page, and maps it at `addr` in the base range. */
    enum gp_status (*commit)(struct gp_device *device, uint64_t addr, uint64_t size);
    /* These undo map and commit. The GPU must have finished with the view or page. */
    void (*unmap)(struct gp_device *device, uint64_t addr, uint64_t size);
    void (*decommit)(struct gp_device *device, uint64_t addr, uint64_t size);

    /* For --spill. The bytes that the host can spare; the user is told if `wanted` is more. */
    uint64_t (*host_available)(struct gp_device *device, uint64_t wanted);
    /* As commit and decommit, for a page of the host's. The result is GP_OK or GP_DEVICE_FULL. */
    enum gp_status (*commit_host)(struct gp_device *device, uint64_t addr, uint64_t size);
    void (*decommit_host)(struct gp_device *device, uint64_t addr, uint64_t size);
};
