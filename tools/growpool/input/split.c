#include "input/split.h"

#include "base/array.h"
#include "base/file.h"

#include <errno.h>
#include <unistd.h>

#define MAX_PROCESSES (1 << 16)
#define PENDING_BYTES (16 * GP_MIB) /* of all parts together */

static int scratch_file(void)
{
    int fd = gp_file_scratch();
    cli_check_scratch(fd < 0 ? errno : 0);
    return fd;
}

static void find_process(void *context, const struct gp_member *member)
{
    struct cli_part *part = context;
    if (member->type == GP_JSON_NUMBER && gp_token_is(member->key, "process"))
        part->process = member->number;
    else if (member->type == GP_JSON_NUMBER && gp_token_is(member->key, "rank"))
        part->rank = member->number;
    else if (member->type == GP_JSON_NUMBER && gp_token_is(member->key, "attempt"))
        part->attempt = member->number;
}

static void add_record(struct cli_split *split, struct cli_part *part,
                       const struct gp_record *record)
{
    struct gp_text *pending = &part->pending;

    gp_text_bytes(pending, record->json.text, record->json.length - 1);
    gp_text_put(pending, ",\"line\":");
    gp_text_decimal(pending, record->line);
    gp_text_put(pending, "}\n");
    cli_check_memory(!pending->failed);
    if (pending->length < PENDING_BYTES / split->count)
        return;

    cli_check_scratch(
        gp_file_write(split->spool, split->spool_length, pending->data, pending->length));
    cli_check_memory(GP_APPEND(part->extents, part->extent_count,
                               (struct cli_extent){split->spool_length, pending->length}));
    split->spool_length += pending->length;
    pending->length = 0;
}

bool cli_split(struct cli_split *split, struct gp_reader *merged, const struct cli_request *request)
{
    struct gp_record record;
    enum gp_status status;

    *split = (struct cli_split){.spool = scratch_file()};
    if (merged->processes > MAX_PROCESSES) {
        gp_input_fail(&merged->input, 1, "it has more than %d processes", MAX_PROCESSES);
        return false;
    }
    split->count = merged->processes;
    split->parts = cli_check_alloc(calloc(split->count, sizeof *split->parts));

    while ((status = gp_record_next(&merged->input, &record)) == GP_OK) {
        struct cli_part found = {.process = GP_UNLIMITED, .rank = GP_UNLIMITED, .is_seen = true};
        if (gp_record_members(&merged->input, &record, find_process, &found) != GP_OK)
            return false;
        if (found.process >= split->count) {
            gp_input_fail(&merged->input, record.line,
                          "the record belongs to none of the merged trace's processes");
            return false;
        }
        struct cli_part *part = &split->parts[found.process];
        if (!part->is_seen) { /* so this is its header */
            *part = found;
            part->is_chosen = cli_chooses(request, found.rank, found.attempt);
        }
        if (part->is_chosen)
            add_record(split, part, &record);
    }
    return status == GP_END;
}

int cli_split_extract(const struct cli_split *split, const struct cli_part *part)
{
    int fd = scratch_file();
    uint64_t length = 0;

    for (size_t i = 0; i < part->extent_count; i++) {
        struct cli_extent extent = part->extents[i];
        char *bytes = cli_check_alloc(malloc(extent.length));
        bool is_read = pread(split->spool, bytes, extent.length, (off_t)extent.offset) ==
                       (ssize_t)extent.length;
        cli_check_scratch(is_read ? gp_file_write(fd, length, bytes, extent.length) : EIO);
        length += extent.length;
        free(bytes);
    }
    cli_check_scratch(gp_file_write(fd, length, part->pending.data, part->pending.length));
    cli_check_scratch(lseek(fd, 0, SEEK_SET) == 0 ? 0 : errno);
    return fd;
}

void cli_split_destroy(struct cli_split *split)
{
    for (size_t i = 0; i < split->count; i++) {
        gp_text_destroy(&split->parts[i].pending);
        free(split->parts[i].extents);
    }
    free(split->parts);
    close(split->spool);
}
