/* The probe starts itself again under the shim, and there allocates as any CUDA program does. */
#include "launch/gpu.h"
#include "launch/launch.h"
#include "launch/plan.h"

#include <dlfcn.h>
#include <errno.h>
#include <growpool/growpool.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#define UNDER_SHIM         "GROWPOOL_PROBING"
#define CUDA_OUT_OF_MEMORY 2

struct probing {
    struct cli_allocator allocator;
    __typeof__(growpool_get_stats) *get_stats;
    __typeof__(growpool_release_idle) *release_idle;
    __typeof__(growpool_block_map) *block_map;
    void **blocks; /* each step's last */
    void *first;   /* init's */
    json_t *result;
};

static void *api(const char *symbol)
{
    void *function = dlsym(RTLD_DEFAULT, symbol);
    if (!function)
        cli_die("%s did not load", cli_shim_path());
    return function;
}

static void append(const struct probing *probing, const char *key, json_t *value)
{
    json_array_append_new(json_object_get(probing->result, key), value);
}

static json_t *chunk_info(const json_t *chunk)
{
    json_t *blocks = json_array(), *block;
    size_t i;

    json_array_foreach (json_object_get(chunk, "blocks"), i, block) {
        const char *addr = json_string_value(json_object_get(block, "addr"));
        const char *state = json_string_value(json_object_get(block, "state"));
        json_array_append_new(blocks, json_pack("[O, I, b]", json_object_get(block, "size"),
                                                (json_int_t)strtoull(addr, NULL, 16),
                                                strcmp(state, "free") == 0));
    }
    return blocks;
}

static json_t *block_info(const struct probing *probing)
{
    size_t size = probing->block_map(NULL, 0) + 1, i;
    char *text = cli_check_alloc(malloc(size));
    probing->block_map(text, size);
    json_t *map = cli_check_alloc(json_loads(text, 0, NULL)), *chunks = json_array(), *chunk;

    const json_t *device = json_array_get(json_object_get(map, "devices"), 0);
    json_array_foreach (json_object_get(device, "chunks"), i, chunk)
        json_array_append_new(chunks, chunk_info(chunk));
    json_decref(map);
    free(text);
    return chunks;
}

/* Returns a CUDA error code. */
static int run_step(struct probing *probing, const struct cli_step *step, void **block)
{
    int result = 0;

    if (step->op == CLI_STEP_ALLOC_SMALL && probing->first) {
        result = probing->allocator.release(probing->first);
        probing->first = NULL;
    }
    for (uint64_t i = 0; i < step->blocks && step->bytes > 0 && result == 0; i++)
        result = probing->allocator.allocate(block, step->bytes);

    switch (step->op) {
    case CLI_STEP_INIT:
        probing->first = *block;
        return result;
    case CLI_STEP_TRY_ALLOC:
        append(probing, "try_alloc_ok", json_boolean(result == 0));
        return result == CUDA_OUT_OF_MEMORY ? 0 : result;
    case CLI_STEP_BLOCK_INFO:
        append(probing, "all_block_info", block_info(probing));
        return 0;
    case CLI_STEP_FREE:
        return probing->allocator.release(probing->blocks[step->target]);
    case CLI_STEP_RELEASE:
        return (int)probing->release_idle(0, NULL);
    default:
        return result;
    }
}

static int run_plan(struct probing *probing, struct cli_plan plan, FILE *log)
{
    for (size_t i = 0; i < plan.count; i++) {
        const char *name = cli_step_names[plan.steps[i].op];
        struct growpool_stats stats;

        int result = run_step(probing, &plan.steps[i], &probing->blocks[i]);
        if (result != 0) {
            gp_say("step %zu (%s) failed: %s gave CUDA error %d%s", i, name,
                   probing->allocator.name, result,
                   result == CUDA_OUT_OF_MEMORY ? ", out of memory" : "");
            return CLI_FINDINGS;
        }
        probing->get_stats(0, &stats, sizeof stats);
        append(probing, "reserved", json_integer((json_int_t)stats.peak_reserved));
        append(probing, "allocated", json_integer((json_int_t)stats.peak_allocated));
        append(probing, "current_reserved", json_integer((json_int_t)stats.reserved));
        append(probing, "current_allocated", json_integer((json_int_t)stats.allocated));
        if (log)
            fprintf(log, "step %zu: %s: reserved=%" PRIu64 " allocated=%" PRIu64 "\n", i, name,
                    stats.reserved, stats.allocated);
    }
    return CLI_CLEAN;
}

static int probe_here(const struct cli_request *request, struct cli_plan plan)
{
    struct cli_driver driver;
    struct gp_error error;
    char device[CLI_DEVICE_NAME_MAX];
    if (cli_driver_open(&driver, NULL, &error) != GP_OK)
        cli_die("%s", error.text);
    cli_device_name(&driver, 0, device);

    FILE *log = request->given[CLI_LOG] ? cli_open_out(request, CLI_LOG) : NULL;
    FILE *out = cli_open_out(request, CLI_OUT);
    struct probing probing = {
        .allocator = cli_allocator_open(&driver),
        .get_stats = api("growpool_get_stats"),
        .release_idle = api("growpool_release_idle"),
        .block_map = api("growpool_block_map"),
        .blocks = cli_check_alloc(calloc(plan.count + 1, sizeof(void *))),
    };
    probing.result =
        json_pack("{s:s, s:s, s:[], s:[], s:[], s:[], s:[], s:[]}", "device", device, "api",
                  probing.allocator.name, "reserved", "allocated", "current_reserved",
                  "current_allocated", "try_alloc_ok", "all_block_info");

    int status = run_plan(&probing, plan, log);
    cli_print_json(out, probing.result);
    cli_close_out(request, CLI_OUT, out);
    cli_close_out(request, CLI_LOG, log);
    free(probing.blocks);
    return status;
}

static int probe(struct cli_request *request)
{
    if (!request->given[CLI_PLAN])
        cli_die("probe needs --plan; see `growpool probe --help`");
    if (!getenv(UNDER_SHIM)) {
        cli_read_flags(request);
        cli_set_environment(request);
        setenv(UNDER_SHIM, "1", 1);
        execv("/proc/self/exe", request->words);
        cli_die("cannot start the probe: %s", strerror(errno));
    }
    struct cli_plan plan;
    struct gp_error error;
    if (cli_plan_read(request->given[CLI_PLAN], &plan, &error) != GP_OK)
        cli_die("--plan: %s", error.text);
    cli_protect_input(request, request->given[CLI_PLAN]);
    int status = probe_here(request, plan);
    free(plan.steps);
    return status;
}

const struct cli_verb cli_probe = {
    .name = "probe",
    .summary = "run a plan of allocations through the shim",
    .options = CLI_LAUNCH_OPTIONS | CLI_TAKES(CLI_PLAN) | CLI_TAKES(CLI_OUT) | CLI_TAKES(CLI_LOG) |
               CLI_TAKES(CLI_JSON),
    .details =
        "Shows what a set of flags does. It allocates by cudaMalloc under the shim, and gives as\n"
        "JSON the bytes reserved and allocated after each step. The steps are:\n"
        "  {\"op\":\"init\"}                  4 bytes, freed before a later alloc_small\n"
        "  {\"op\":\"alloc_small\",\"mb_per_block\":0.5,\"blocks\":4}\n"
        "  {\"op\":\"alloc_large\",\"mb\":8}\n"
        "  {\"op\":\"try_alloc\",\"mb\":0}      appends to try_alloc_ok\n"
        "  {\"op\":\"all_block_info\"}        appends each chunk's [size, address, is_free]\n"
        "  {\"op\":\"alloc\",\"bytes\":N}\n"
        "  {\"op\":\"free\",\"index\":K}        frees the K-th alloc step's block, from 0\n"
        "  {\"op\":\"release\"}               releases idle chunks\n",
    .examples =
        "  growpool probe --simulate --set auto_growth_chunk_size_in_mb=4 \\\n"
        "      --plan '[{\"op\":\"init\"},{\"op\":\"alloc_large\",\"mb\":1}]' --out result.json\n",
    .run = probe,
};
