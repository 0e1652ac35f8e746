#include "launch/launch.h"

#include <sys/stat.h>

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
    return cli_exec_job(request->operands);
}

const struct cli_verb cli_run = {
    .name = "run",
    .summary = "start a job under the shim",
    .operands = CLI_COMMAND,
    .options = CLI_LAUNCH_OPTIONS,
    .details = "Checks the flags, then becomes the command, with the shim preloaded. So the job\n"
               "has this process's id, signals and exit status.\n",
    .examples = "  growpool run --limit 10GB -- python train.py\n"
                "  growpool run --group team --job-limit 40GB -- python train.py\n"
                "  growpool run --tensors -- python train.py\n"
                "  growpool run --compact -- python train.py\n"
                "  growpool run --trace job.%r.jsonl -- torchrun --nproc-per-node 8 train.py\n"
                "  growpool run --simulate --set auto_growth_chunk_size_in_mb=64 -- ./a.out\n",
    .run = run,
};
