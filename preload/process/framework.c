#include "process/framework.h"

#include "base/text.h"
#include "pool/pool.h"
#include "process/cupy.h"
#include "process/fork_gate.h"
#include "process/state.h"

#include <link.h>
#include <stdlib.h>

/* Both are extended globs. The values are exactly those that the framework acts on. */
struct setting {
    const char *variable, *values;
};

#define ASYNC_BACKEND "*backend*([[:space:]]):*([[:space:]])cudaMallocAsync*"

static const struct framework {
    const char *libraries;
    struct setting off;        /* each tensor is then a cudaMalloc */
    struct setting ordered[2]; /* or a cudaMallocAsync */
} frameworks[GP_CACHES] = {
    [GP_CACHE_PYTORCH] = {"*/libc10_cuda*.so",
                          {"PYTORCH_NO_CUDA_MEMORY_CACHING", "1"},
                          {{"PYTORCH_CUDA_ALLOC_CONF", ASYNC_BACKEND},
                           {"PYTORCH_ALLOC_CONF", ASYNC_BACKEND}}},
    [GP_CACHE_PADDLE] = {"*/@(libpaddle|libpaddle_inference|core_avx|core_noavx).so",
                         .off = {"FLAGS_use_system_allocator", "@(1|true|True|TRUE)"}},
    [GP_CACHE_JAX] = {"*/xla_cuda_plugin.so",
                      {"XLA_PYTHON_CLIENT_ALLOCATOR", "platform"},
                      {{"XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async"}}},
    [GP_CACHE_CUPY] = {.libraries = GP_CUPY_LIBRARY},
};

static _Atomic enum gp_cache known_cache;
static atomic_bool has_caching_framework;
static bool is_max_idle_undecided;

struct search {
    unsigned long long loads; /* the loader's count when this was found */
    bool begun;
    struct gp_frameworks found;
};

static bool is_set(struct setting setting)
{
    const char *value = setting.variable ? getenv(setting.variable) : NULL;
    return value && gp_glob_matches(setting.values, value);
}

static bool is_stream_ordered(enum gp_cache which, const struct gp_frameworks *found)
{
    if (which == GP_CACHE_PYTORCH && found->pytorch.backend != GP_BACKEND_UNKNOWN)
        return found->pytorch.backend == GP_BACKEND_ASYNC;
    return is_set(frameworks[which].ordered[0]) || is_set(frameworks[which].ordered[1]);
}

static int inspect(struct dl_phdr_info *library, size_t size, void *context)
{
    struct search *search = context;
    (void)size;

    if (!search->begun) {
        if (search->loads == library->dlpi_adds)
            return 1;
        *search = (struct search){.loads = library->dlpi_adds, .begun = true};
    }
    search->found.runtime |= gp_glob_matches("*/libcudart[.-]*", library->dlpi_name);
    for (enum gp_cache which = GP_NO_CACHE + 1; which < GP_CACHES; which++) {
        const struct framework *each = &frameworks[which];
        if (!gp_glob_matches(each->libraries, library->dlpi_name))
            continue;
        search->found.paddle |= which == GP_CACHE_PADDLE;
        if (which == GP_CACHE_PADDLE)
            search->found.paddle_library = library->dlpi_name;
        if (which == GP_CACHE_PYTORCH && search->found.pytorch.backend == GP_BACKEND_UNKNOWN)
            search->found.pytorch = gp_pytorch_inspect(library);
        if (is_set(each->off))
            continue;
        if (which != GP_CACHE_JAX) /* which has no flush */
            search->found.caching_framework = gp_cache_names[which];
        if (!is_stream_ordered(which, &search->found)) {
            search->found.cache = which;
            search->found.caches |= 1u << which;
        }
        search->found.paddle_pool |= which == GP_CACHE_PADDLE;
    }
    return 0;
}

struct gp_frameworks gp_frameworks_find(void)
{
    static _Thread_local struct search search;

    search.begun = false;
    gp_fork_gate_enter();
    dl_iterate_phdr(inspect, &search);
    gp_fork_gate_leave();
    return search.found;
}

static void warn_of_slack(const char *framework)
{
    struct gp_policy policy = gp_policy_from(gp_shim_flags);
    if (policy.growth[GP_LARGE] || policy.growth[GP_SMALL])
        GP_SAY_ONCE("%s caches GPU memory itself, so the pool sees its segments, not its tensors, "
                    "and a growth step saves few driver calls but adds slack",
                    framework);
}

/* A script that assigns one of these variables itself undoes what --own-tensors or --compact set.
 */
static void warn_of_caches(unsigned caches)
{
    static const struct {
        const char *variable, *value;
    } needs[GP_CACHES] = {
        [GP_CACHE_PYTORCH] = {"PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync"},
        [GP_CACHE_PADDLE] = {"FLAGS_use_system_allocator", "1"},
        [GP_CACHE_JAX] = {"XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async"},
    };
    static atomic_uint said;

    if (gp_shim_flags->compact)
        caches &= 1u << GP_CACHE_JAX;
    caches &= ~atomic_fetch_or(&said, caches);
    for (enum gp_cache which = GP_NO_CACHE + 1; which < GP_CACHES; which++) {
        if (!(caches & 1u << which) || !needs[which].variable)
            continue;
        const char *actual = getenv(needs[which].variable);
        gp_say("%s is off for %s, which keeps its own cache: the mode needs %s=%s at "
               "import, and the job has \"%.200s\"",
               gp_shim_flags->compact ? "--compact" : "--own-tensors", gp_cache_names[which],
               needs[which].variable, needs[which].value, actual ? actual : "");
    }
}

void gp_frameworks_note(struct gp_frameworks found, bool sets_max_idle)
{
    known_cache = found.cache;
    has_caching_framework = found.caching_framework;
    is_max_idle_undecided = sets_max_idle && !found.caching_framework;
    if (found.caching_framework)
        warn_of_slack(found.caching_framework);
    if (gp_shim_flags->stream_ordered)
        warn_of_caches(found.caches);
    if (gp_shim_flags->compact && found.paddle_pool &&
        !is_set((struct setting){"FLAGS_free_when_no_cache_hit", "@(1|true|True|TRUE)"}))
        gp_say("--compact does little for Paddle: the mode needs FLAGS_free_when_no_cache_hit=1 at "
               "import");
}

static int read_loads(struct dl_phdr_info *library, size_t size, void *loads)
{
    (void)size;
    *(unsigned long long *)loads = library->dlpi_adds;
    return 1;
}

/* A scan matches every library's name and reads PyTorch's file, so all threads share each one. */
static void scan_if_libraries_changed(bool is_learning)
{
    static _Atomic unsigned long long loads_scanned;
    unsigned long long loads = 0;

    gp_fork_gate_enter();
    dl_iterate_phdr(read_loads, &loads);
    gp_fork_gate_leave();
    if (loads == loads_scanned)
        return;

    struct gp_frameworks found = gp_frameworks_find();
    if (gp_shim_flags->stream_ordered)
        warn_of_caches(found.caches);
    if (is_learning)
        known_cache = found.cache;
    if (is_learning && found.caching_framework) {
        if (is_max_idle_undecided)
            warn_of_slack(found.caching_framework);
        has_caching_framework = true;
    }
    loads_scanned = loads;
}

bool gp_frameworks_rescan(void)
{
    bool is_learning = !has_caching_framework && (!known_cache || is_max_idle_undecided);

    /* Even the check takes the loader's lock, so it stops when there is nothing to learn or say. */
    if (is_learning || gp_shim_flags->stream_ordered)
        scan_if_libraries_changed(is_learning);
    return is_max_idle_undecided && has_caching_framework;
}

enum gp_cache gp_frameworks_cache(void)
{
    return known_cache;
}
