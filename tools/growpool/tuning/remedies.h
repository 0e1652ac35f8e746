/* Finds the flags under which a refused request would have been served. */
#pragma once

#include "input/traces.h"

#include "analysis/refusals.h"

/*
 * A list of objects of flags, the mildest first. A snapshot's work only with --own-tensors.
 * `reader` has been read to its end. Prints an error and returns NULL if it cannot be read again.
 */
json_t *cli_remedies(struct gp_reader *reader, const struct gp_flags *chosen,
                     const struct gp_refusal *refusal);
void cli_print_remedies(const json_t *found, const struct gp_refusal *refusal);
