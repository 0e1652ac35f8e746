/* Why a request was refused. The shim says this at exit, and `growpool explain` afterwards. */
#pragma once

#include "flags/flags.h"
#include "trace/event.h"

enum gp_cause {
    GP_CAUSE_LIMIT,
    GP_CAUSE_OTHER_PROCESS,
    GP_CAUSE_FRAGMENTATION,
    GP_CAUSE_FULL,
    GP_CAUSE_CACHE,
    GP_CAUSE_INJECTED,
};

struct gp_oom_explanation {
    enum gp_cause cause;
    const char *name; /* for scripts */
    const char *headline, *advice;
    char live[256]; /* by route */
    char arithmetic[320];
};

/* `refusal->oom_state` must not be NULL. `flags` are those that the job ran with. */
struct gp_oom_explanation gp_oom_explain(const struct gp_event *refusal,
                                         const struct gp_flags *flags);
