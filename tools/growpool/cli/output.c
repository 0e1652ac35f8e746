#include "cli/cli.h"

#include "base/file.h"
#include "read/record.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>

void cli_check_memory(bool has_memory)
{
    if (!has_memory) {
        gp_say("out of memory");
        exit(CLI_TROUBLE);
    }
}

void *cli_check_alloc(void *pointer)
{
    cli_check_memory(pointer);
    return pointer;
}

GP_PRINTF(1, 0) static char *format_list(const char *format, va_list arguments)
{
    char *text;
    return cli_check_alloc(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

void cli_check_scratch(int error)
{
    if (error)
        cli_die("cannot write a temporary file in %s (TMPDIR): %s", gp_file_scratch_folder(),
                strerror(error));
}

char *cli_format(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = format_list(format, arguments);
    va_end(arguments);
    return text;
}

void cli_die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = format_list(format, arguments);
    va_end(arguments);
    fflush(stdout);
    gp_say("%s", text);
    free(text);
    exit(CLI_TROUBLE);
}

void cli_line(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = format_list(format, arguments);
    va_end(arguments);
    gp_blank_controls(text);
    puts(text);
    free(text);
}

void cli_put_command(struct gp_text *out, const json_t *process)
{
    json_t *word;
    size_t i;

    json_array_foreach (json_object_get(process, "command"), i, word) {
        const char *text = json_is_string(word) ? json_string_value(word) : "";
        gp_text_put(out, i ? " " : "");
        gp_text_put(out, i ? text : basename(text));
    }
}

json_t *cli_json_string(const char *text)
{
    struct gp_text quoted = {0};
    gp_text_quoted(&quoted, text);
    json_t *string = json_loads(gp_text_string(&quoted), JSON_DECODE_ANY, NULL);
    gp_text_destroy(&quoted);
    return cli_check_alloc(string);
}

void cli_print_json(FILE *file, json_t *value)
{
    json_dumpf(cli_check_alloc(value), file, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    fputc('\n', file);
    json_decref(value);
}

json_t *cli_json_size(uint64_t value)
{
    return value == GP_UNLIMITED ? json_null() : json_integer((json_int_t)value);
}

const char *cli_cell(char text[static GP_HUMAN_MAX], const json_t *object, const char *key,
                     bool is_size)
{
    uint64_t value = gp_json_size(object, key, GP_UNLIMITED);
    if (value == GP_UNLIMITED)
        return "-";
    snprintf(text, GP_HUMAN_MAX, "%" PRIu64, value);
    return is_size ? gp_human_size(text, value) : text;
}
