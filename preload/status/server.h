/*
 * Answers `growpool top` and `growpool dump` (base/status_socket.h), from a thread that sleeps
 * otherwise. It blocks every signal, so the job's handlers and masks mean what they did.
 */
#pragma once

void gp_status_open(void);
/* At exit. */
void gp_status_close(void);
/* In a forked child, which would otherwise keep its parent's socket alive. */
void gp_status_abandon(void);
