#include "launch/launch.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

/* Ends as the job did, so that a shell or a scheduler sees the same thing. */
static int die_by_signal(int number)
{
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}); /* ours would replace the job's */
    signal(number, SIG_DFL);
    raise(number);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    return 128 + number;
}

static void warn_if_exists(const char *what, const char *path)
{
    struct stat about;
    if (stat(path, &about) == 0 && S_ISREG(about.st_mode))
        gp_say("%s exists, so the new %s gets a number in its name", path, what);
}

static void warn_about_flags(const struct gp_flags *flags)
{
    /* The job itself would say so only when the dump is needed. */
    const char *why = cli_why_unwritable(flags->dump_file);

    if (flags->disable && (gp_flags_have_limit(flags) || flags->trace_file[0])) {
        gp_say("disable is set, so there will be no limit and no trace");
        return;
    }
    warn_if_exists("trace", flags->trace_file);
    warn_if_exists("dump", flags->dump_file);
    if (why)
        gp_say("as things stand, the dump %s cannot be written: %s", flags->dump_file, why);
}

static int run(struct cli_request *request)
{
    cli_read_flags(request);
    warn_about_flags(&request->flags);
    cli_set_environment(request);

    struct cli_outcome outcome = cli_run_job(request->operands, false);
    if (outcome.started && outcome.counters && outcome.counters->processes == 0)
        gp_say("saw no allocation from %s: %s", request->operands[0], cli_unseen_causes);
    return WIFSIGNALED(outcome.status) ? die_by_signal(WTERMSIG(outcome.status))
                                       : WEXITSTATUS(outcome.status);
}

const struct cli_verb cli_run = {
    .name = "run",
    .summary = "start a job under the shim",
    .operands = CLI_COMMAND,
    .options = CLI_LAUNCH_OPTIONS,
    .details = "Checks the flags, then runs the command with the shim preloaded. Signals are\n"
               "passed on to it, and its exit status is passed back.\n",
    .examples = "  growpool run --limit 10GB -- python train.py\n"
                "  growpool run --own-tensors -- python train.py\n"
                "  growpool run --trace job.%r.jsonl -- torchrun --nproc-per-node 8 train.py\n"
                "  growpool run --simulate --set auto_growth_chunk_size_in_mb=64 -- ./a.out\n",
    .run = run,
};
