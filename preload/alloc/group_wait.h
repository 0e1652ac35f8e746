/*
 * The step of reclaim.h for a member of a group: it asks the other members for their idle memory
 * (give_back.h), and waits for them to free some, for at most group_wait_ms.
 */
#pragma once

#include "device/gpu.h"

/* With the GPU's lock held. Whether `need` more bytes would fit if the others held nothing. */
bool gp_group_could_make_room(struct gp_gpu *gpu, uint64_t need, enum gp_status status);
/*
 * With the same lock. `need` is what the request would add to the memory that is held, and
 * `has_waited` whether it has taken this step before. With `is_spilling`, it waits only for
 * answers, or a spike would wait in full again and again. False if waiting cannot help.
 */
bool gp_group_wait_plan(struct gp_gpu *gpu, uint64_t need, enum gp_status status, bool has_waited,
                        bool is_spilling);
/* With no lock held, on the same thread. Returns when another attempt is worth making. */
void gp_group_wait(struct gp_gpu *gpu);
/*
 * With the GPU's lock held, for a request that has waited in vain and is still being retried. A
 * member that was busy at the earlier asks may have idle memory by now.
 */
void gp_group_ask_again(struct gp_gpu *gpu);
