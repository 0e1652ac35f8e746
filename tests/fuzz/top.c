#include "top.h"

#include "fuzz.h"

#include "commands/commands.h"
#include "launch/gpu.h"
#include "launch/launch.h"
#include "launch/status_client.h"

#include <regex.h>

#define PID 42

/* From the specification of Prometheus's text format. */
#define LABEL  "[a-z]+=\"([^\"\\\n]|\\\\[\"\\n])*\""
#define SAMPLE "^growpool_[a-z_]+\\{" LABEL "(," LABEL ")*\\} [0-9]+$"

static const char *jobs_reply;

size_t cli_ask_jobs(const struct gp_flags *flags, pid_t pid, char request, int timeout_ms,
                    struct cli_reply **replies)
{
    static struct cli_reply reply = {.pid = PID};

    (void)flags, (void)pid, (void)request, (void)timeout_ms;
    gp_text_put(&reply.json, jobs_reply);
    *replies = &reply;
    return 1;
}

void cli_free_replies(struct cli_reply *replies, size_t count)
{
    (void)count;
    replies->json.length = 0;
}

pid_t cli_pid(const char *word)
{
    (void)word;
    return PID;
}

void cli_die_not_found(pid_t pid)
{
    (void)pid;
    abort();
}

struct cli_card_memory cli_card_memory(const char *uuid)
{
    (void)uuid;
    return (struct cli_card_memory){80 * GP_GIB, GP_GIB};
}

void cli_read_flags(struct cli_request *request)
{
    struct gp_error error;

    gp_flags_init(&request->flags);
    must(gp_flags_assign(&request->flags, "status_dir=.", &error) == GP_OK);
}

/* From malloc(). `operand` is NULL for all processes. */
static char *output_of(enum cli_option option, char *operand)
{
    static struct cli_request request;
    FILE *terminal = stdout;
    char *output;
    size_t size;

    request = (struct cli_request){.given[CLI_ONCE] = "", .operands = &operand};
    request.given[option] = "";
    stdout = open_memstream(&output, &size);
    must(cli_top.run(&request) == CLI_CLEAN && fclose(stdout) == 0);
    stdout = terminal;
    return output;
}

static void check_table(char *table)
{
    for (const unsigned char *at = (unsigned char *)table; *at; at++)
        must((*at >= ' ' || *at == '\n') && *at != 0x7f &&
             !(at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0));
    free(table);
}

static void check_json(char *text)
{
    json_t *whole = json_loads(text, 0, NULL);
    must(json_array_size(json_object_get(whole, "processes")) == 1);
    json_decref(whole);
    free(text);
}

static void check_metrics(char *text)
{
    static regex_t sample;
    json_t *in_utf8 = json_string(text);

    must(in_utf8 && (sample.re_nsub || regcomp(&sample, SAMPLE, REG_EXTENDED) == 0));
    for (char *rest = text, *line; (line = strsep(&rest, "\n")) && rest;)
        must(strncmp(line, "# HELP ", 7) == 0 || strncmp(line, "# TYPE ", 7) == 0 ||
             regexec(&sample, line, 0, NULL, 0) == 0);
    json_decref(in_utf8);
    free(text);
}

void check_top(const char *reply)
{
    jobs_reply = reply;
    check_table(output_of(CLI_ONCE, NULL));
    check_table(output_of(CLI_ONCE, (char[]){"42"}));
    check_json(output_of(CLI_JSON, NULL));
    check_metrics(output_of(CLI_PROMETHEUS, NULL));
}
