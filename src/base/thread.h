/* Threads of our own, inside somebody else's process. */
#pragma once

/* Starts a detached thread that takes none of the job's signals. 0, or the problem. */
int gp_thread_start(void *(*run)(void *), void *argument);
/* Sleeps for one turn of a polling loop. Unlike nanosleep(), it is no cancellation point. */
void gp_thread_pause(void);
