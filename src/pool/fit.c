#include "pool/fit.h"

#include <assert.h>
#include <float.h>
#include <string.h>

#define STEP_BITS 5
_Static_assert(GP_FIT_STEPS == 1 << STEP_BITS, "a bin is named by a size's leading bits");

/* The bin is the exponent and top mantissa bits of the size as a double: one instruction. */
static inline unsigned bin_of(uint64_t size)
{
    assert(size >= GP_FIT_STEPS && size <= 2 * GP_SIZE_MAX);
    double real = (double)(int64_t)size;
    uint64_t bits;
    memcpy(&bits, &real, sizeof bits);
    return (bits >> (DBL_MANT_DIG - 1 - STEP_BITS)) - (DBL_MAX_EXP - 1) * GP_FIT_STEPS;
}

/* Most spans are alone in their bin, and only for those does the bitmap change. */
void gp_fit_insert(struct gp_fit *fit, struct gp_span *span)
{
    unsigned bin = bin_of(span->size), word = bin / 64;

    if (fit->bins[bin]) {
        gp_spans_insert_by_size(&fit->bins[bin], span);
        return;
    }
    span->parent = span->child[0] = span->child[1] = NULL;
    fit->bins[bin] = span;
    fit->occupied[word] |= UINT64_C(1) << bin % 64;
    fit->words |= UINT64_C(1) << word;
}

void gp_fit_remove(struct gp_fit *fit, struct gp_span *span)
{
    unsigned bin = bin_of(span->size), word = bin / 64;

    if ((uintptr_t)span->parent | (uintptr_t)span->child[0] | (uintptr_t)span->child[1]) {
        gp_spans_remove(&fit->bins[bin], span);
        return;
    }
    fit->bins[bin] = NULL;
    fit->occupied[word] ^= UINT64_C(1) << bin % 64;
    fit->words ^= (uint64_t)(fit->occupied[word] == 0) << word;
}

static inline struct gp_span *first_above(const struct gp_fit *fit, unsigned bin)
{
    unsigned word = bin / 64;
    uint64_t occupied = fit->occupied[word] & ~UINT64_C(1) << bin % 64;
    if (!occupied) {
        uint64_t words = fit->words & ~UINT64_C(1) << word;
        if (!words)
            return NULL;
        word = __builtin_ctzll(words);
        occupied = fit->occupied[word];
    }
    return gp_spans_first(fit->bins[word * 64 + __builtin_ctzll(occupied)]);
}

GP_HOT struct gp_span *gp_fit_find(const struct gp_fit *fit, uint64_t size)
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

uint64_t gp_fit_largest(const struct gp_fit *fit)
{
    if (!fit->words)
        return 0;
    int word = 63 - __builtin_clzll(fit->words);
    const struct gp_span *span = fit->bins[64 * word + 63 - __builtin_clzll(fit->occupied[word])];
    while (span->child[1])
        span = span->child[1];
    return span->size;
}
