/*
 * The thread that answers a group's asks for idle memory, one for each device that the process
 * uses. It gives back what the pools keep, and a framework's cache if the process has been quiet.
 */
#pragma once

#include "device/gpu.h"

void gp_give_back_start_thread(struct gp_gpu *gpu);

/* With no lock held, once the GPU is open. Starts the thread, if one is needed and none runs. */
static inline void gp_give_back_start(struct gp_gpu *gpu)
{
    if (GP_UNLIKELY(gpu->member))
        gp_give_back_start_thread(gpu);
}
