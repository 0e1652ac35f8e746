#include "process/pytorch_spill.h"

#include "base/message.h"

/* These two are constant once they are set. */
static const struct gp_pytorch_cache *spilling_cache;
static uint64_t spill_size;

static _Thread_local bool is_setting_fraction;
static _Atomic uint64_t true_totals[GP_MAX_DEVICES]; /* 0 unless the properties were enlarged */
static double our_fractions[GP_MAX_DEVICES];         /* as PyTorch reports them */

/* The start of a cudaDeviceProp, which is the same in every runtime. */
struct properties {
    char name[256], uuid[16], luid[8];
    unsigned luid_mask;
    size_t total;
};

static int get_properties(struct properties *properties, int device)
{
    __typeof__(get_properties) *forward = spilling_cache->get_properties.original;
    int error = forward(properties, device);

    gp_redirect_to(&spilling_cache->get_properties, get_properties); /* lazy binding undoes it */
    if (!error && device >= 0 && device < GP_MAX_DEVICES) {
        true_totals[device] = properties->total;
        properties->total += spill_size;
    }
    return error;
}

void gp_pytorch_spill_prepare(const struct gp_pytorch_cache *cache, uint64_t spill)
{
    spilling_cache = cache;
    spill_size = spill;
    if (cache->parse &&
        !(cache->get_properties.original && gp_redirect_to(&cache->get_properties, get_properties)))
        gp_say("--spill cannot lift this PyTorch's own cap, so its tensors may still be refused");
}

void gp_pytorch_spill_set_fraction(const struct gp_pytorch_cache *cache, int device,
                                   double fraction)
{
    void (*set)(void *allocator, double fraction, int device) = (void *)cache->methods.set_fraction;

    is_setting_fraction = true;
    set(cache->allocator, fraction, device);
    is_setting_fraction = false;
    if (true_totals[device] && cache->get_fraction)
        our_fractions[device] = cache->get_fraction(cache->allocator, device);
}

uint64_t gp_pytorch_spill_extra_total(void)
{
    return is_setting_fraction ? spill_size : 0;
}

void gp_pytorch_spill_keep_jobs_fraction(int device)
{
    const struct gp_pytorch_cache *cache = spilling_cache;
    double total = (double)true_totals[device];
    if (total == 0 || !cache->get_fraction)
        return;

    double fraction = cache->get_fraction(cache->allocator, device);
    if (fraction != our_fractions[device])
        gp_pytorch_spill_set_fraction(cache, device,
                                      fraction * total / (total + (double)spill_size));
}
