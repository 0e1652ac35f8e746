/* --own-tensors: each framework's own switch that makes it ask the driver for every tensor. */
#include "launch/launch.h"

#include <fnmatch.h>
#include <stdlib.h>

#define PYTORCH_VARIABLE "PYTORCH_CUDA_ALLOC_CONF"
#define PYTORCH_BACKEND  "backend:cudaMallocAsync"
#define COLON            "*([[:space:]]):*([[:space:]])"

/* Paddle takes these even with its pool switched off, and never uses them. */
static const char *const preallocations[] = {"small_pool_pre_alloc_in_mb",
                                             "large_pool_pre_alloc_in_mb"};

void cli_own_tensors_flags(struct gp_flags *flags)
{
    const struct gp_flag *serving = gp_flag_named("serve_stream_ordered");
    struct gp_error error;

    if (flags->compact)
        cli_die("--own-tensors conflicts with %s; drop one of them",
                flags->spill ? "--spill" : "--compact");
    if (!flags->stream_ordered && gp_flags_origin(flags, serving->name) != GP_FROM_DEFAULT)
        cli_die("--own-tensors conflicts with serve_stream_ordered=false");
    gp_flags_set(flags, serving, "true", GP_FROM_OPTION, serving->name, &error);
    if (gp_flags_origin(flags, "allocator_strategy") == GP_FROM_DEFAULT)
        gp_flags_assign(flags, "allocator_strategy=auto_growth", &error);
    if (gp_flags_origin(flags, "free_mode") == GP_FROM_DEFAULT)
        gp_flags_assign(flags, "free_mode=ordered", &error);
    for (size_t i = 0; i < GP_COUNT(preallocations); i++)
        if (gp_flags_origin(flags, preallocations[i]) == GP_FROM_FLAGS_VARIABLE)
            flags->origin[gp_flag_named(preallocations[i]) - gp_flag_table] = GP_FROM_OPTION;
}

/* Exits if the variable is set to something that does, or does not, match the extended glob. */
static void refuse(const char *name, const char *glob, bool if_matching)
{
    const char *value = getenv(name);
    if (value && *value && (fnmatch(glob, value, FNM_EXTMATCH) == 0) == if_matching)
        cli_die("--own-tensors conflicts with %s=%s, which chooses another allocator; drop one of "
                "them",
                name, value);
}

/*
 * PyTorch reads the first of its two names that is set, but up to 2.9 only the first can choose the
 * backend. So that one is always set, and has to carry what the user put in the second.
 */
static void set_pytorch(struct cli_setter setter)
{
    const char *name = PYTORCH_VARIABLE, *theirs = getenv(name);
    if (!theirs && getenv("PYTORCH_ALLOC_CONF"))
        theirs = getenv(name = "PYTORCH_ALLOC_CONF");

    refuse(name, "*@(backend" COLON "native|expandable_segments" COLON "True)*", true);
    refuse("PYTORCH_NO_CUDA_MEMORY_CACHING", "0", false);
    theirs = theirs ? theirs : "";
    char *merged = strstr(theirs, "backend")
                       ? cli_format("%s", theirs)
                       : cli_format(PYTORCH_BACKEND "%s%s", *theirs ? "," : "", theirs);
    setter.set(setter.context, PYTORCH_VARIABLE, merged);
    if (strcmp(name, PYTORCH_VARIABLE) != 0)
        setter.set(setter.context, name, merged);
    free(merged);
}

void cli_own_tensors_variables(struct cli_setter setter)
{
    refuse("XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async", false);
    refuse("FLAGS_use_system_allocator", "@(1|true|True|TRUE)", false);
    set_pytorch(setter);

    setter.set(setter.context, "XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async");
    if (!getenv("XLA_PYTHON_CLIENT_PREALLOCATE"))
        setter.set(setter.context, "XLA_PYTHON_CLIENT_PREALLOCATE", "false");

    setter.set(setter.context, "FLAGS_use_system_allocator", "1");
    for (size_t i = 0; i < GP_COUNT(preallocations); i++) {
        char name[GP_VARIABLE_MAX];
        if (getenv(
                gp_flag_variable(name, gp_flag_named(preallocations[i]), GP_FROM_FLAGS_VARIABLE)))
            setter.set(setter.context, name, "0");
    }
    gp_say(
        "with --own-tensors, PyTorch loses reduce-overhead compiling, tensor sharing between "
        "processes, MemPool, memory snapshots, the profiler's memory events, and all "
        "memory_stats (such as requested_bytes) but the allocated, active and reserved totals; "
        "Paddle loses CUDA graphs and memory_allocated; and cudaFree no longer waits for the GPU");
}
