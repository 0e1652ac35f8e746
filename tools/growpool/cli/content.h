/* Tells what a file holds, so that what a job recorded is neither replaced nor passed over. */
#pragma once

#include "base/message.h"

enum cli_content {
    CLI_UNKNOWN, /* empty, unreadable, or not a regular file */
    CLI_UNRELATED,
    /* From here on, a recording. It may be damaged. */
    CLI_JOB_TRACE,
    CLI_JOB_DUMP,
    CLI_SNAPSHOT,
    CLI_ARCHIVE, /* which may hold any of these */
    CLI_RMM_LOG,
    CLI_MERGED_TRACE,
    CLI_EXPORTED_TRACE,
    CLI_REQUESTED_DUMP, /* that `growpool dump` wrote */
};

/* If the file is CLI_UNRELATED, `why` names it and says what is wrong with it as an input. */
enum cli_content cli_content_of(const char *path, struct gp_error *why);
/* Of a recording, such as "a trace". */
const char *cli_content_name(enum cli_content content);
