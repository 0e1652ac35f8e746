#include "launch/launch.h"
#include "launch/status_client.h"
#include "render/groups.h"
#include "render/prometheus.h"
#include "render/sites.h"
#include "render/spill.h"

#include "read/record.h"

#include <unistd.h>

#define TIMEOUT_MS 1500 /* a job gives a busy device 1 s */

static void copy_members(json_t *to, const json_t *from, const char *const *keys)
{
    for (; *keys; keys++)
        json_object_set(to, *keys, json_object_get(from, *keys));
}

static json_t *process_of(struct cli_reply *reply)
{
    json_t *state = json_loads(gp_text_string(&reply->json), 0, NULL);
    json_t *process = json_pack("{s:i, s:b, s:n, s:[], s:[]}", "pid", reply->pid, "answering",
                                state != NULL, "rank", "command", "devices");

    copy_members(process, state, (const char *[]){"rank", "command", "devices", NULL});
    const char *group = gp_json_text(json_object_get(state, "flags"), "group");
    json_object_set_new(process, "group", *group ? json_string(group) : json_null());
    json_decref(state);
    return process;
}

#define ROW "%8s %5s %6s %11s %11s %11s %11s %8s  %.60s"

static void print_row(const json_t *process, const json_t *device, const char *remark)
{
    cli_line(ROW, CLI_COUNT_CELL(process, "pid"), CLI_COUNT_CELL(process, "rank"),
             CLI_COUNT_CELL(device, "device"), CLI_SIZE_CELL(device, "requested"),
             CLI_SIZE_CELL(device, "reserved"), CLI_SIZE_CELL(device, "peak_reserved"),
             CLI_SIZE_CELL(device, "limit"), CLI_COUNT_CELL(device, "refusals"), remark);
}

static void print_holders(const json_t *process)
{
    json_t *device;
    size_t i;

    json_array_foreach (json_object_get(process, "devices"), i, device)
        cli_print_spill_sites(device);
    json_array_foreach (json_object_get(process, "devices"), i, device) {
        if (json_object_get(device, "sites")) {
            cli_print_sites(device, "now");
        } else if (!json_object_get(device, "busy")) {
            puts("\nto see who holds the memory, start the job with `growpool run --tensors`");
            return;
        }
    }
}

static void print_process(const json_t *process)
{
    struct gp_text command = {0};
    json_t *device;
    size_t i;

    cli_put_command(&command, process);
    json_array_foreach (json_object_get(process, "devices"), i, device) {
        print_row(process, device,
                  json_object_get(device, "busy") ? "(waiting for the GPU)"
                                                  : gp_text_string(&command));
        cli_print_tensors("         live:", device);
        cli_print_spill("      spilled:", device);
    }
    if (i == 0)
        print_row(process, NULL,
                  command.length ? gp_text_string(&command) : "(not answering; stopped?)");
    gp_text_destroy(&command);
}

/* `pid` is 0 for all processes. Returns how many there were. */
static size_t show(const struct cli_request *request, pid_t pid, bool in_place)
{
    struct cli_reply *replies;
    size_t count = cli_ask_jobs(&request->flags, pid, pid ? GP_ASK_SITES : GP_ASK_FIGURES,
                                TIMEOUT_MS, &replies);
    if (pid && count == 0) {
        cli_free_replies(replies, count);
        return 0;
    }

    json_t *processes = json_array(), *groups = cli_groups(&request->flags, pid);
    json_t *whole = json_pack("{s:o, s:o}", "processes", processes, "groups", groups);

    for (size_t i = 0; i < count; i++)
        json_array_append_new(processes, process_of(&replies[i]));
    cli_free_replies(replies, count);

    if (request->given[CLI_PROMETHEUS]) {
        cli_print_prometheus(processes, groups);
    } else if (request->given[CLI_JSON]) {
        json_dumpf(whole, stdout, request->given[CLI_ONCE] ? JSON_INDENT(2) : JSON_COMPACT);
        putchar('\n');
    } else {
        fputs(in_place ? "\033[H\033[J" : "", stdout);
        cli_line(ROW, "PID", "RANK", "DEVICE", "LIVE", "RESERVED", "PEAK", "LIMIT", "FAILURES",
                 "COMMAND");
        for (size_t i = 0; i < count; i++)
            print_process(json_array_get(processes, i));
        if (pid)
            print_holders(json_array_get(processes, 0));
        if (count == 0 && json_array_size(groups) == 0)
            puts("no process of this user has allocated under the shim");
        cli_print_groups(groups);
    }
    json_decref(whole);
    return count;
}

static int top(struct cli_request *request)
{
    bool once = request->given[CLI_ONCE] || request->given[CLI_PROMETHEUS];
    bool in_place = !once && isatty(STDOUT_FILENO);
    pid_t pid = *request->operands ? cli_pid(*request->operands) : 0;

    if (request->given[CLI_PROMETHEUS] && request->given[CLI_JSON])
        cli_die("--prometheus conflicts with --json; drop one of them");
    cli_read_flags(request);
    if (show(request, pid, in_place) == 0 && pid)
        cli_die_not_found(pid);
    while (!once && fflush(stdout) == 0 && sleep(1) == 0 &&
           (show(request, pid, in_place) > 0 || !pid))
        continue;
    return CLI_CLEAN;
}

const struct cli_verb cli_top = {
    .name = "top",
    .summary = "watch this user's running jobs",
    .operands = CLI_ANY_PID,
    .options =
        CLI_TAKES(CLI_ONCE) | CLI_TAKES(CLI_PROMETHEUS) | CLI_TAKES(CLI_SET) | CLI_TAKES(CLI_JSON),
    .details =
        "Shows each process on this host that has allocated under the shim, once a second\n"
        "until it is interrupted. PEAK is the most that it reserved, and FAILURES its\n"
        "refused requests. It finds the jobs whose status_dir is the same as its own.\n"
        "Each group follows, with its members' shares and the card's own figure.\n"
        "Given one process, it also shows the lines that hold its memory and those that keep\n"
        "growing, if the job was started with --tensors, until that process ends.\n",
    .examples = "  growpool top\n"
                "  growpool top 4242\n"
                "  growpool top --prometheus >growpool.tmp && mv growpool.tmp growpool.prom\n"
                "  growpool top --once --json | jq '.processes[].devices[].reserved'\n",
    .run = top,
};
