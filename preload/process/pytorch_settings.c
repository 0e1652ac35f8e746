#include "process/pytorch_settings.h"

#include "base/message.h"
#include "base/text.h"
#include "process/pytorch_spill.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define DEFEATED "--compact does nothing for PyTorch: "
#define BLANKS   "*([[:space:]])" /* which PyTorch skips */

/* PyTorch collects garbage only under a memory fraction, and from 2.10 only under one below 1. */
#define FRACTION 0.999999

static struct gp_pytorch_cache cache; /* constant once `state` has passed APPLYING */
static bool may_spill; /* likewise; gp_shim_flags is NULL until the first allocation */
static _Atomic enum {
    NOT_ASKED,
    APPLYING,
    DECLINED,
    APPLIED
} state;
static char *_Atomic jobs_settings; /* the latest that the job has given */
static _Atomic uint64_t devices_with_fraction;

static bool has(const char *settings, const char *key, const char *value)
{
    char glob[160];
    snprintf(glob, sizeof glob, "?(*,)" BLANKS "%s" BLANKS ":" BLANKS "%s" BLANKS "?(,*)", key,
             value);
    return gp_glob_matches(glob, settings);
}

static void add(struct gp_text *merged, const char *theirs, const char *key, const char *value)
{
    char setting[64];

    if (has(theirs, key, "*") && !has(theirs, key, value))
        gp_say("--compact replaces the job's %s with %s", key, value);
    snprintf(setting, sizeof setting, "%s%s:%s", merged->length ? "," : "", key, value);
    gp_text_put(merged, setting);
}

static void add_ours(struct gp_text *merged, const char *theirs)
{
    /* Small tensors share segments of this size, which is otherwise 20. Larger ones stay whole.
     * Common sizes are a power of two times 1, 3 or 9, and all of those fill 18 well. */
    if (cache.knows_segment_size)
        add(merged, theirs, "large_segment_size_mb", "18");
    /* Above the segment size, or a private pool would never reuse a segment that has emptied. */
    add(merged, theirs, "max_split_size_mb", cache.knows_segment_size ? "19" : "21");
    if (cache.knows_segment_size && cache.knows_rounding)
        add(merged, theirs, "max_non_split_rounding_mb", "18");
    add(merged, theirs, "garbage_collection_threshold", "0.0001");
}

/* Ours come last, to prevail; and first, to stay in force if one of theirs makes PyTorch throw. */
static void merge(struct gp_text *merged, const char *theirs)
{
    size_t length = strlen(theirs);

    while (length > 0 && strchr(", \t\r\n", theirs[length - 1]))
        length--;
    add_ours(merged, "");
    if (length == 0)
        return;
    gp_text_put(merged, ",");
    gp_text_bytes(merged, theirs, length);
    add_ours(merged, theirs);
}

/* A std::string of libstdc++. Both ABIs begin with a pointer to the characters. */
struct string {
    const char *characters;
    size_t length, capacity, unused;
};

/* In the old ABI, this precedes the characters. A count of -1 keeps a copy from sharing them. */
struct old_string_header {
    size_t length, capacity;
    int references;
    _Alignas(size_t) char characters[];
};

static void give(const char *theirs)
{
    struct gp_text merged = {0};

    merge(&merged, theirs);
    size_t length = merged.length;
    struct old_string_header *header = merged.failed ? NULL : malloc(sizeof *header + length + 1);
    if (header) {
        *header = (struct old_string_header){length, length, -1};
        memcpy(header->characters, gp_text_string(&merged), length + 1);
        struct string string = {header->characters, length, length, 0};
        if (cache.set_settings)
            cache.set_settings(&string);
        else
            cache.parse(cache.config(), &string);
    }
    free(header);
    gp_text_destroy(&merged);
}

/* From malloc(), or NULL if there are none. */
static char *take_jobs_settings(void)
{
    if (cache.config)
        cache.config(); /* which parses the environment, through our hook */
    char *given = atomic_exchange(&jobs_settings, NULL);
    const char *variable = given || cache.config ? NULL : getenv("PYTORCH_CUDA_ALLOC_CONF");
    return variable ? strdup(variable) : given;
}

static bool expands_segments(const char *settings)
{
    bool expands = has(settings, "expandable_segments", "True");
    if (expands)
        GP_SAY_ONCE(DEFEATED "the job has set expandable_segments:True; %s",
                    may_spill ? "its tensors cannot spill until you unset that"
                              : "drop one of the two");
    return expands;
}

bool gp_pytorch_asks_to_expand(void)
{
    const char *settings = getenv("PYTORCH_CUDA_ALLOC_CONF");

    settings = settings ? settings : getenv("PYTORCH_ALLOC_CONF");
    return settings && has(settings, "expandable_segments", "True");
}

static bool can_apply(const char *settings)
{
    if (!cache.allocator)
        gp_say(DEFEATED "the job has replaced its native allocator");
    else if (!(cache.set_settings || cache.parse) || !cache.current_stream || !cache.handle_of)
        gp_say(DEFEATED "this release's allocator is not as expected");
    else if (!cache.methods.set_fraction)
        gp_say(DEFEATED "its libc10_cuda is stripped of its symbols, unlike that of PyPI's wheels");
    else
        return !expands_segments(settings);
    return false;
}

void gp_pytorch_settings_apply(uint64_t spill)
{
    __typeof__(+state) expected = NOT_ASKED;

    if (!atomic_compare_exchange_strong(&state, &expected, APPLYING))
        return;
    cache = gp_pytorch_find_cache();
    may_spill = spill > 0;
    char *settings = take_jobs_settings();
    bool applies = can_apply(settings ? settings : "");
    if (applies && spill)
        gp_pytorch_spill_prepare(&cache, spill);
    if (applies) {
        gp_callers_prepare_pytorch(cache.methods);
        give(settings ? settings : "");
    }
    free(settings);
    state = applies ? APPLIED : DECLINED;
}

bool gp_pytorch_settings_replace(const void *function, const char *settings)
{
    if (state != APPLIED ||
        function != (cache.parse ? (void *)cache.parse : (void *)cache.set_settings))
        return false;
    expands_segments(settings);
    give(settings);
    return true;
}

void gp_pytorch_settings_note(const char *settings)
{
    free(atomic_exchange(&jobs_settings, strdup(settings)));
}

void gp_pytorch_settings_note_query(int device)
{
    if (state == APPLIED && cache.set_settings && gp_caller() == GP_CALLER_PYTORCH_SET_FRACTION)
        devices_with_fraction |= UINT64_C(1) << device;
}

void gp_pytorch_settings_follow_growth(int device)
{
    __typeof__(+state) expected = NOT_ASKED;

    if (state == NOT_ASKED && atomic_compare_exchange_strong(&state, &expected, DECLINED))
        gp_say(DEFEATED "its allocator was initialised before the mode was set, or not by PyTorch");
    if (state != APPLIED)
        return;
    if (cache.parse && cache.get_fraction ? cache.get_fraction(cache.allocator, device) >= 1
                                          : !(devices_with_fraction >> device & 1)) {
        devices_with_fraction |= UINT64_C(1) << device;
        gp_pytorch_spill_set_fraction(&cache, device, FRACTION);
    }
    gp_pytorch_spill_keep_jobs_fraction(device);
}

bool gp_pytorch_current_stream(int device, CUstream *stream)
{
    if (state != APPLIED)
        return false;
    struct gp_c10_stream current = cache.current_stream((int8_t)device);
    *stream = cache.handle_of(&current);
    return true;
}
