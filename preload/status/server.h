/*
 * Answers `growpool top` and `growpool dump` (base/status_socket.h) from a background thread. The
 * thread blocks every signal, so the job's signals still go to the job's own threads.
 */
#pragma once

void gp_status_open(void);
/* At exit. */
void gp_status_close(void);
/* In a forked child, which would otherwise keep its parent's socket alive. */
void gp_status_abandon(void);
