#include "cli.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>

void *cli_need(void *pointer)
{
    if (!pointer) {
        gp_say("out of memory");
        exit(CLI_TROUBLE);
    }
    return pointer;
}

GP_PRINTF(1, 0) static char *format_list(const char *format, va_list arguments)
{
    char *text;
    return cli_need(vasprintf(&text, format, arguments) < 0 ? NULL : text);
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

json_t *cli_json_string(const char *text)
{
    struct gp_text quoted = {0};
    gp_text_quoted(&quoted, text);
    json_t *string = json_loads(gp_text_string(&quoted), JSON_DECODE_ANY, NULL);
    gp_text_destroy(&quoted);
    return cli_need(string);
}

void cli_print_json(FILE *file, json_t *value)
{
    json_dumpf(cli_need(value), file, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    fputc('\n', file);
    json_decref(value);
}

json_t *cli_json_size(uint64_t value)
{
    return value == GP_UNLIMITED ? json_null() : json_integer((json_int_t)value);
}

FILE *cli_open_out(const struct cli_request *request, enum cli_option option)
{
    const char *path = request->given[option];
    FILE *file = !path || strcmp(path, "-") == 0 ? stdout : fopen(path, "we");
    if (!file)
        cli_die("%s: %s", path, strerror(errno));
    return file;
}

void cli_close_out(const struct cli_request *request, enum cli_option option, FILE *file)
{
    if (file && file != stdout && (ferror(file) | fclose(file)))
        cli_die("%s: %s", request->given[option], strerror(errno));
}
