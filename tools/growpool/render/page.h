/*
 * report --html: one page, with a panel for each device of each trace. The panels share a fixed
 * amount of detail, so the page stays under 5 MB however long the traces are.
 */
#pragma once

#include "input/profiling.h"

#define CLI_PAGE_SAMPLES 16384

struct cli_page *cli_page_new(void);
/* Takes over `figures`. `panels` is about how many the page will have. */
void cli_page_add(struct cli_page *page, const struct gp_profile *profile, int device,
                  json_t *figures, size_t panels);
/*
 * Writes and frees the page. With no panels it writes nothing and returns false, unless `wanted`.
 */
bool cli_page_finish(struct cli_page *page, FILE *file, bool wanted);
