#include "trace/writer.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/pattern.h"
#include "trace/format.h"

#include <errno.h>
#include <unistd.h>

/* Room for the event that crosses the batch size, so that the buffer never grows again. */
#define EVENT_ROOM 4096

void gp_writer_abandon(struct gp_writer *writer)
{
    if (writer->fd >= 0)
        close(writer->fd);
    writer->fd = -1;
}

static void flush(struct gp_writer *writer)
{
    int saved_errno = errno;
    struct gp_text *pending = &writer->pending;
    int cancellable;

    /* A thread cancelled in write() would keep our locks for good. */
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellable);
    int problem = pending->failed
                      ? ENOMEM
                      : gp_file_write(writer->fd, writer->written, pending->data, pending->length);

    writer->written += pending->length;
    pending->length = 0;
    if (problem) {
        gp_say("cannot write the trace %s: %s; the job goes on untraced",
               gp_text_string(&writer->path), strerror(problem));
        gp_writer_abandon(writer);
    }
    pthread_setcancelstate(cancellable, NULL);
    errno = saved_errno;
}

static void append(struct gp_writer *writer, struct gp_event *event, uint64_t seq)
{
    event->seq = seq;
    event->time_ns = gp_now_ns() - writer->origin_ns;
    if (writer->as_array)
        gp_text_put(&writer->pending, ",");
    gp_format_event(&writer->pending, event);
    gp_text_put(&writer->pending, "\n");
}

/* Writes what is pending and the end record, then steps back so that a late event replaces it. */
static void flush_with_end(struct gp_writer *writer)
{
    size_t before = writer->pending.length;
    append(writer, &(struct gp_event){.op = GP_OP_END}, writer->seq + 1);
    if (writer->as_array)
        gp_text_put(&writer->pending, "]\n");

    off_t end_length = (off_t)(writer->pending.length - before);
    flush(writer);
    if (writer->fd >= 0 && lseek(writer->fd, -end_length, SEEK_CUR) >= 0)
        writer->written -= end_length;
}

static bool ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

bool gp_writer_open(struct gp_writer *writer, const struct gp_flags *flags, const char *process,
                    uint64_t origin_ns)
{
    struct gp_text name = {0};
    *writer = (struct gp_writer){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .origin_ns = origin_ns,
        .batch = flags->trace_buffer,
    };
    gp_pattern_path(&name, flags->trace_file);
    writer->fd = gp_file_create(gp_text_string(&name), &writer->path);
    if (writer->fd < 0)
        gp_say("cannot create the trace %s: %s; the job goes on untraced",
               gp_text_string(&writer->path), gp_file_problem(errno));
    gp_text_destroy(&name);
    if (writer->fd < 0)
        return false;

    writer->as_array = ends_with(gp_text_string(&writer->path), ".json");
    gp_text_grow(&writer->pending, writer->batch + EVENT_ROOM);
    gp_text_put(&writer->pending, writer->as_array ? "[" : "");
    gp_format_opening(&writer->pending, GP_TRACE_FORMAT, process);
    gp_text_put(&writer->pending, "}\n");
    flush(writer);
    return writer->fd >= 0;
}

void gp_writer_put(struct gp_writer *writer, struct gp_event *event)
{
    pthread_mutex_lock(&writer->lock);
    if (writer->fd >= 0) {
        append(writer, event, ++writer->seq);
        if (writer->ended)
            flush_with_end(writer);
        else if (writer->pending.length >= writer->batch)
            flush(writer);
    }
    pthread_mutex_unlock(&writer->lock);
}

void gp_writer_end(struct gp_writer *writer)
{
    /* A signal handler that calls exit() may have interrupted the thread that holds the lock. */
    struct timespec deadline = gp_timespec(gp_clock_ns(CLOCK_REALTIME) + 2 * GP_NS_PER_S);
    if (pthread_mutex_timedlock(&writer->lock, &deadline) != 0)
        return;
    if (writer->fd >= 0 && !writer->ended)
        flush_with_end(writer);
    writer->ended = true;
    pthread_mutex_unlock(&writer->lock);
}

void gp_writer_destroy(struct gp_writer *writer)
{
    gp_writer_abandon(writer);
    gp_text_destroy(&writer->pending);
    gp_text_destroy(&writer->path);
}
