/* Turns operands into readers: lists folders, and splits a merged trace into its processes. */
#pragma once

#include "input/siblings.h"

struct cli_source {
    struct gp_reader reader;
    struct gp_error error;
    char *name;
    size_t source_count; /* about how many sources there are in all */
    struct cli_left_out left_out;
};

/* Returns an exit status. It owns the source, and deletes it now or later. */
typedef int cli_source_visitor(void *context, struct cli_source *source);

/*
 * Returns the worst status. Exits if there is no trace at all. A file with no readable header is
 * named and skipped, so that the others still give a result.
 */
int cli_each_source(const struct cli_request *request, char *const *operands,
                    cli_source_visitor *visit, void *context);
/* If so, the result is not the whole job's, and the command ends with CLI_TROUBLE. */
bool cli_inputs_were_skipped(void);
void cli_source_delete(struct cli_source *source);

/* GP_UNLIMITED if it has none. */
static inline uint64_t cli_rank_of(const struct gp_reader *reader)
{
    return gp_json_size(reader->header, "rank", GP_UNLIMITED);
}

static inline bool cli_chooses_process(const struct cli_request *request)
{
    return request->given[CLI_RANK] || request->given[CLI_ATTEMPT];
}
