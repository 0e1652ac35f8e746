/* The audit's rules for a framework's segments and tensors, on one device. */
#pragma once

#include "analysis/ranges.h"
#include "read/reader.h"

/* Zero-initialise before use. */
struct gp_tensor_audit {
    struct gp_ranges tensors;  /* one is `held` once its context has gone */
    struct gp_ranges segments; /* those that have addresses */
    struct gp_ranges pages;    /* one byte for each virtual segment, which has only a handle */
    uint64_t bytes, peak;
};

/*
 * Takes any of the device's events. Returns GP_OK, GP_NO_HOST_MEMORY, or GP_INVALID with the
 * `finding`. For a segment, `block` is the one at its address, or NULL.
 */
enum gp_status gp_tensor_audit_feed(struct gp_tensor_audit *audit, const struct gp_reader *reader,
                                    const struct gp_event *event, const struct gp_range *block,
                                    struct gp_error *finding);
/* `route` is that of a direct block, or GP_PLAIN. */
bool gp_tensor_audit_has_segment(const struct gp_tensor_audit *audit, uint64_t addr, int route);
void gp_tensor_audit_destroy(struct gp_tensor_audit *audit);
