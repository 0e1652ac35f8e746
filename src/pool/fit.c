#include "pool/fit.h"

#include <assert.h>

#define STEP_BITS 5
_Static_assert(GP_FIT_STEPS == 1 << STEP_BITS, "a bin is named by a size's leading bits");

static unsigned bin_of(uint64_t size)
{
    assert(size >= GP_FIT_STEPS && size <= 2 * GP_SIZE_MAX);
    unsigned octave = 63 - __builtin_clzll(size);
    return octave * GP_FIT_STEPS + (size >> (octave - STEP_BITS)) % GP_FIT_STEPS;
}

void gp_fit_insert(struct gp_fit *fit, struct gp_span *span)
{
    unsigned bin = bin_of(span->size), octave = bin / GP_FIT_STEPS;
    gp_spans_insert_by_size(&fit->bins[bin], span);
    fit->steps[octave] |= UINT32_C(1) << bin % GP_FIT_STEPS;
    fit->octaves |= UINT64_C(1) << octave;
}

void gp_fit_remove(struct gp_fit *fit, struct gp_span *span)
{
    unsigned bin = bin_of(span->size), octave = bin / GP_FIT_STEPS;
    gp_spans_remove(&fit->bins[bin], span);
    /* Without branches: whether a bin empties is close to a coin toss. */
    fit->steps[octave] &= ~((uint32_t)(fit->bins[bin] == NULL) << bin % GP_FIT_STEPS);
    fit->octaves &= ~((uint64_t)(fit->steps[octave] == 0) << octave);
}

static struct gp_span *first_above(const struct gp_fit *fit, unsigned bin)
{
    unsigned octave = bin / GP_FIT_STEPS;
    uint32_t steps = fit->steps[octave] & ~UINT32_C(1) << bin % GP_FIT_STEPS;
    if (!steps) {
        uint64_t octaves = fit->octaves & ~UINT64_C(1) << octave;
        if (!octaves)
            return NULL;
        octave = __builtin_ctzll(octaves);
        steps = fit->steps[octave];
    }
    return gp_spans_first(fit->bins[octave * GP_FIT_STEPS + __builtin_ctz(steps)]);
}

struct gp_span *gp_fit_find(const struct gp_fit *fit, uint64_t size)
{
    unsigned bin = bin_of(size);
    struct gp_span *span = gp_spans_smallest_fit(fit->bins[bin], size);
    return span ? span : first_above(fit, bin);
}

struct gp_span *gp_fit_next(const struct gp_fit *fit, const struct gp_span *span)
{
    struct gp_span *next = gp_spans_next(span);
    return next ? next : first_above(fit, bin_of(span->size));
}
