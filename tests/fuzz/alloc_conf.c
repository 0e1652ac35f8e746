/*
 * The input is a job's PYTORCH_CUDA_ALLOC_CONF. What --compact and --own-tensors give PyTorch must
 * keep the job's settings, and put theirs in force.
 */
#include "fuzz.h"

#include "launch/launch.h"
#include "process/pytorch.h"
#include "process/pytorch_settings.h"

#include <setjmp.h>
#include <stdarg.h>
#include <unistd.h>

#define VARIABLE "PYTORCH_CUDA_ALLOC_CONF"

static char *given; /* to PyTorch */
static jmp_buf refusal;

static void give(const char *settings)
{
    free(given);
    given = strdup(settings);
}

/* Stand-ins for PyTorch, and for the rest of the shim and the command. */

static void set_settings(const void *string)
{
    give(*(const char *const *)string);
}

struct gp_pytorch_cache gp_pytorch_find_cache(void)
{
    void *unused = (void *)abort;
    return (struct gp_pytorch_cache){
        .allocator = unused,
        .methods.set_fraction = (uintptr_t)unused,
        .current_stream = unused,
        .handle_of = unused,
        .set_settings = set_settings,
        .knows_segment_size = true,
        .knows_rounding = true,
    };
}

void gp_callers_prepare_pytorch(struct gp_pytorch_methods methods)
{
    (void)methods;
}

static void set_variable(void *context, const char *name, const char *value)
{
    (void)context;
    if (strcmp(name, VARIABLE) == 0)
        give(value);
}

void cli_die(const char *format, ...)
{
    (void)format;
    longjmp(refusal, 1);
}

char *cli_format(const char *format, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, format);
    must(vasprintf(&text, format, arguments) >= 0);
    va_end(arguments);
    return text;
}

/* As PyTorch reads them: spaces do not count, and a key's last value prevails. */
static bool is_in_force(const char *key, const char *value)
{
    char *copy = strdup(given), *rest = copy, name[64], found[64];
    bool is_last = false;

    for (const char *setting; (setting = strsep(&rest, ","));)
        if (sscanf(setting, " %63[^: ] : %63[^ ]", name, found) == 2 && strcmp(name, key) == 0)
            is_last = strcmp(found, value) == 0;
    free(copy);
    return is_last;
}

static void check_compact(const char *theirs)
{
    size_t length = strlen(theirs);

    gp_pytorch_settings_apply(0);
    must(gp_pytorch_settings_replace(set_settings, theirs));
    while (length > 0 && strchr(", \t\r\n", theirs[length - 1]))
        length--;
    must(memmem(given, strlen(given), theirs, length) != NULL);
    must(is_in_force("large_segment_size_mb", "18") && is_in_force("max_split_size_mb", "19") &&
         is_in_force("max_non_split_rounding_mb", "18") &&
         is_in_force("garbage_collection_threshold", "0.0001"));
}

static void check_own_tensors(const char *theirs)
{
    char *variables[] = {cli_format(VARIABLE "=%s", theirs), NULL}, **before = environ;

    environ = variables;
    if (setjmp(refusal) == 0) {
        cli_own_tensors_variables((struct cli_setter){.set = set_variable});
        must(strstr(given, theirs) && strstr(given, "backend"));
        must(!is_in_force("backend", "native") && !is_in_force("expandable_segments", "True"));
    }
    environ = before;
    free(variables[0]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *theirs = text_of(data, size);

    check_compact(theirs);
    check_own_tensors(theirs);
    free(theirs);
    return 0;
}
