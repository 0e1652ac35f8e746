/* Finds the traces of a job's other processes that lie beside a trace, but were not named. */
#pragma once

#include "cli/cli.h"

#include "read/reader.h"

/* Zeroed but for `request`. It keeps the last folder's listing, since a glob names many there. */
struct cli_siblings {
    const struct cli_request *request;
    char *folder;
    struct cli_sibling *unnamed;
    size_t count;
};

struct cli_left_out {
    char *text; /* a sentence that names them, from malloc(); NULL if there are none */
    /* One was given the same file name, so the user may not know that it exists. */
    bool shares_name;
};

struct cli_left_out cli_siblings_left_out(struct cli_siblings *siblings,
                                          const struct gp_reader *trace);
void cli_siblings_destroy(struct cli_siblings *siblings);

/* One process keeps its latest refusal's dump, and numbers its later ones. */
bool cli_is_dump_of_same_process(const struct gp_reader *reader, const char *path);
