/*
 * Nearly all of a long trace is allocations and frees, spelled exactly as trace/format.c does. With
 * the keys' order known, they are read several times as fast as JSON in general.
 */
#pragma once

#include "read/record.h"
#include "trace/event.h"

/*
 * Reads the next line if it is such a record, and a valid one; `event` must be zeroed. If not, it
 * consumes nothing and returns false, and the general reader gives the event or the error.
 */
bool gp_read_fast_path(struct gp_input *input, struct gp_token *json, struct gp_event *event);
