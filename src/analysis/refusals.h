/* Sorts a trace's or a dump's refusals into those that the job recovered from, and the rest. */
#pragma once

#include "analysis/tally.h"
#include "read/reader.h"

#define GP_EARLIER_REFUSALS 10

struct gp_refusal {
    struct gp_event event; /* its oom_state points below, or is NULL if unknown */
    struct gp_oom_state oom_state;
    uint64_t line;
    uint64_t run_seq;       /* of the first of those in a row */
    uint64_t attempt_seq;   /* of its last alloc_failed */
    uint64_t peak_reserved; /* before it */
    /* Refusals on its device since the last allocation; 0 once it has recovered. */
    uint64_t in_a_row;
};

/*
 * Zero-initialise it, and set `reader`; and `capacity`, if the user has given one for a log that
 * lacks it.
 */
struct gp_refusals {
    const struct gp_reader *reader;
    uint64_t capacity;
    uint64_t count;
    struct gp_refusal earliest[GP_EARLIER_REFUSALS]; /* only their events and lines */
    struct gp_refusal last[GP_MAX_DEVICES];
    uint64_t attempt_seqs[GP_MAX_DEVICES];
    struct gp_tally tallies[GP_MAX_DEVICES];
};

/* False if the host has no memory. */
bool gp_refusals_feed(struct gp_refusals *refusals, const struct gp_event *event);
enum gp_status gp_refusals_read_dump(struct gp_refusals *refusals, struct gp_reader *reader);
/* The latest that the job did not recover from, else the latest; NULL if there is none. */
const struct gp_refusal *gp_refusals_last(const struct gp_refusals *refusals);
uint64_t gp_refusals_recovered(const struct gp_refusals *refusals);
void gp_refusals_destroy(struct gp_refusals *refusals);
