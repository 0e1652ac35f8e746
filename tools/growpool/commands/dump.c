#include "launch/launch.h"
#include "launch/status_client.h"

#define TIMEOUT_MS 30000

static int dump(struct cli_request *request)
{
    pid_t pid = cli_pid(request->operands[0]);
    struct cli_reply *replies;
    cli_read_flags(request);
    size_t count = cli_ask_jobs(&request->flags, pid, GP_ASK_DUMP, TIMEOUT_MS, &replies);
    if (count == 0)
        cli_die_not_found(pid);
    json_t *state = json_loads(gp_text_string(&replies->json), 0, NULL);
    if (!state)
        cli_die("process %d does not answer; is it stopped?", pid);

    request->remakes = CLI_REQUESTED_DUMP;
    FILE *out = cli_open_out(request, CLI_OUT);
    fputs(gp_text_string(&replies->json), out);
    cli_close_out(request, CLI_OUT, out);
    if (json_is_string(json_object_get(state, "file")))
        gp_say("the job wrote this dump to %s", json_string_value(json_object_get(state, "file")));
    json_decref(state);
    cli_free_replies(replies, count);
    return CLI_CLEAN;
}

const struct cli_verb cli_dump = {
    .name = "dump",
    .summary = "get a running job's chunks, blocks and call sites",
    .operands = CLI_PID,
    .options = CLI_TAKES(CLI_OUT) | CLI_TAKES(CLI_SET) | CLI_TAKES(CLI_JSON),
    .details = "Prints the process's state, which is always JSON. If it has a dump_file, it\n"
               "writes that too. The job is sent no signal, and goes on meanwhile.\n",
    .examples = "  growpool dump 4242 --out state.json\n",
    .run = dump,
};
