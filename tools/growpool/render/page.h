/*
 * report --html: one page, with a panel for each device of each trace, up to a fixed number. The
 * panels share a fixed amount of detail, so the page stays under 5 MB however long and many the
 * traces are.
 */
#pragma once

#include "input/profiling.h"

struct cli_page *cli_page_new(void);
/* How many points a trace's charts may have, if it is one of so many. */
size_t cli_page_samples(size_t traces);
/* Takes over `figures`. */
void cli_page_add(struct cli_page *page, const struct gp_profile *profile, int device,
                  json_t *figures, size_t traces);
/*
 * Writes and frees the page. With no panels it writes nothing and returns false, unless `wanted`.
 */
bool cli_page_finish(struct cli_page *page, FILE *file, bool wanted);
