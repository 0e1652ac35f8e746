#include "status/sites.h"

#include "base/emit.h"
#include "pool/tensors.h"
#include "process/state.h"
#include "trace/format.h"
#include "tracing/tracer.h"

#include <stdlib.h>
#include <unistd.h>

#define MAX_JSON_ROWS   100
#define MAX_HOLDER_ROWS 5
#define MAX_LEAK_ROWS   10

static struct gp_sites growing_sites(const struct gp_summary *summary)
{
    return gp_summary_growing(summary, gp_frameworks_cache() != GP_NO_CACHE);
}

/* Not if a cache is on whose segments look like any other block. */
static bool sees_growth(const struct gp_summary *summary)
{
    return gp_frameworks_cache() == GP_NO_CACHE || summary->has_segments;
}

/* Also frees the rows. */
static void put_sites(struct gp_text *out, const char *key, const char *bytes_key,
                      struct gp_sites sites)
{
    gp_emit_array(out, key);
    for (size_t i = 0; i < gp_min(sites.count, MAX_JSON_ROWS) && sites.rows[i].amount.bytes; i++) {
        gp_emit_object(out, NULL);
        gp_emit_number(out, bytes_key, sites.rows[i].amount.bytes);
        gp_emit_number(out, "blocks", sites.rows[i].amount.blocks);
        gp_format_owner(out, sites.rows[i].owner);
        gp_emit_object_end(out);
    }
    gp_emit_array_end(out);
    out->failed |= sites.failed;
    free(sites.rows);
}

void gp_sites_describe(struct gp_text *out, const struct gp_gpu *gpu)
{
    const struct gp_summary *summary = gp_tracer_summary(gp_gpu_device(gpu));
    if (!summary)
        return;

    gp_emit_object(out, "sites");
    put_sites(out, "now", "bytes", gp_summary_holders(summary, GP_NOW));
    put_sites(out, "at_peak", "bytes", gp_summary_holders(summary, GP_AT_PEAK));
    if (sees_growth(summary))
        put_sites(out, "growing", "growth", growing_sites(summary));
    else
        gp_emit_raw(out, "growing", "null");
    if (summary->refused) {
        put_sites(out, "at_refusal", "bytes", gp_summary_holders(summary, GP_AT_REFUSAL));
        gp_emit_object(out, "refused");
        gp_format_owner(out, summary->refused);
        gp_emit_object_end(out);
    }
    gp_emit_object_end(out);
}

static void say_holders(const struct gp_summary *summary, enum gp_moment moment)
{
    struct gp_sites sites = gp_summary_holders(summary, moment);

    for (size_t i = 0; i < gp_min(sites.count, MAX_HOLDER_ROWS) && sites.rows[i].amount.bytes; i++)
        gp_say("  %12s  %s%s", GP_HUMAN(sites.rows[i].amount.bytes), sites.rows[i].owner->site,
               GP_CALLS(sites.rows[i].owner, 1));
    free(sites.rows);
}

void gp_sites_say_refusal(const struct gp_gpu *gpu)
{
    const struct gp_summary *summary = gp_tracer_summary(gp_gpu_device(gpu));
    if (!summary || !summary->refused)
        return;

    gp_say("  asked for by %s%s", summary->refused->site, GP_CALLS(summary->refused, 3));
    if (summary->peak > 0)
        gp_say("  the largest holders at that moment:");
    say_holders(summary, GP_AT_REFUSAL);
}

static void say_growing(const struct gp_summary *summary)
{
    struct gp_sites sites = growing_sites(summary);

    if (!sites.failed)
        gp_say(sites.count ? "  still growing after the warm-up:"
                           : "  nothing keeps growing after the warm-up");
    for (size_t i = 0; i < gp_min(sites.count, MAX_LEAK_ROWS); i++)
        gp_say("  %12s more  %s%s", GP_HUMAN(sites.rows[i].amount.bytes), sites.rows[i].owner->site,
               GP_CALLS(sites.rows[i].owner, 3));
    if (sites.count > MAX_LEAK_ROWS)
        gp_say("  and %zu more sites, which a dump lists", sites.count - MAX_LEAK_ROWS);
    free(sites.rows);
}

static bool reports_tensors(enum gp_cache cache)
{
    return cache == GP_CACHE_PYTORCH || cache == GP_CACHE_PADDLE;
}

void gp_sites_say_at_exit(const struct gp_gpu *gpu, bool was_refused)
{
    const struct gp_ledger *ledger = &gpu->ledger;
    const struct gp_summary *summary = gp_tracer_summary(ledger->device);
    enum gp_cache cache = gp_frameworks_cache();
    if (!summary || summary->peak == 0)
        return;

    if (reports_tensors(cache) && !summary->has_tensors)
        GP_SAY_ONCE(
            "%s reported no tensor, as happens with a static build or another allocator, so "
            "--tensors sees who made each CUDA allocation, and nothing inside its cache",
            gp_cache_names[cache]);
    if (!was_refused && summary->has_tensors)
        gp_say(
            "process %d, device %d: tensors peaked at %s, the job at %s reserved; other libraries "
            "hold %s. The largest holders at the peak:",
            getpid(), ledger->device, GP_HUMAN(ledger->tensors.peak),
            GP_HUMAN(gp_ledger_reserved_peak_ever(ledger)),
            GP_HUMAN(ledger->usage.requested.now - ledger->tensors.segments));
    else if (!was_refused)
        gp_say("process %d, device %d: live blocks peaked at %s. The largest holders at the peak:",
               getpid(), ledger->device, GP_HUMAN(summary->peak));
    if (!was_refused)
        say_holders(summary, GP_AT_PEAK);
    if (sees_growth(summary))
        say_growing(summary);
}

void gp_sites_say_coverage(struct gp_frameworks frameworks)
{
    bool has_jax = frameworks.caches & 1u << GP_CACHE_JAX;

    if (!gp_shim_flags->track_tensors)
        return;
    if (has_jax || frameworks.caches & 1u << GP_CACHE_CUPY)
        gp_say(
            "--tensors sees who makes each CUDA allocation, but not the arrays inside %s",
            has_jax
                ? "JAX's arena; with --own-tensors each array is an allocation"
                : "CuPy's cache; after cupy.cuda.set_allocator(None) each array is an allocation");
    else if (!frameworks.caches)
        gp_say(
            "no framework's cache is on, so --tensors sees who makes each CUDA allocation, but not "
            "which of them are tensors");
}
