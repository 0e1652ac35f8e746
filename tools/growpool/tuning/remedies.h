/* Finds the flags under which a refused request would have been served. */
#pragma once

#include "tuning/candidates.h"
#include "tuning/parsed_trace.h"

#include "analysis/refusals.h"

struct cli_refused_job {
    struct gp_reader *reader;        /* which has been read to its end */
    const struct gp_flags *chosen;   /* the options' flags */
    struct cli_parsed_trace *parsed; /* NULL until the first replay. The caller deletes it */
};

/*
 * A list of objects of flags, the mildest first. A snapshot's work only with --own-tensors.
 * Prints an error and returns NULL if the input cannot be read again.
 */
json_t *cli_remedies(struct cli_refused_job *job, const struct gp_refusal *refusal);
/*
 * For a recording of tensors: whether the mode would have served the request. An object
 * with `served`, and if so the mildest `flags`, and the `options` that give them; or JSON's null if
 * that cannot be tried. Fails like cli_remedies().
 */
json_t *cli_mode_remedy(enum cli_mode mode, struct cli_refused_job *job,
                        const struct gp_refusal *refusal);
void cli_print_mode_remedy(const json_t *remedy);
void cli_print_remedies(const json_t *found, const struct gp_refusal *refusal);
