/* File name patterns: %p is the pid, %h the host, %r the rank, %q{VAR} a variable, %% itself. */
#pragma once

#include "base/text.h"

bool gp_pattern_is_valid(const char *pattern);
/* Expands a valid pattern, as an absolute path: the job may change its directory later. */
void gp_pattern_path(struct gp_text *out, const char *pattern);
