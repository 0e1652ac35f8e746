/* Tells what a file is from its first window, before anything is consumed. */
#pragma once

#include "read/input.h"

enum gp_file_type {
    GP_FILE_TRACE, /* or a dump, or any other JSON, which the trace's reader then refuses */
    GP_FILE_PICKLE,
    GP_FILE_JSON_SNAPSHOT,
    GP_FILE_CSV,
};

/* For a file that no reader takes, the error says what it is and what to give instead. */
enum gp_status gp_file_type_of(const struct gp_input *input, enum gp_file_type *type);
/* Whether the text begins what a verb prints with --json, which names its input's format. */
bool gp_is_verb_result(const char *json);
