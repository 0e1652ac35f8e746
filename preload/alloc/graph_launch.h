/* Launching and uploading a graph, which is when the driver takes memory for its nodes. */
#pragma once

#include "driver/driver.h"
#include "trace/event.h"

/* `api` says which of the two `forward` is. `stream` is what the job's handle, `given`, means. */
CUresult gp_graph_launch(enum gp_api api, __typeof__(cuGraphLaunch) *forward, CUgraphExec exec,
                         CUstream given, CUstream stream);
