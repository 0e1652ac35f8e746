/* Runs `growpool top` in this process, with stand-ins for the jobs' sockets and for NVML. */
#pragma once

/*
 * One job answers with `reply`, and the groups are those under the current folder. Aborts unless
 * the table is free of control characters, and the JSON and the metrics are well-formed.
 */
void check_top(const char *reply);
