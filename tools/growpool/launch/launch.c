#include "launch/launch.h"

#include "flags/value.h"

#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#define SIM_MAX_DEVICES 16

void cli_read_flags(struct cli_request *request)
{
    struct gp_error error;
    if (gp_flags_read_environment(&request->flags, GP_READ_ALL, &error) != GP_OK)
        cli_die("%s", error.text);
}

const char *cli_why_unwritable(const char *pattern)
{
    const char *slash = strrchr(pattern, '/');
    char *folder = slash ? cli_format("%.*s/", (int)(slash - pattern), pattern) : cli_format(".");
    struct stat about;

    bool is_device = stat(pattern, &about) == 0 && S_ISCHR(about.st_mode);
    int error = !*pattern || is_device || strchr(folder, '%') || access(folder, W_OK | X_OK) == 0
                    ? 0
                    : errno;
    free(folder);
    return error ? strerror(error) : NULL;
}

/* The file name of the shim that is loaded in this very process, or NULL. */
static const char *loaded_shim(void)
{
    Dl_info library;
    void *function = dlsym(RTLD_DEFAULT, "growpool_version");
    return function && dladdr(function, &library) ? basename(library.dli_fname) : NULL;
}

static void append(struct gp_text *list, const char *entry)
{
    gp_text_put(list, list->length ? ":" : "");
    gp_text_put(list, entry);
}

/* LD_PRELOAD splits at spaces, but LD_LIBRARY_PATH does not. So such a library goes by its name. */
static bool needs_search(const char *path)
{
    return strchr(path, ' ');
}

static void append_library(struct gp_text *list, const char *path)
{
    append(list, needs_search(path) ? basename(path) : path);
}

static bool is_simulated_runtime(const char *entry, const char *simgpu)
{
    const char *start = needs_search(simgpu) ? "libcudart.so." : simgpu;
    return strncmp(entry, start, strlen(start)) == 0;
}

/* Keeps what is preloaded already, but for any copy of the shim, whose place ours takes. */
static void list_preloads(struct gp_text *list, const char *simgpu)
{
    const char *inherited = getenv("LD_PRELOAD"), *loaded = loaded_shim();
    char *entries = cli_check_alloc(strdup(inherited ? inherited : "")), *rest;
    bool placed = false;

    for (char *entry = strtok_r(entries, " :", &rest); entry; entry = strtok_r(NULL, " :", &rest)) {
        const char *name = basename(entry);
        bool is_shim = strcmp(name, CLI_SHIM_NAME) == 0 || (loaded && strcmp(name, loaded) == 0);
        bool is_simgpu = simgpu && is_simulated_runtime(entry, simgpu);
        if (is_shim && !placed)
            append_library(list, cli_shim_path());
        else if (!is_shim && !is_simgpu)
            append(list, entry);
        placed |= is_shim;
    }
    /* One that is loaded but not listed comes from /etc/ld.so.preload, and the job gets it too. */
    if (!placed && !loaded)
        append_library(list, cli_shim_path());
    free(entries);
}

static void set_preloads(struct cli_setter setter, const char *simgpu)
{
    static const char *const runtimes[] = {"13", "12", "11.0"};
    struct gp_text list = {0};

    list_preloads(&list, simgpu);
    /* A program's RPATH overrides LD_LIBRARY_PATH, so the runtimes must be preloaded. */
    for (size_t i = 0; simgpu && i < GP_COUNT(runtimes); i++) {
        char *runtime = cli_format("%s/libcudart.so.%s", simgpu, runtimes[i]);
        append_library(&list, runtime);
        free(runtime);
    }
    setter.set(setter.context, "LD_PRELOAD", gp_text_string(&list));
    gp_text_destroy(&list);
}

/* Not the shim's own folder: in a conda environment, that would replace the job's libraries. */
static void set_library_path(struct cli_setter setter, const char *simgpu)
{
    const char *inherited = getenv("LD_LIBRARY_PATH");
    struct gp_text list = {0};

    if (simgpu)
        append(&list, simgpu);
    if (needs_search(cli_shim_path()))
        append(&list, cli_shim_only_folder());
    if (list.length && inherited && *inherited)
        append(&list, inherited);
    if (list.length)
        setter.set(setter.context, "LD_LIBRARY_PATH", gp_text_string(&list));
    gp_text_destroy(&list);
}

/* Also frees `value`. */
static void set_formatted(struct cli_setter setter, const char *name, char *value)
{
    setter.set(setter.context, name, value);
    free(value);
}

static void set_simulation(struct cli_setter setter, const struct cli_request *request)
{
    const char *devices = request->given[CLI_SIM_DEVICES];
    uint64_t memory = cli_size(request, CLI_SIM_MEMORY);
    char *end = NULL;
    long count = devices ? strtol(devices, &end, 10) : 1;

    if (devices && (*end || count < 1 || count > SIM_MAX_DEVICES))
        cli_die("--sim-devices: bad value \"%s\"; expected a whole number from 1 to %d", devices,
                SIM_MAX_DEVICES);
    if (memory > 1024 * GP_GIB)
        cli_die("--sim-memory: a simulated device has at most 1 TiB");

    if (devices)
        set_formatted(setter, "SIMGPU_DEVICES", cli_format("%ld", count));
    if (memory)
        set_formatted(setter, "SIMGPU_MEMORY_MB",
                      cli_format("%" PRIu64, gp_round_up(memory, GP_MIB) / GP_MIB));
}

bool cli_paddle_disagrees(const struct cli_request *request, const struct gp_flag *flag,
                          struct gp_paddle_fix *fix)
{
    bool has_pool = gp_paddle_has_pool() && !request->given[CLI_OWN_TENSORS];
    return !request->flags.disable && gp_paddle_disagrees(&request->flags, flag, has_pool, fix);
}

/* A flag that has to move to its GROWPOOL_ name becomes an option in `flags`. */
static void mend_for_paddle(struct cli_setter setter, const struct cli_request *request,
                            struct gp_flags *flags)
{
    for (size_t i = 0; i < gp_flag_count; i++) {
        const struct gp_flag *flag = &gp_flag_table[i];
        struct gp_paddle_fix fix;
        char name[GP_VARIABLE_MAX];
        if (!cli_paddle_disagrees(request, flag, &fix))
            continue;
        setter.set(setter.context, gp_flag_variable(name, flag, GP_FROM_FLAGS_VARIABLE), fix.value);
        if (fix.moves)
            flags->origin[i] = GP_FROM_OPTION;
    }
}

/* The job's processes find each other as a group of their own, unless they are in one already. */
static void name_group(struct gp_flags *flags)
{
    uint64_t id;

    if (flags->group[0] || !gp_limits_are_set(flags->job_limits))
        return;
    if (getrandom(&id, sizeof id, 0) != sizeof id)
        cli_die("cannot name the job's group: %s", strerror(errno));
    snprintf(flags->group, sizeof flags->group, GP_JOB_GROUP_FORMAT, id);
    flags->origin[gp_flag_named("group") - gp_flag_table] = GP_FROM_OPTION;
}

void cli_each_variable(const struct cli_request *request, struct cli_setter setter)
{
    struct gp_flags flags = request->flags;
    const char *simgpu = cli_simulates(request) ? cli_simgpu_folder() : NULL;

    set_library_path(setter, simgpu);
    if (simgpu)
        set_simulation(setter, request);
    mend_for_paddle(setter, request, &flags);
    name_group(&flags);
    if (request->given[CLI_OWN_TENSORS]) {
        cli_own_tensors_flags(&flags);
        cli_own_tensors_variables(setter);
    }
    set_preloads(setter, simgpu);
    for (size_t i = 0; i < gp_flag_count; i++) {
        if (flags.origin[i] != GP_FROM_OPTION)
            continue;
        char name[GP_VARIABLE_MAX];
        struct gp_text value = {0};
        gp_value_print(&value, &flags, &gp_flag_table[i]);
        setter.set(setter.context, gp_flag_variable(name, &gp_flag_table[i], GP_FROM_OWN_VARIABLE),
                   gp_text_string(&value));
        gp_text_destroy(&value);
    }
}

static void set_here(void *unused, const char *name, const char *value)
{
    (void)unused;
    if (setenv(name, value, 1) != 0)
        cli_die("cannot set %s", name);
}

void cli_set_environment(const struct cli_request *request)
{
    gp_flags_pass_on_warnings(&request->flags);
    cli_each_variable(request, (struct cli_setter){set_here, NULL});
}
