/* A pool's state in words and in JSON. Callers hold the ledger's lock. */
#pragma once

#include "pool/types.h"

/* print_allocator_trace_info's line, on stderr. */
void gp_describe_totals(const struct gp_pool *pool, uint64_t released);
/* dump_chunk_info's lines, on stderr. */
void gp_describe_chunks(const struct gp_pool *pool, const char *occasion);
/* Members of one device's entry in a dump or a block map. */
void gp_describe_figures(struct gp_text *out, const struct gp_ledger *ledger);
void gp_describe_blocks(struct gp_text *out, const struct gp_ledger *ledger);
