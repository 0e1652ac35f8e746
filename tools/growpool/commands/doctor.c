#include "launch/gpu.h"
#include "launch/launch.h"

#include <dlfcn.h>
#include <link.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/wait.h>

#define OLDEST_DRIVER 11030 /* the first with cuGetProcAddress */

/* From CUdevice_attribute. */
#define HAS_VIRTUAL_MEMORY 102
#define HAS_MEMORY_POOLS   115

struct report {
    json_t *result; /* its "checks" are the report */
    bool healthy;
};

GP_PRINTF(4, 5)
static void record(struct report *report, const char *subject, bool ok, const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    report->healthy &= ok;
    json_array_append_new(json_object_get(report->result, "checks"),
                          json_pack("{s:s, s:b, s:o}", "subject", subject, "ok", ok, "detail",
                                    cli_json_string(text)));
}

static const char *yes_or_no(bool answer)
{
    return answer ? "yes" : "no";
}

static void examine_driver(struct report *report, const struct cli_request *request)
{
    struct cli_driver driver;
    struct gp_error error;

    if (cli_driver_open(&driver, cli_simulates(request) ? cli_simgpu_folder() : NULL, &error) !=
        GP_OK) {
        record(report, "driver", false, "%s", error.text);
        return;
    }
    json_object_set_new(report->result, "driver_version", json_integer(driver.version));
    record(report, "driver", driver.version >= OLDEST_DRIVER, "CUDA %d.%d%s; context events: %s",
           driver.version / 1000, driver.version % 1000 / 10,
           driver.version >= OLDEST_DRIVER ? "" : ", but 11.3 is needed",
           yes_or_no(driver.version >= 12050));
    for (int device = 0; device < driver.devices; device++) {
        char name[CLI_DEVICE_NAME_MAX];
        cli_device_name(&driver, device, name);
        record(report, "device", true, "%d: %s, %s; virtual memory: %s; stream-ordered pools: %s",
               device, name, GP_HUMAN(cli_device_memory(&driver, device)),
               yes_or_no(cli_device_attribute(&driver, device, HAS_VIRTUAL_MEMORY)),
               yes_or_no(cli_device_attribute(&driver, device, HAS_MEMORY_POOLS)));
    }
}

/* Whether the library defines the symbol itself, rather than through one that it needs. */
static bool defines(void *library, const char *symbol)
{
    struct link_map *own;
    Dl_info about;
    void *function = dlsym(library, symbol);
    return function && dlinfo(library, RTLD_DI_LINKMAP, &own) == 0 && dladdr(function, &about) &&
           strcmp(about.dli_fname, own->l_name) == 0;
}

/* By where it was found, since LD_PRELOAD may give only its name. */
static bool is_simulated_runtime(void *library)
{
    struct link_map *own;
    return dlinfo(library, RTLD_DI_LINKMAP, &own) == 0 &&
           strstr(own->l_name, "/simgpu/libcudart.so");
}

/* We were started with the same preloads as the job will be, so they are here to look at. */
static void examine_preload(struct report *report, const char *entry)
{
    static const char *const hooked_symbols[] = {"dlsym", "cuGetProcAddress_v2", "cuGetProcAddress",
                                                 "cuMemAlloc_v2", "cudaMalloc"};
    void *library = dlopen(entry, RTLD_LAZY | RTLD_NOLOAD);
    size_t i = 0;

    if (!library) {
        record(report, "preload", false, "%s could not be loaded; is its path mistyped?", entry);
        return;
    }
    bool ours = defines(library, "growpool_version") || is_simulated_runtime(library);
    while (!ours && i < GP_COUNT(hooked_symbols) && !defines(library, hooked_symbols[i]))
        i++;
    if (ours || i == GP_COUNT(hooked_symbols))
        record(report, "preload", true, "%s: %s", entry, ours ? "growpool's own" : "no conflict");
    else
        record(report, "preload", false,
               "%s conflicts: it also defines %s, and may hide allocations", entry,
               hooked_symbols[i]);
    dlclose(library);
}

static void examine_preloads(struct report *report)
{
    const char *inherited = getenv("LD_PRELOAD");
    char system_wide[4096] = "", *rest;
    FILE *file = fopen("/etc/ld.so.preload", "re");
    if (file) {
        system_wide[fread(system_wide, 1, sizeof system_wide - 1, file)] = '\0';
        fclose(file);
    }
    char *list = cli_format("%s %s", inherited ? inherited : "", system_wide);
    char *entry = strtok_r(list, " :\n", &rest);
    if (!entry)
        record(report, "preload", true, "nothing else is preloaded");
    for (; entry; entry = strtok_r(NULL, " :\n", &rest))
        examine_preload(report, entry);
    free(list);
}

static void examine_file(struct report *report, const char *flag, const char *pattern)
{
    const char *why = cli_why_unwritable(pattern);
    if (why)
        record(report, "flags", false, "%s: %s cannot be written: %s", flag, pattern, why);
}

static void examine_owners(struct report *report, const struct gp_flags *flags,
                           const struct gp_run_counters *counters)
{
    const char *of_paddle_names = "Paddle's where its own pool is active, else growpool's";
    if (counters && counters->processes)
        of_paddle_names = counters->with_paddle_pool ? "Paddle's" : "growpool's";

    for (size_t i = 0; i < gp_flag_count; i++) {
        enum gp_origin origin = flags->origin[i];
        bool shared = gp_flag_table[i].paddle && origin < GP_FROM_OWN_VARIABLE;
        char name[GP_VARIABLE_MAX];
        if (counters && counters->paddle_lacks >> i & 1)
            record(report, "flag", false, "FLAGS_%s is nobody's: this Paddle lacks it; use %s",
                   gp_flag_table[i].name,
                   gp_flag_variable(name, &gp_flag_table[i], GP_FROM_OWN_VARIABLE));
        else if (origin != GP_FROM_DEFAULT)
            record(report, "flag", true, "%s is %s",
                   gp_flag_variable(name, &gp_flag_table[i], gp_min(origin, GP_FROM_OWN_VARIABLE)),
                   shared ? of_paddle_names : "growpool's");
    }
}

/* Call it before cli_set_environment(), which mends them. */
static json_t *list_paddle_problems(const struct cli_request *request)
{
    json_t *problems = json_array();
    struct gp_paddle_fix fix;

    for (size_t i = 0; i < gp_flag_count; i++)
        if (cli_paddle_disagrees(request, &gp_flag_table[i], &fix))
            json_array_append_new(problems, cli_json_string(fix.problem.text));
    return problems;
}

static void examine_paddle_problems(struct report *report, const json_t *problems,
                                    const struct gp_run_counters *counters)
{
    json_t *problem;
    size_t i;

    if (counters && counters->processes && !counters->with_paddle)
        return;
    json_array_foreach (problems, i, problem)
        record(report, "flag", false, "%s", json_string_value(problem));
}

static const struct gp_run_counters *examine_command(struct report *report, char **command)
{
    struct cli_outcome outcome = cli_run_job(command);
    const struct gp_run_counters *counters = outcome.counters;
    unsigned seen = counters ? counters->processes : 0;

    json_object_set_new(report->result, "allocations_seen", json_boolean(seen));
    if (!outcome.started)
        record(report, "command", false, "%s could not be started", command[0]);
    else if (!counters)
        record(report, "command", false, "cannot tell: System V shared memory is not available");
    else if (!seen)
        record(report, "command", false, "saw no allocation from %s: %s", command[0],
               gp_run_unseen_causes);
    else
        record(report, "command", true, "allocations were seen, in %u process(es)%s", seen,
               counters->with_cache ? ", under a framework's cache, so the pool serves its segments"
                                    : "");
    if (outcome.started && WIFSIGNALED(outcome.status))
        record(report, "command", false, "it was killed by signal %d", WTERMSIG(outcome.status));
    else if (outcome.started && outcome.status != 0)
        record(report, "command", false, "it exited with status %d", WEXITSTATUS(outcome.status));
    return counters;
}

static void print_report(const json_t *checks)
{
    json_t *check;
    size_t i;
    json_array_foreach (checks, i, check)
        cli_line("%-7s %-8s %s", json_is_true(json_object_get(check, "ok")) ? "ok" : "PROBLEM",
                 json_string_value(json_object_get(check, "subject")),
                 json_string_value(json_object_get(check, "detail")));
}

static int doctor(struct cli_request *request)
{
    struct report report = {json_pack("{s:[]}", "checks"), true};
    const struct gp_run_counters *counters = NULL;
    struct gp_error error;

    record(&report, "shim", true, "%s, version " GP_VERSION, cli_shim_path());
    examine_preloads(&report);
    bool flags_ok = gp_flags_read_environment(&request->flags, GP_READ_ALL, &error) == GP_OK;
    json_t *paddle_problems = flags_ok ? list_paddle_problems(request) : json_array();
    cli_set_environment(request);
    examine_driver(&report, request);

    /* Again, for what the job will see. */
    gp_flags_read_environment(&request->flags, GP_PEEK_ALL, &(struct gp_error){""});
    record(&report, "flags", flags_ok, "%s", flags_ok ? "every value is valid" : error.text);
    if (request->flags.disable)
        record(&report, "flags", false, "disable is set, so there is no pool, limit or trace");
    examine_file(&report, "trace_file", request->flags.trace_file);
    examine_file(&report, "dump_file", request->flags.dump_file);
    if (flags_ok && *request->operands)
        counters = examine_command(&report, request->operands);
    examine_owners(&report, &request->flags, counters);
    examine_paddle_problems(&report, paddle_problems, counters);
    json_decref(paddle_problems);

    json_object_set_new(report.result, "ok", json_boolean(report.healthy));
    if (request->given[CLI_JSON])
        cli_print_json(stdout, json_incref(report.result));
    else
        print_report(json_object_get(report.result, "checks"));
    json_decref(report.result);
    return report.healthy ? CLI_CLEAN : CLI_FINDINGS;
}

const struct cli_verb cli_doctor = {
    .name = "doctor",
    .summary = "tell whether this machine, and a program, can be intercepted",
    .operands = CLI_ANY_COMMAND,
    .options = CLI_LAUNCH_OPTIONS | CLI_TAKES(CLI_JSON),
    .details = "Reports the driver and its features, conflicting preloads, bad flags, values that\n"
               "Paddle would misread, and which layer owns each flag that is set. Given a\n"
               "command, it runs it under the shim, with its output on stderr, and reports\n"
               "whether its allocations were seen. Exits with 1 on a problem.\n",
    .examples = "  growpool doctor\n"
                "  growpool doctor -- python -c 'import torch; torch.ones(1, device=\"cuda\")'\n",
    .run = doctor,
};
