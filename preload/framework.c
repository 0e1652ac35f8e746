#include "framework.h"

#include "base/base.h"

#include <fnmatch.h>
#include <link.h>
#include <stdlib.h>

static const struct framework {
    const char *name;
    const char *libraries;  /* an extended glob */
    const char *off_switch; /* a variable */
    const char *off_values; /* exactly those that the framework takes as true; a glob */
    bool is_paddle;
} frameworks[] = {
    {"PyTorch", "*/libc10_cuda*.so", "PYTORCH_NO_CUDA_MEMORY_CACHING", "1", false},
    {"Paddle", "*/@(libpaddle|libpaddle_inference|core_avx|core_noavx).so",
     "FLAGS_use_system_allocator", "@(1|true|True|TRUE)", true},
    {"CuPy", "*/cupy/cuda/memory.*so", NULL, NULL, false},
};

struct search {
    unsigned long long loads; /* the loader's count when this was found */
    bool begun;
    struct gp_frameworks found;
};

static bool is_switched_off(const struct framework *framework)
{
    const char *value = framework->off_switch ? getenv(framework->off_switch) : NULL;
    return value && fnmatch(framework->off_values, value, FNM_EXTMATCH) == 0;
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
    for (const struct framework *each = frameworks; each < frameworks + GP_COUNT(frameworks);
         each++) {
        if (fnmatch(each->libraries, library->dlpi_name, FNM_EXTMATCH) != 0 ||
            is_switched_off(each))
            continue;
        search->found.cache = each->name;
        search->found.paddle_pool |= each->is_paddle;
    }
    return 0;
}

struct gp_frameworks gp_frameworks_find(void)
{
    static _Thread_local struct search search;

    search.begun = false;
    dl_iterate_phdr(inspect, &search);
    return search.found;
}
