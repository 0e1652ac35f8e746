/* All that describes the command, made from its tables of verbs, options and flags. */
#pragma once

#include "cli/cli.h"

#define CLI_PURPOSE                                                                                \
    "Gives an unmodified CUDA job a memory pool, a memory limit and an allocation trace,\n"        \
    "and examines those traces with no GPU.\n"
#define CLI_ABOUT_STATUS                                                                           \
    "The exit status is 0 if all is well, 1 for findings, 2 for bad usage or input.\n"
#define CLI_ABOUT_TRACES                                                                           \
    "A trace is growpool's, a PyTorch memory snapshot or an RMM log, gzipped or not. It may "      \
    "also\n"                                                                                       \
    "be a folder of them, or - for standard input.\n"
#define CLI_ABOUT_SIZES "A SIZE is in MiB, or has a unit: 512, 10GB, 1.5GiB. GB means GiB.\n"
#define CLI_ABOUT_FLAGS                                                                            \
    "Set one as GROWPOOL_NAME, in FLAGS_JSON, or as FLAGS_name; the first of these wins.\n"        \
    "A size is in the unit of the flag's name, or has its own: 10GB, 1.5GiB. GB means GiB.\n"

/* `verbs` ends with NULL. */
#define CLI_EACH_VERB(verb, verbs)                                                                 \
    for (const struct cli_verb *const *each = (verbs), *(verb); ((verb) = *each); each++)

/* What follows the verb's options in its usage, after a space; or "". */
const char *cli_operands_of(const struct cli_verb *verb);
void cli_print_overview(FILE *file, const struct cli_verb *const *verbs);
void cli_print_help(const struct cli_verb *verb);
void cli_print_manual(const struct cli_verb *const *verbs);
void cli_print_completion(const struct cli_verb *const *verbs);
