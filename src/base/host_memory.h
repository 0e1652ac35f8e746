/* How much of the host's memory this process can still pin, by /proc and its cgroups. */
#pragma once

#include "base/base.h"

struct gp_host_room {
    uint64_t bytes;
    bool is_cgroups; /* a cgroup's limit is what decides it, not the host's available memory */
};

/*
 * A sixteenth of the host's memory and of each limit is left alone, up to 4 GiB. `pinned` is what
 * the process has pinned already, which not every driver charges to its cgroup. `root` is put
 * before every path, and is "" except in tests. What cannot be read sets no bound.
 */
struct gp_host_room gp_host_room(const char *root, uint64_t pinned);
