/* Why a request was refused. The shim says this at exit, and `growpool explain` afterwards. */
#pragma once

#include "flags/flags.h"
#include "trace/event.h"

enum gp_cause {
    GP_CAUSE_LIMIT,
    GP_CAUSE_OTHER_PROCESS,
    GP_CAUSE_FRAGMENTATION,       /* of the shim's pools, or the driver's */
    GP_CAUSE_CACHE_FRAGMENTATION, /* of a framework's cache */
    GP_CAUSE_FULL,
    GP_CAUSE_CACHE,
    GP_CAUSE_INJECTED,
};

struct gp_oom_explanation {
    enum gp_cause cause;
    const char *name; /* for scripts */
    const char *headline;
    char live[256]; /* by route */
    char arithmetic[400];
    char advice[400];
    char members[640];          /* the group's others that held memory; empty if none did */
    uint64_t least_spill;       /* a --spill, above the job's own, that serves the request; or 0 */
    const char *spill_replaces; /* words that name an option which has to go then; or "" */

    /* The rest is 0 unless a framework's cache is on and its tensors are known. */
    bool sees_tensors;
    uint64_t tensors, cached, other;
    char split[128];       /* those three, in words */
    uint64_t least_limit;  /* a gpu_memory_limit_mb, in bytes, that serves the request; or 0 */
    bool own_tensors_fits; /* the cache is fragmented, and --own-tensors would have room */
};

/* `refusal->oom_state` must not be NULL. `flags` are those that the job ran with. */
struct gp_oom_explanation gp_oom_explain(const struct gp_event *refusal,
                                         const struct gp_flags *flags);
