/* Who asked for a refused request, and who held the device's memory at that moment. */
#pragma once

#include "input/traces.h"

#include "analysis/refusals.h"

/*
 * An object of `asked_by`, `holders` and `growing`, in the form of a dump's sites; empty if the
 * input does not tell. Prints an error and returns NULL if a trace cannot be read again.
 */
json_t *cli_refusal_sites(struct gp_reader *reader, const struct gp_refusal *refusal);
