/* The shim's background threads. */
#pragma once

/*
 * Starts a detached thread with all signals blocked, which does not keep the process alive after
 * the job's last thread. `run` may return, but must not call pthread_exit(). Returns 0 or an errno.
 */
int gp_thread_start(void *(*run)(void *), void *argument);
/* Sleeps for one turn of a polling loop. Unlike nanosleep(), it is no cancellation point. */
void gp_thread_pause(void);
