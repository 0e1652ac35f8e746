/* Takes a merged trace apart, with two temporary files however many processes it has. */
#pragma once

#include "cli/cli.h"

#include "read/reader.h"

struct cli_part {
    uint64_t process, rank, attempt; /* `rank` may be GP_UNLIMITED */
    bool is_seen, is_chosen;
    struct gp_text pending;
    struct cli_extent {
        uint64_t offset, length;
    } * extents; /* where its earlier records are in the spool */
    size_t extent_count;
};

struct cli_split {
    struct cli_part *parts; /* by process */
    size_t count;
    int spool;
    uint64_t spool_length;
};

/*
 * Reads the rest of `merged`, and keeps the processes that the request chooses. False if that is
 * malformed, with the reader's error set. Destroy `split` either way.
 */
bool cli_split(struct cli_split *split, struct gp_reader *merged,
               const struct cli_request *request);
/* A descriptor of a file with the part's records, each with the line that it came from. */
int cli_split_extract(const struct cli_split *split, const struct cli_part *part);
void cli_split_destroy(struct cli_split *split);
