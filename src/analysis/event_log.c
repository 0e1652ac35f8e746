#include "analysis/event_log.h"

#include "base/file.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* In the file, an entry is a mask of its changed words, those words, and any oom_state. */
typedef uint32_t word_mask;
#define HAS_OOM_STATE ((word_mask)1 << 31)
#define LONGEST_ENTRY (sizeof(word_mask) + sizeof(union gp_log_entry) + sizeof(struct gp_oom_state))
_Static_assert(sizeof(union gp_log_entry) / sizeof(uint64_t) < 32, "each word needs a bit");

/* What the next entry is compared with. */
static void predict_next(union gp_log_entry *entry)
{
    entry->event.seq++;
    entry->line++;
    entry->event.oom_state = NULL;
}

void gp_event_log_open(struct gp_event_log *log)
{
    *log = (struct gp_event_log){.fd = gp_file_scratch()};
    if (log->fd < 0) /* a container may have no folder to write in */
        log->fd = memfd_create("growpool-events", MFD_CLOEXEC);
    log->error = log->fd < 0 ? errno : 0;
}

int gp_event_log_flush(struct gp_event_log *log)
{
    if (!log->error)
        log->error = gp_file_write(log->fd, log->length, log->buffer, log->pending);
    log->length += log->pending;
    log->pending = 0;
    return log->error;
}

void gp_event_log_append(struct gp_event_log *log, const struct gp_event *event, uint64_t line)
{
    union gp_log_entry entry = {.event = *event, .line = line};
    word_mask mask = event->oom_state ? HAS_OOM_STATE : 0;

    if (log->pending + LONGEST_ENTRY > sizeof log->buffer)
        gp_event_log_flush(log);
    char *start = log->buffer + log->pending, *at = start + sizeof mask;

    entry.event.scope = NULL;
    entry.event.oom_state = NULL;
    predict_next(&log->last);
    for (size_t i = 0; i < GP_COUNT(entry.words); i++) {
        bool has_changed = entry.words[i] != log->last.words[i];
        memcpy(at, &entry.words[i], sizeof(uint64_t));
        at += has_changed * sizeof(uint64_t);
        mask |= (word_mask)has_changed << i;
    }
    if (event->oom_state)
        at = mempcpy(at, event->oom_state, sizeof *event->oom_state);
    memcpy(start, &mask, sizeof mask);
    log->pending += at - start;
    log->last = entry;
    log->count++;
}

void gp_event_log_close(struct gp_event_log *log)
{
    if (log->fd >= 0)
        close(log->fd);
}

void gp_log_cursor_init(struct gp_log_cursor *cursor, const struct gp_event_log *log)
{
    *cursor = (struct gp_log_cursor){.log = log};
}

/* Has the buffer hold the next entry whole. */
static bool fill(struct gp_log_cursor *cursor)
{
    const struct gp_event_log *log = cursor->log;

    if (cursor->end - cursor->at >= LONGEST_ENTRY || cursor->offset + cursor->end == log->length)
        return true;
    cursor->offset += cursor->at;
    cursor->at = 0;
    cursor->end = gp_min(sizeof cursor->buffer, log->length - cursor->offset);
    return pread(log->fd, cursor->buffer, cursor->end, (off_t)cursor->offset) ==
           (ssize_t)cursor->end;
}

enum gp_status gp_log_cursor_next(struct gp_log_cursor *cursor)
{
    union gp_log_entry *entry = &cursor->entry;
    word_mask mask;

    if (cursor->count == cursor->log->count)
        return GP_END;
    if (!fill(cursor))
        return GP_INVALID;

    const char *at = cursor->buffer + cursor->at;
    memcpy(&mask, at, sizeof mask);
    at += sizeof mask;
    predict_next(entry);
    for (word_mask rest = mask & ~HAS_OOM_STATE; rest; rest &= rest - 1, at += sizeof(uint64_t))
        memcpy(&entry->words[__builtin_ctz(rest)], at, sizeof(uint64_t));
    if (mask & HAS_OOM_STATE) {
        entry->event.oom_state = memcpy(&cursor->oom_state, at, sizeof cursor->oom_state);
        at += sizeof cursor->oom_state;
    }
    cursor->at = at - cursor->buffer;
    cursor->count++;
    return GP_OK;
}
