#include "cli/content.h"

#include "base/file.h"
#include "read/file_type.h"
#include "read/reader.h"
#include "trace/format.h"

#include <unistd.h>

#define START_BYTES (64 * GP_KIB)

const char *cli_content_name(enum cli_content content)
{
    static const char *const names[] = {
        [CLI_JOB_TRACE] = "a trace",
        [CLI_JOB_DUMP] = "a dump",
        [CLI_SNAPSHOT] = "a snapshot or another pickle",
        [CLI_ARCHIVE] = "an archive",
        [CLI_RMM_LOG] = "an RMM log",
        [CLI_MERGED_TRACE] = "a merged trace",
        [CLI_EXPORTED_TRACE] = "a trace",
        [CLI_REQUESTED_DUMP] = "a dump",
    };
    return names[content];
}

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* The shim puts the comma before each record of an array; `export` puts it after. */
static bool is_exported(const char *start)
{
    const char *line_end = strchr(start, '\n');
    return starts_with(start, "[{\"format\":") && line_end && line_end[-1] == ',';
}

/* A file's first bytes tell most kinds, even if the rest is huge or damaged. */
static enum cli_content content_by_start(const char *start)
{
    static const char *const archives[] = {"\xfd\x37zXZ", "\x28\xb5\x2f\xfd", "BZh", "PK\3\4"};
    const char *first = start + strspn(start, " \t\r\n\xef\xbb\xbf");

    if (*start == '\x80')
        return CLI_SNAPSHOT;
    for (size_t i = 0; i < GP_COUNT(archives); i++)
        if (starts_with(start, archives[i]))
            return CLI_ARCHIVE;
    if (starts_with(start, "Thread,Time,Action,"))
        return CLI_RMM_LOG;
    if ((*first != '{' && *first != '[') || gp_is_verb_result(first))
        return CLI_UNRELATED;
    if (strstr(start, "\"" GP_TRACE_FORMAT "\""))
        return is_exported(start) ? CLI_EXPORTED_TRACE : CLI_JOB_TRACE;
    if (strstr(start, "\"" GP_DUMP_FORMAT "\""))
        return CLI_JOB_DUMP;
    if (strstr(start, "\"device_traces\"") || strstr(start, "\"segment_type\""))
        return CLI_SNAPSHOT;
    return CLI_UNRELATED;
}

/* On request a job also writes its own dump_file, which the dump names. */
static bool is_requested_dump(const json_t *dump, const struct stat *file)
{
    struct stat own;
    return strcmp(gp_json_text(dump, "occasion"), "request") == 0 &&
           !(stat(gp_json_text(dump, "file"), &own) == 0 && gp_file_is_same(&own, file));
}

static enum cli_content content_by_header(const struct gp_reader *reader, const struct stat *file)
{
    if (reader->is_dump)
        return is_requested_dump(reader->header, file) ? CLI_REQUESTED_DUMP : CLI_JOB_DUMP;
    if (reader->processes)
        return CLI_MERGED_TRACE;
    if (strcmp(reader->format, GP_RMM_FORMAT) == 0)
        return CLI_RMM_LOG;
    return strcmp(reader->format, GP_SNAPSHOT_FORMAT) == 0 ? CLI_SNAPSHOT : CLI_JOB_TRACE;
}

enum cli_content cli_content_of(const char *path, struct gp_error *why)
{
    static char start[START_BYTES + 1];
    static struct gp_reader reader;
    struct stat about;

    gzFile file = stat(path, &about) == 0 && S_ISREG(about.st_mode) ? gzopen(path, "rbe") : NULL;
    if (!file)
        return CLI_UNKNOWN;
    int length = gzread(file, start, START_BYTES);
    gzclose(file);
    if (length <= 0)
        return about.st_size > 0 ? CLI_ARCHIVE : CLI_UNKNOWN;
    start[length] = '\0';

    /* This is one record, so the reader would parse all of it before refusing it. */
    if (starts_with(start, "{\"displayTimeUnit\":")) {
        gp_fail(why, "%s is an export for Perfetto", path);
        return CLI_UNRELATED;
    }
    enum cli_content content = content_by_start(start);
    bool needs_header =
        content == CLI_UNRELATED || content == CLI_JOB_TRACE || content == CLI_JOB_DUMP;
    if (needs_header && gp_reader_open(&reader, path, -1, 0, why) == GP_OK) {
        content = content_by_header(&reader, &about);
        gp_reader_close(&reader);
    }
    return content;
}
