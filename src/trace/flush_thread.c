#include "trace/flush_thread.h"

#include "base/file.h"
#include "base/kept_fd.h"
#include "base/thread.h"

#include <errno.h>
#include <pthread.h>

int gp_trace_write(int fd, uint64_t offset, const struct gp_text *text)
{
    return gp_fd_is_kept(fd, GP_FD_TRACE) ? gp_file_write(fd, offset, text->data, text->length)
                                          : EBADF;
}

static void wait_for(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0)
        continue; /* a signal */
}

static void *write_batches(void *argument)
{
    struct gp_flush_thread *thread = argument;
    struct gp_text *batch = &thread->batch;

    pthread_setname_np(pthread_self(), "growpool-trace");
    for (;;) {
        wait_for(&thread->submitted);
        thread->error = gp_trace_write(thread->fd, thread->offset, batch);
        batch->length = 0;
        sem_post(&thread->written);
    }
    return NULL;
}

bool gp_flush_thread_start(struct gp_flush_thread *thread, size_t capacity)
{
    sem_init(&thread->submitted, 0, 0);
    sem_init(&thread->written, 0, 0);
    thread->started =
        gp_text_grow(&thread->batch, capacity) && gp_thread_start(write_batches, thread) == 0;
    if (!thread->started)
        gp_text_destroy(&thread->batch);
    return thread->started;
}

void gp_flush_thread_send(struct gp_flush_thread *thread, int fd, uint64_t offset,
                          struct gp_text *text)
{
    struct gp_text empty = thread->batch;

    thread->batch = *text;
    *text = empty;
    thread->fd = fd;
    thread->offset = offset;
    thread->busy = true;
    sem_post(&thread->submitted);
}

int gp_flush_thread_wait(struct gp_flush_thread *thread)
{
    if (!thread->busy)
        return 0;
    wait_for(&thread->written);
    thread->busy = false;
    return thread->error;
}
