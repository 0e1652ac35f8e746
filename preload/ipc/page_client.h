/*
 * The importer's side of page_socket.h. Call with no lock held, and cancellation off.
 *
 * A ticket whose block is freed, or whose exporter is gone, gives CUDA_ERROR_INVALID_VALUE. An
 * exporter that does not answer in time gives CUDA_ERROR_MAP_FAILED.
 */
#pragma once

#include "ipc/page_socket.h"

CUresult gp_page_client_describe(const struct gp_page_ticket *ticket,
                                 struct gp_page_layout *layout);
/*
 * Maps the block's pages side by side from `range`, which is reserved: all of them, or none. The
 * mappings are then all that holds the pages in this process.
 */
CUresult gp_page_client_map(const struct gp_page_ticket *ticket,
                            const struct gp_page_layout *layout, CUdeviceptr range);
