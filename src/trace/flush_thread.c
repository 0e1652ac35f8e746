#include "trace/flush_thread.h"

#include "base/file.h"
#include "base/thread.h"

#include <pthread.h>

static void await(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0)
        continue; /* a signal */
}

static void *deliver(void *argument)
{
    struct gp_flush_thread *courier = argument;
    struct gp_text *load = &courier->load;

    pthread_setname_np(pthread_self(), "growpool-trace");
    for (;;) {
        await(&courier->sent);
        courier->problem = gp_file_write(courier->fd, courier->offset, load->data, load->length);
        load->length = 0;
        sem_post(&courier->delivered);
    }
    return NULL;
}

bool gp_flush_thread_start(struct gp_flush_thread *courier, size_t room)
{
    sem_init(&courier->sent, 0, 0);
    sem_init(&courier->delivered, 0, 0);
    courier->started = gp_text_grow(&courier->load, room) && gp_thread_start(deliver, courier) == 0;
    if (!courier->started)
        gp_text_destroy(&courier->load);
    return courier->started;
}

void gp_flush_thread_send(struct gp_flush_thread *courier, int fd, uint64_t offset,
                          struct gp_text *text)
{
    struct gp_text empty = courier->load;

    courier->load = *text;
    *text = empty;
    courier->fd = fd;
    courier->offset = offset;
    courier->busy = true;
    sem_post(&courier->sent);
}

int gp_flush_thread_wait(struct gp_flush_thread *courier)
{
    if (!courier->busy)
        return 0;
    await(&courier->delivered);
    courier->busy = false;
    return courier->problem;
}
