/*
 * Where --compact gives each framework its settings, and where a member of a group begins to watch
 * PyTorch's private pools. Otherwise these hooks only forward.
 */
#include "driver/lookup.h"
#include "process/interposed.h"
#include "process/pytorch.h"
#include "process/pytorch_pools.h"
#include "process/pytorch_settings.h"
#include "startup.h"

#include <dlfcn.h>
#include <unistd.h>

/* PyTorch's initialisation of CUDA calls this, and next initialises the allocator. */
#define COUNT_DEVICES "_ZN3c104cuda28device_count_ensure_non_zeroEv"

/* A std::string begins with a pointer to its characters. */
typedef int count_function(void);
typedef void set_function(const char *const *settings);
typedef void parse_function(void *config, const char *const *settings);

count_function gp_pytorch_count_devices __asm__(COUNT_DEVICES);
set_function gp_pytorch_set_settings __asm__(GP_C10_SET_SETTINGS);
set_function gp_pytorch_set_settings_old_abi __asm__(GP_C10_SET_SETTINGS_OLD_ABI);
parse_function gp_pytorch_parse_settings __asm__(GP_C10_PARSE);

int gp_pytorch_count_devices(void)
{
    static struct gp_interposed hook = {.symbol = COUNT_DEVICES};
    count_function *forward = gp_interposed_find(&hook, __builtin_return_address(0));
    int count = forward();

    const struct gp_flags *flags = gp_startup_get_flags();
    bool is_compact = flags && flags->compact, has_group = flags && flags->group[0];
    uint64_t spill = flags ? flags->spill : 0;
    gp_startup_put_flags(flags);

    if (spill || has_group)
        gp_pytorch_pools_watch();
    if (is_compact)
        gp_pytorch_settings_apply(spill);
    return count;
}

static void set_settings(set_function *forward, const char *const *settings)
{
    if (gp_pytorch_settings_replace(forward, *settings))
        return;
    forward(settings);
    gp_pytorch_settings_note(*settings);
}

void gp_pytorch_set_settings(const char *const *settings)
{
    static struct gp_interposed hook = {.symbol = GP_C10_SET_SETTINGS};
    set_settings(gp_interposed_find(&hook, __builtin_return_address(0)), settings);
}

void gp_pytorch_set_settings_old_abi(const char *const *settings)
{
    static struct gp_interposed hook = {.symbol = GP_C10_SET_SETTINGS_OLD_ABI};
    set_settings(gp_interposed_find(&hook, __builtin_return_address(0)), settings);
}

void gp_pytorch_parse_settings(void *config, const char *const *settings)
{
    static struct gp_interposed hook = {.symbol = GP_C10_PARSE};
    parse_function *forward = gp_interposed_find(&hook, __builtin_return_address(0));

    if (gp_pytorch_settings_replace(forward, *settings))
        return;
    forward(config, settings);
    gp_pytorch_settings_note(*settings);
}

static bool environment_mentions(const char *word)
{
    for (char **entry = environ; entry && *entry; entry++)
        if (strcasestr(*entry, word) &&
            (!strncmp(*entry, "FLAGS_", 6) || !strncmp(*entry, "GROWPOOL_", 9)))
            return true;
    return false;
}

/* Paddle and JAX read their settings from the environment at import, before any call comes to us.
 */
__attribute__((constructor)) static void set_variables(void)
{
    if (!(environment_mentions("compact") || environment_mentions("spill")) ||
        !gp_startup_is_compact())
        return;

    /* libc's, since a shell has a setenv() of its own, which must not run before its main(). */
    int (*set)(const char *, const char *, int) = gp_next_dlsym()(RTLD_NEXT, "setenv");
    set("FLAGS_free_when_no_cache_hit", "1", false);
    set("XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async", false);
    set("XLA_PYTHON_CLIENT_PREALLOCATE", "false", false);
}
