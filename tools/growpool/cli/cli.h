/* What the verbs share: options and output. Data goes to stdout, messages to stderr. */
#pragma once

#include "cli/content.h"

#include "flags/flags.h"

#include <jansson.h>
#include <stdio.h>

enum cli_exit {
    CLI_CLEAN = 0,
    CLI_FINDINGS = 1,
    CLI_TROUBLE = 2, /* bad usage, or input that cannot be read */
};

/* In the order that help lists them. */
enum cli_option {
    CLI_PLAN,
    CLI_FORMAT,
    CLI_OUT,
    CLI_HTML,
    CLI_LOG,
    CLI_LIMIT,
    CLI_JOB_LIMIT,
    CLI_GROUP,
    CLI_TRACE,
    CLI_DUMP,
    CLI_TENSORS,
    CLI_COMPACT,
    CLI_SPILL,
    CLI_OWN_TENSORS,
    CLI_SET,
    CLI_FOR,
    CLI_CAPACITY,
    CLI_LEAKS,
    CLI_GROWTH,
    CLI_MAX_PEAK,
    CLI_TOLERANCE,
    CLI_RANK,
    CLI_ATTEMPT,
    CLI_DEVICE,
    CLI_SIMULATE,
    CLI_SIM_DEVICES,
    CLI_SIM_MEMORY,
    CLI_ONCE,
    CLI_PROMETHEUS,
    CLI_MARKDOWN,
    CLI_JSON,
    CLI_OPTIONS,
};

#define CLI_TAKES(option)   (1u << (option))
#define CLI_PROCESS_OPTIONS (CLI_TAKES(CLI_RANK) | CLI_TAKES(CLI_ATTEMPT))
#define CLI_LAUNCH_OPTIONS                                                                         \
    (CLI_TAKES(CLI_LIMIT) | CLI_TAKES(CLI_TRACE) | CLI_TAKES(CLI_DUMP) | CLI_TAKES(CLI_SET) |      \
     CLI_TAKES(CLI_JOB_LIMIT) | CLI_TAKES(CLI_GROUP) | CLI_TAKES(CLI_SIMULATE) |                   \
     CLI_TAKES(CLI_SIM_DEVICES) | CLI_TAKES(CLI_SIM_MEMORY) | CLI_TAKES(CLI_TENSORS) |             \
     CLI_TAKES(CLI_COMPACT) | CLI_TAKES(CLI_SPILL) | CLI_TAKES(CLI_OWN_TENSORS))

struct cli_option_form {
    const char *name, *argument, *help; /* `argument` is NULL if it takes none */
    const char *flag;                   /* that it sets, if any */
};

extern const struct cli_option_form cli_options[CLI_OPTIONS];

struct cli_request {
    const struct cli_verb *verb;
    const char *given[CLI_OPTIONS]; /* each option's last argument, "" if it takes none, or NULL */
    struct gp_flags flags;          /* the defaults, with what the options set */
    bool takes_merged_whole;        /* rather than a process at a time; for the verb to set */
    enum cli_content remakes;       /* the kind of recording that --out may replace; likewise */
    char **operands;                /* ends with NULL */
    char **words;                   /* the whole command line */
};

struct cli_verb {
    const char *name;
    const char *summary;
    enum {
        CLI_NOTHING,
        CLI_PID,
        CLI_ANY_PID,
        CLI_TRACES,
        CLI_TRACES_OR_DUMPS,
        CLI_TWO_TRACES,
        CLI_COMMAND,
        CLI_ANY_COMMAND
    } operands;
    bool rereads;      /* its traces */
    bool is_evaluated; /* a shell runs its output */
    unsigned options;
    const char *details;
    const char *examples;
    int (*run)(struct cli_request *request);
};

/* options.c. `words` starts at the program's name. Exits on bad usage, and after --help. */
void cli_parse(const struct cli_verb *verb, char **words, struct cli_request *request);
/* Reads a size option, in which a bare number is MiB. 0 if it was not given; exits if it is bad. */
uint64_t cli_size(const struct cli_request *request, enum cli_option option);
/* Reads a whole number. `otherwise` if it was not given; exits if it is bad. */
uint64_t cli_number(const struct cli_request *request, enum cli_option option, uint64_t otherwise);
/* Whether --rank and --attempt admit that process. */
bool cli_chooses(const struct cli_request *request, uint64_t rank, uint64_t attempt);
/* The index of the option's value among its choices; 0 if not given. Exits if it is bad. */
int cli_choice(const struct cli_request *request, enum cli_option option);

/*
 * out_file.c: opens the option's file, or stdout. An existing file is replaced only on close, so a
 * failure loses nothing, and a job's recording never is. Both exit on any error.
 */
FILE *cli_open_out(const struct cli_request *request, enum cli_option option);
void cli_close_out(const struct cli_request *request, enum cli_option option, FILE *file);
bool cli_is_output(const struct cli_request *request, const char *path);
/* Exits if an output would replace this input. */
void cli_protect_input(const struct cli_request *request, const char *path);
/* From now on, a write past RLIMIT_FSIZE is an error, and does not end the process. */
void cli_survive_file_limit(void);

/* output.c */
_Noreturn void cli_die(const char *format, ...) GP_PRINTF(1, 2);
/* Returns `pointer`, or exits if that is NULL for want of memory. */
void *cli_check_alloc(void *pointer) __attribute__((returns_nonnull));
/* Exits unless the host had the memory. */
void cli_check_memory(bool has_memory);
/* Exits unless `error`, the errno of work on a temporary file, is 0. */
void cli_check_scratch(int error);
char *cli_format(const char *format, ...) GP_PRINTF(1, 2) __attribute__((returns_nonnull));
/* printf for one line that may quote outside text: control characters are replaced. */
void cli_line(const char *format, ...) GP_PRINTF(1, 2);
/* Appends the words of the process's `command`, without the program's folder. */
void cli_put_command(struct gp_text *out, const json_t *process);
/* A JSON member as a table cell, or "-". The text lives until the end of the enclosing block. */
#define CLI_SIZE_CELL(object, key)  cli_cell((char[GP_HUMAN_MAX]){0}, object, key, true)
#define CLI_COUNT_CELL(object, key) cli_cell((char[GP_HUMAN_MAX]){0}, object, key, false)
const char *cli_cell(char text[static GP_HUMAN_MAX], const json_t *object, const char *key,
                     bool is_size);
/* A size or a count; GP_UNLIMITED is null. */
json_t *cli_json_size(uint64_t value);
/* A JSON string of any bytes. */
json_t *cli_json_string(const char *text);
/* Also releases the value. */
void cli_print_json(FILE *file, json_t *value);
