/* A progress bar on stderr, if that is a terminal. For the main thread only. */
#pragma once

#include "base/base.h"
#include "base/clock.h"

#define CLI_PROGRESS_INTERVAL_NS (100 * GP_NS_PER_MS)

/* `done` is from 0 to 1, or negative if unknown. The text follows the bar. */
void cli_show_progress(double done, const char *format, ...) GP_PRINTF(2, 3);
/* Takes the bar off the terminal, before other output. */
void cli_clear_progress(void);
