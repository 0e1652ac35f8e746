/* The ledger's figures that are added up over its pools. Callers hold the ledger's lock. */
#pragma once

#include "pool/ledger.h"

/* Bytes in chunks and pages that would be given back if a request needed them. */
uint64_t gp_ledger_idle(struct gp_ledger *ledger);
/* Live bytes, pooled and direct, as they were asked for. */
void gp_ledger_by_route(const struct gp_ledger *ledger, uint64_t live[static GP_ROUTES]);
/*
 * Records that the job is being refused. `request` has its size, call, route, reason and time.
 * `known` has what the ledger cannot tell: `available`, `cache`, `for_tensor`, `expandable`, and
 * `limit`, which is the ledger's, or GP_UNLIMITED if the framework's own cap was in the way.
 * `is_repeat`: the latest refusal was for the same tensor, so this one is not counted again.
 */
void gp_ledger_refuse(struct gp_ledger *ledger, struct gp_event request,
                      const struct gp_oom_state *known, bool is_repeat);
