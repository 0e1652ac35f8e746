/*
 * Events as they were parsed, in a temporary file, so that a trace can be replayed many times for
 * one reading. One thread appends them all; then any number may read, each with its own cursor.
 */
#pragma once

#include "trace/event.h"

#define GP_EVENT_LOG_BUFFER (64 * GP_KIB)

/* The file has only those words of each entry that differ from the entry before. */
union gp_log_entry {
    struct {
        struct gp_event event;
        uint64_t line;
    };
    uint64_t words[sizeof(struct gp_event) / sizeof(uint64_t) + 1];
};

struct gp_event_log {
    int fd;
    int error; /* the first errno */
    uint64_t count, length;
    union gp_log_entry last;
    size_t pending;
    char buffer[GP_EVENT_LOG_BUFFER];
};

struct gp_log_cursor {
    const struct gp_event_log *log;
    uint64_t count, offset; /* of entries given, and of the buffer's start in the file */
    union gp_log_entry entry;
    struct gp_oom_state oom_state;
    size_t at, end;
    char buffer[GP_EVENT_LOG_BUFFER];
};

void gp_event_log_open(struct gp_event_log *log);
/* The event's scope is left out. */
void gp_event_log_append(struct gp_event_log *log, const struct gp_event *event, uint64_t line);
/* Call it after the last event. Returns 0, or the first errno since the log was opened. */
int gp_event_log_flush(struct gp_event_log *log);
void gp_event_log_close(struct gp_event_log *log);

void gp_log_cursor_init(struct gp_log_cursor *cursor, const struct gp_event_log *log);
/* Sets `cursor->entry`. GP_OK, GP_END, or GP_INVALID if the file cannot be read. */
enum gp_status gp_log_cursor_next(struct gp_log_cursor *cursor);
