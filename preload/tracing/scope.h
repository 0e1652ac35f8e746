/* Each thread's stack of named scopes, which label its events in the trace. */
#pragma once

/* The calling thread's scopes as "outer/inner", or NULL if it has none. */
const char *gp_scope_label(void);
