/*
 * A thread that writes one batch of text while its user gathers the next, so that an allocation
 * does not wait for the disk. It has one user at a time, and lasts as long as the process. It is
 * safe to wait on a zeroed one.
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

/* gp_file_write() for the trace, on any thread. EBADF if the job has closed `fd`. */
int gp_trace_write(int fd, uint64_t offset, const struct gp_text *text);

/* For batches of up to `capacity` bytes. */
bool gp_flush_thread_start(struct gp_flush_thread *thread, size_t capacity);
/* Swaps `text` for an empty buffer, and writes it. Call gp_flush_thread_wait() first. */
void gp_flush_thread_send(struct gp_flush_thread *thread, int fd, uint64_t offset,
                          struct gp_text *text);
/* Waits for the write; `fd` must stay open until then. Returns 0 or an errno. */
int gp_flush_thread_wait(struct gp_flush_thread *thread);
