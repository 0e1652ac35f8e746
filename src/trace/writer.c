#include "trace/writer.h"

#include "base/cancel.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/kept_fd.h"
#include "base/pattern.h"
#include "base/run_counters.h"
#include "trace/format.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* Room for the event that crosses the batch size, so that no event makes the buffer grow. */
#define EVENT_ROOM 4096
/* Kept free in each part, for the end and the frees that come after it. */
#define END_ROOM 1024
/* With a smaller buffer, waking the flush thread costs about as much as the write. */
#define MIN_BACKGROUND_BUFFER (64 * GP_KIB)

void gp_writer_abandon(struct gp_writer *writer)
{
    gp_fd_close(&writer->fd, GP_FD_TRACE);
}

static void stop_tracing(struct gp_writer *writer, int error)
{
    if (writer->fd >= 0)
        gp_say("cannot write the trace %s: %s; the job goes on untraced",
               gp_text_string(&writer->path),
               error == EBADF ? "the job closed its descriptor" : strerror(error));
    gp_writer_abandon(writer);
}

static void write_pending(struct gp_writer *writer, bool in_background)
{
    GP_CANCEL_GUARD();
    struct gp_text *pending = &writer->pending;
    uint64_t offset = writer->written;

    int error = gp_flush_thread_wait(&writer->flush_thread);
    if (!error && pending->failed)
        error = ENOMEM;

    writer->written += pending->length;
    if (!error && in_background)
        gp_flush_thread_send(&writer->flush_thread, writer->fd, offset, pending);
    else if (!error)
        error = gp_trace_write(writer->fd, offset, pending);
    pending->length = 0;
    if (error)
        stop_tracing(writer, error);
}

/* Afterwards everything is in the file, and the flush thread is idle. */
static void flush(struct gp_writer *writer)
{
    write_pending(writer, false);
}

static void append(struct gp_writer *writer, const struct gp_event *event)
{
    if (writer->as_array)
        gp_text_put(&writer->pending, ",");
    gp_format_event(&writer->pending, NULL, event);
    gp_text_put(&writer->pending, "\n");
}

/* Appends a definition and its dependencies, unless this part has it. They take `user`'s time. */
static void define(struct gp_writer *writer, struct gp_definition *definition,
                   const struct gp_event *user)
{
    if (!definition || definition->part == writer->part)
        return;
    for (size_t i = 0; i < definition->need_count; i++)
        define(writer, definition->needs[i], user);
    definition->part = writer->part;
    append(writer, &(struct gp_event){definition->op, .carried = user->carried,
                                      .seq = user->carried ? 0 : ++writer->seq,
                                      .time_ns = user->time_ns, .definition = definition});
}

static void append_new(struct gp_writer *writer, struct gp_event *event)
{
    define(writer, event->definition, event);
    event->seq = ++writer->seq;
    append(writer, event);
}

/* Writes what is pending and the end record, then steps back so that a late event replaces it. */
static void flush_with_end(struct gp_writer *writer)
{
    size_t before = writer->pending.length;
    append(writer, &(struct gp_event){GP_OP_END, .seq = writer->seq + 1,
                                      .time_ns = gp_now_ns() - writer->origin_ns});
    if (writer->as_array)
        gp_text_put(&writer->pending, "]\n");

    off_t end_length = (off_t)(writer->pending.length - before);
    flush(writer);
    if (writer->fd >= 0 && lseek(writer->fd, -end_length, SEEK_CUR) >= 0)
        writer->written -= end_length;
}

static void put_peaks(struct gp_text *out, const struct gp_level peaks[static GP_MAX_DEVICES])
{
    gp_emit_array(out, "earlier_peaks");
    for (int device = 0; device < GP_MAX_DEVICES; device++) {
        if (!peaks[device].reserved)
            continue;
        gp_emit_object(out, NULL);
        gp_emit_number(out, "device", device);
        gp_emit_number(out, "requested", peaks[device].requested);
        gp_emit_number(out, "reserved", peaks[device].reserved);
        gp_emit_object_end(out);
    }
    gp_emit_array_end(out);
}

static void begin_part(struct gp_writer *writer)
{
    struct gp_text *out = &writer->pending;
    struct gp_live_event *each;

    writer->written = 0;
    if (writer->as_array)
        gp_emit_array(out, NULL);
    gp_format_opening(out, GP_TRACE_FORMAT);
    gp_emit_raw(out, NULL, writer->process);
    if (++writer->part > 1) {
        gp_emit_number(out, "part", writer->part);
        gp_emit_number(out, "first_seq", writer->seq + 1);
        gp_emit_string(out, "previous", basename(gp_text_string(&writer->old_path)));
        put_peaks(out, writer->live_set.peaks);
    }
    gp_emit_object_end(out);
    gp_text_put(out, "\n");
    TAILQ_FOREACH (each, &writer->live_set.events, link) {
        each->event.carried = true;
        define(writer, each->event.definition, &each->event);
        append(writer, &each->event);
        if (out->length >= GP_MIB)
            flush(writer);
    }
    flush(writer);

    /* Leave room beyond the carried events, or the job would do little but rotate parts. */
    writer->part_limit =
        gp_max(writer->part_size, writer->written + writer->written / 2 + EVENT_ROOM);
    if (writer->part > 1 && writer->part_limit > writer->part_size)
        GP_SAY_ONCE("the live blocks alone take %s to describe, so the trace passes trace_max_mb",
                    GP_HUMAN(writer->written));
}

/* Creates an empty file of that name, or a numbered one, to rename over. Returns 0 or an errno. */
static int create_placeholder(struct gp_text *path, const char *suffix, struct gp_text *created)
{
    struct gp_text name = {0};
    gp_text_put(&name, gp_text_string(path));
    gp_text_put(&name, suffix);
    int fd = gp_file_create(gp_text_string(&name), created), error = fd < 0 ? errno : 0;
    gp_text_destroy(&name);
    if (fd >= 0)
        close(fd);
    return error;
}

/* Whether `path` is still our file. The size guards against a reused inode. */
static bool is_named(const struct stat *ours, struct gp_text *path)
{
    struct stat named;
    return lstat(gp_text_string(path), &named) == 0 && gp_file_is_same(ours, &named) &&
           ours->st_size == named.st_size;
}

/* Picks new names if our files were moved away, so as not to overwrite others. 0 or an errno. */
static int ensure_own_names(struct gp_writer *writer)
{
    struct stat part;
    if (fstat(writer->fd, &part) != 0)
        return errno;

    int error =
        is_named(&part, &writer->path) ? 0 : create_placeholder(&writer->path, "", &writer->path);
    if (!error && !is_named(&writer->old, &writer->old_path))
        error = create_placeholder(&writer->path, ".old", &writer->old_path);
    if (!error && lstat(gp_text_string(&writer->path), &writer->old) != 0)
        error = errno;
    return error;
}

/*
 * Starts a new part. The trace's path names a valid part even if the job is killed. 0 or an errno.
 */
static int rotate(struct gp_writer *writer)
{
    char temp_path[PATH_MAX];
    int error = ensure_own_names(writer);
    if (error)
        return error;

    const char *path = gp_text_string(&writer->path), *old_path = gp_text_string(&writer->old_path);
    unlink(old_path);
    int fd = gp_file_create_temp(path, temp_path);
    if (fd < 0)
        return errno;
    gp_fd_close(&writer->fd, GP_FD_TRACE);
    writer->fd = gp_fd_keep(fd, GP_FD_TRACE);
    begin_part(writer);
    if (writer->fd >= 0 && link(path, old_path) != 0)
        rename(path, old_path); /* where there are no hard links */
    if (writer->fd >= 0 && rename(temp_path, path) == 0)
        return 0;
    error = errno;
    unlink(temp_path);
    return error;
}

static void start_next_part(struct gp_writer *writer)
{
    GP_CANCEL_GUARD();

    gp_text_put(&writer->pending, writer->as_array ? "]\n" : "");
    flush(writer);
    int error = writer->fd >= 0 ? rotate(writer) : 0;
    if (error)
        stop_tracing(writer, error);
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
    struct stat about;

    *writer = (struct gp_writer){
        .lock = GP_LOCK_INITIALIZER(GP_RANK_LEAF),
        .process = process,
        .origin_ns = origin_ns,
        .batch = flags->trace_buffer,
    };
    gp_live_set_init(&writer->live_set);
    gp_pattern_path(&name, flags->trace_file);
    writer->fd = gp_fd_keep(gp_file_create(gp_text_string(&name), &writer->path), GP_FD_TRACE);
    if (writer->fd < 0)
        gp_say("cannot create the trace %s: %s; the job goes on untraced",
               gp_text_string(&writer->path), gp_file_strerror(errno));
    else
        gp_run_counters_add_trace(gp_text_string(&writer->path),
                                  writer->path.length != name.length);
    gp_text_destroy(&name);
    if (writer->fd < 0)
        return false;

    bool has_parts = flags->trace_max && fstat(writer->fd, &about) == 0 && S_ISREG(about.st_mode);
    writer->part_size = has_parts ? flags->trace_max / 2 : GP_UNLIMITED;
    writer->as_array = ends_with(gp_text_string(&writer->path), ".json");
    /* A kill loses both the flush thread's batch and ours, so each has half of the buffer. */
    if (writer->batch >= MIN_BACKGROUND_BUFFER &&
        gp_flush_thread_start(&writer->flush_thread, writer->batch / 2))
        writer->batch = writer->batch / 2 - EVENT_ROOM;
    gp_text_grow(&writer->pending, writer->batch + EVENT_ROOM);
    begin_part(writer);
    return writer->fd >= 0;
}

static void put(struct gp_writer *writer, struct gp_event *event)
{
    uint64_t seq = writer->seq;
    size_t before = writer->pending.length;

    event->time_ns = gp_now_ns() - writer->origin_ns;
    append_new(writer, event);
    uint64_t size = writer->written + writer->pending.length + END_ROOM;
    if (GP_UNLIKELY(size > writer->part_limit) && !writer->ended) {
        writer->seq = seq;
        writer->pending.length = before;
        start_next_part(writer);
        append_new(writer, event);
    }
    if (writer->part_size != GP_UNLIMITED && !gp_live_set_feed(&writer->live_set, event))
        writer->pending.failed = true;

    size_t gathered = writer->pending.length;
    if (writer->ended)
        flush_with_end(writer);
    else if (gathered >= writer->batch || writer->pending.failed)
        write_pending(writer,
                      writer->flush_thread.started && gathered <= writer->batch + EVENT_ROOM);
}

void gp_writer_put(struct gp_writer *writer, struct gp_event *event)
{
    gp_lock(&writer->lock);
    if (writer->fd >= 0)
        put(writer, event);
    gp_unlock(&writer->lock);
}

void gp_writer_end(struct gp_writer *writer)
{
    if (!gp_lock_within(&writer->lock, 2))
        return;
    if (writer->fd >= 0 && !writer->ended)
        flush_with_end(writer);
    writer->ended = true;
    gp_unlock(&writer->lock);
}
