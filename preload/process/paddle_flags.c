#include "process/paddle_flags.h"

#include "base/pages.h"
#include "driver/lookup.h"
#include "flags/paddle.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

_Static_assert(GP_FLAGS_MAX <= 64, "a set of flags is a uint64_t");

/* Since 2.6, Paddle exports each flag as the variable paddle_flags::FLAGS_name. */
static bool exports(void *library, const char *name)
{
    char symbol[2 * GP_VARIABLE_MAX];
    snprintf(symbol, sizeof symbol, "_ZN12paddle_flags%zuFLAGS_%sE",
             strlen("FLAGS_") + strlen(name), name);
    return gp_next_dlsym()(library, symbol) != NULL;
}

static bool lacks(void *library, const struct gp_flag *flag)
{
    static const char *const since_3[] = {"small_pool_", "large_pool_", "use_auto_growth_v2",
                                          "use_cuda_malloc_async_allocator", "dump_chunk_info"};

    /* A Paddle that exports none of them is taken for an older one. */
    for (size_t i = 0; i < GP_COUNT(since_3); i++)
        if (strncmp(flag->name, since_3[i], strlen(since_3[i])) == 0)
            return !exports(library, flag->name);
    /* allocator_strategy is in every release, under a symbol that depends on the C++ ABI. */
    return flag->type != GP_FLAG_CHOICE && exports(library, "free_idle_chunk") &&
           !exports(library, flag->name);
}

uint64_t gp_paddle_find_missing_flags(struct gp_frameworks frameworks)
{
    void *library =
        frameworks.paddle_pool ? dlopen(frameworks.paddle_library, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    uint64_t missing = 0;
    char name[GP_VARIABLE_MAX];

    if (!library)
        return 0;
    for (size_t i = 0; i < gp_flag_count; i++) {
        const struct gp_flag *flag = &gp_flag_table[i];
        if (flag->paddle && getenv(gp_flag_variable(name, flag, GP_FROM_FLAGS_VARIABLE)) &&
            !getenv(gp_flag_variable(name, flag, GP_FROM_OWN_VARIABLE)) && lacks(library, flag))
            missing |= UINT64_C(1) << i;
    }
    dlclose(library);
    dlerror();
    return missing;
}

void gp_paddle_warn(struct gp_frameworks frameworks, uint64_t missing)
{
    struct gp_flags *all = frameworks.paddle ? gp_pages_get(sizeof *all) : NULL;
    struct gp_paddle_fix fix;
    char name[GP_VARIABLE_MAX];

    if (!all)
        return;
    gp_flags_init(all);
    gp_flags_read_environment(all, GP_PEEK_ALL, &fix.problem);
    for (size_t i = 0; i < gp_flag_count; i++) {
        const struct gp_flag *flag = &gp_flag_table[i];
        if (missing >> i & 1)
            gp_say("this Paddle has no FLAGS_%s, so nothing applies it; the shim would apply %s",
                   flag->name, gp_flag_variable(name, flag, GP_FROM_OWN_VARIABLE));
        else if (gp_paddle_disagrees(all, flag, frameworks.paddle_pool, &fix))
            gp_say("%s", fix.problem.text);
    }
    gp_pages_put(all, sizeof *all);
}
