/* gpu_memory_limit_mb and job_limit_mb: how they are written, and what they leave on a device. */
#include "flags/value.h"

#include <stdlib.h>

/* A bare context takes about half of this on a large GPU; kernels and stacks take the rest. */
#define USUAL_OVERHEAD GP_GIB

#define OTHERS GP_MAX_DEVICES /* the entry "*" */

static bool parse_limit(const char *text, struct gp_limit *limit)
{
    *limit = (struct gp_limit){0};
    return gp_parse_percent(text, &limit->percent) ? limit->percent > 0
                                                   : gp_parse_size(text, GP_MIB, &limit->bytes);
}

/* Reads "DEVICE:", and returns what follows; or NULL. */
static const char *parse_device(const char *text, long *device)
{
    char *end;
    text += strspn(text, " ");
    *device = strtol(text, &end, 10);
    if (*text == '*') {
        *device = OTHERS;
        text++;
    } else if (*text >= '0' && *text <= '9' && *device < GP_MAX_DEVICES) {
        text = end;
    } else {
        return NULL;
    }
    text += strspn(text, " ");
    return *text == ':' || *text == '=' ? text + 1 : NULL;
}

bool gp_limits_parse(struct gp_limit limits[static GP_MAX_DEVICES], char *text)
{
    struct gp_limit read[OTHERS + 1] = {0};
    bool named[OTHERS + 1] = {0};
    long device;

    /* Every entry of a list names its device, or "1,5" could pass for one. */
    if (!strpbrk(text, ":=")) {
        if (!parse_limit(text, &read[OTHERS]))
            return false;
        text = NULL;
    }
    for (const char *entry; (entry = strsep(&text, ","));) {
        const char *limit = parse_device(entry, &device);
        if (!limit || named[device] || !parse_limit(limit, &read[device]))
            return false;
        named[device] = true;
    }
    for (device = 0; device < GP_MAX_DEVICES; device++)
        limits[device] = read[named[device] ? device : OTHERS];
    return true;
}

static bool same(struct gp_limit a, struct gp_limit b)
{
    return a.bytes == b.bytes && a.percent == b.percent;
}

static void print_limit(struct gp_text *out, struct gp_limit limit)
{
    gp_text_real(out, limit.percent > 0 ? limit.percent : (double)limit.bytes / GP_MIB);
    gp_text_put(out, limit.percent > 0 ? "%" : "");
}

void gp_limits_print(struct gp_text *out, const struct gp_limit limits[static GP_MAX_DEVICES],
                     void (*put_word)(struct gp_text *, const char *))
{
    struct gp_limit others = limits[GP_MAX_DEVICES - 1];
    struct gp_text list = {0};

    for (int device = 0; device < GP_MAX_DEVICES; device++) {
        if (same(limits[device], others))
            continue;
        gp_text_decimal(&list, device);
        gp_text_put(&list, ":");
        print_limit(&list, limits[device]);
        gp_text_put(&list, ",");
    }
    bool is_number = list.length == 0 && others.percent == 0;
    gp_text_put(&list, list.length ? "*:" : "");
    print_limit(&list, others);
    (is_number ? gp_text_put : put_word)(out, gp_text_string(&list));
    gp_text_destroy(&list);
}

bool gp_flags_have_percent_limit(const struct gp_flags *flags)
{
    for (int device = 0; device < GP_MAX_DEVICES; device++)
        if (flags->limits[device].percent > 0 || flags->job_limits[device].percent > 0)
            return true;
    return false;
}

bool gp_limits_are_set(const struct gp_limit limits[static GP_MAX_DEVICES])
{
    for (int device = 0; device < GP_MAX_DEVICES; device++)
        if (limits[device].bytes > 0 || limits[device].percent > 0)
            return true;
    return false;
}

bool gp_flags_have_limit(const struct gp_flags *flags)
{
    return gp_limits_are_set(flags->limits) || gp_limits_are_set(flags->job_limits);
}

static uint64_t budget_of(const struct gp_flags *flags, struct gp_limit limit, uint64_t capacity)
{
    uint64_t overhead = 0;

    if (limit.percent > 0 && capacity > 0) {
        /* In whole MiB, which hides that NVML and CUDA give the capacity a little differently. */
        limit.bytes = (uint64_t)((double)capacity / GP_MIB * limit.percent / 100) * GP_MIB;
        overhead = gp_min(USUAL_OVERHEAD, limit.bytes / 2);
    } else if (limit.bytes == 0) {
        return GP_UNLIMITED;
    }
    if (flags->overhead != GP_UNLIMITED)
        overhead = flags->overhead;
    return gp_max(gp_excess(limit.bytes, overhead), 1); /* to many readers, 0 means no limit */
}

uint64_t gp_flags_job_budget(const struct gp_flags *flags, int device, uint64_t capacity)
{
    return budget_of(flags, flags->job_limits[device], capacity);
}

uint64_t gp_flags_budget(const struct gp_flags *flags, int device, uint64_t capacity)
{
    return gp_min(budget_of(flags, flags->limits[device], capacity),
                  gp_flags_job_budget(flags, device, capacity));
}
