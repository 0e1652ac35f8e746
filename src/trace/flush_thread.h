/*
 * A thread that writes one batch of text while its user gathers the next, so that an allocation
 * does not wait for the disk. It has one user at a time, and lasts as long as the process. A zeroed
 * courier has not started, and has nothing to wait for.
 */
#pragma once

#include "base/text.h"

#include <semaphore.h>

struct gp_flush_thread {
    sem_t submitted, written;
    bool started, busy;

    /* The thread's, while it is busy. */
    struct gp_text batch;
    uint64_t offset;
    int fd, error;
};

/* For batches of up to `room` bytes. */
bool gp_flush_thread_start(struct gp_flush_thread *thread, size_t capacity);
/* Takes the text, for gp_file_write(), and leaves an empty one. Call gp_flush_thread_wait() first.
 */
void gp_flush_thread_send(struct gp_flush_thread *thread, int fd, uint64_t offset,
                          struct gp_text *text);
/* Until what was sent is written; `fd` must stay open so long. 0, or the problem. */
int gp_flush_thread_wait(struct gp_flush_thread *thread);
