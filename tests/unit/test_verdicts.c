/* Verdicts on random refusals, checked against the figures that their own text gives. */
#include "rig.h"

#include "trace/oom_cause.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>

/* Whole MiB below 1 GiB are printed exactly. A quarter of these are 0, to reach the edges. */
static uint64_t up_to(uint64_t most)
{
    return random() % 4 ? random() % (most / MIB + 1) * MIB : 0;
}

static struct gp_event random_refusal(struct gp_oom_state *state)
{
    struct gp_event event = {GP_OP_REFUSAL, .size = MIB + up_to(random() % 2 ? 300 * MIB : 8 * MIB),
                             .reason = random() % 2 ? GP_OVER_LIMIT : GP_DEVICE_FULL,
                             .oom_state = state};

    *state = (struct gp_oom_state){100 * MIB + up_to(600 * MIB), GP_UNLIMITED,
                                   .cache = random() % GP_CACHES};
    uint64_t bound = state->capacity;
    if (event.reason == GP_OVER_LIMIT && random() % 4)
        bound = state->limit = state->capacity - up_to(state->capacity);
    state->reserved = bound - up_to(bound);
    state->available = state->capacity - state->reserved - up_to(state->capacity - state->reserved);
    uint64_t live = state->live[GP_PLAIN] = state->reserved - up_to(state->reserved);
    state->driver_idle = random() % 4 ? 0 : up_to(state->reserved - live);
    state->has_tensors = state->cache == GP_CACHE_PYTORCH || state->cache == GP_CACHE_PADDLE;
    if (state->has_tensors) {
        state->segments = live - up_to(live);
        state->tensors = state->segments - up_to(state->segments);
    }
    if (state->cache == GP_CACHE_PYTORCH && random() % 4) {
        state->expandable = random() % 2;
        state->for_tensor = event.size - (state->expandable ? 0 : up_to(event.size - MIB));
        event.api = state->expandable ? GP_API_TENSOR : GP_API_NONE;
    }
    return event;
}

/* The first size after `words`; UINT64_MAX if the text lacks them. */
static uint64_t size_after(const char *text, const char *words)
{
    char *at = strstr(text, words);
    if (!at)
        return UINT64_MAX;
    double number = strtod(strpbrk(at, "0123456789"), &at);
    return (uint64_t)number * (at[1] == 'M' ? MIB : 1);
}

static uint64_t sum_of_terms(const char *text)
{
    uint64_t sum = size_after(text, "");
    for (const char *at = text; (at = strstr(at, " + ")); at++)
        sum += size_after(at, "");
    return sum;
}

static void check_arithmetic(const struct gp_event *refusal, const struct gp_oom_explanation *why)
{
    const struct gp_oom_state *state = refusal->oom_state;
    const char *text = why->arithmetic;
    uint64_t total = size_after(text, " = ");
    uint64_t waste = strstr(text, " is held ") ? size_after(text, "; but ") : 0;
    uint64_t bound = refusal->reason == GP_OVER_LIMIT ? state->limit : state->capacity;

    cr_assert_eq(sum_of_terms(text), total, "%s", text);
    if (strcmp(why->name, "fragmentation") == 0) {
        uint64_t room = size_after(text, "within"), left = size_after(text, "more than the");
        cr_assert(total <= room && (room == bound || bound == GP_UNLIMITED), "%s", text);
        cr_assert(waste <= state->reserved, "%s", text);
        cr_assert(total + waste > room || strstr(text, "new segment") ||
                      total + waste + left == room,
                  "%s", text);
    } else if (strstr(text, "which is")) {
        cr_assert(total > bound && size_after(text, " over ") == bound, "%s", text);
        cr_assert_eq(size_after(text, "which is"), total - bound, "%s", text);
    } else {
        cr_assert(total <= bound, "%s", text);
    }
    if (why->cause == GP_CAUSE_FULL)
        cr_assert(refusal->size + 64 * MIB > state->available, "truly full: %s", text);
    if (why->sees_tensors)
        cr_assert_eq(why->tensors + why->cached + why->other, gp_oom_state_live(state));
}

static void check_advice(const struct gp_oom_state *state, const struct gp_oom_explanation *why,
                         const struct gp_flags *flags)
{
    bool is_fragmented = why->cause == GP_CAUSE_CACHE_FRAGMENTATION;

    if (strstr(why->advice, "expandable_segments:True"))
        cr_assert(is_fragmented && state->cache == GP_CACHE_PYTORCH && !state->expandable);
    if (strstr(why->advice, "--own-tensors"))
        cr_assert(!flags->stream_ordered && (is_fragmented || !state->has_tensors));
    if (strstr(why->advice, "use_virtual_memory_auto_growth"))
        cr_assert_eq(why->cause, GP_CAUSE_FRAGMENTATION);
    cr_assert(!state->has_tensors || why->cause != GP_CAUSE_CACHE);
    cr_assert(why->least_limit == 0 || why->least_limit > state->limit);
}

Test(verdicts, the_arithmetic_adds_up_and_the_advice_suits_the_job)
{
    struct gp_flags flags;
    struct gp_oom_state state;
    unsigned causes = 0;

    gp_flags_init(&flags);
    srandom(1);
    for (int i = 0; i < 50000; i++) {
        struct gp_event refusal = random_refusal(&state);
        flags.stream_ordered = random() % 4 == 0;
        struct gp_oom_explanation why = gp_oom_explain(&refusal, &flags);
        check_arithmetic(&refusal, &why);
        check_advice(&state, &why, &flags);
        causes |= 1u << why.cause;
    }
    cr_assert_eq(causes, (1u << GP_CAUSE_INJECTED) - 1);
}
