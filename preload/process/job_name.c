#include "process/job_name.h"

#include "base/file.h"
#include "base/map.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct process {
    int pid, parent;
    uint64_t start_time; /* which tells it from an earlier process with that pid */
};

static struct gp_text read_about(int pid, const char *what)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, what);
    return gp_file_read(path);
}

/* proc(5): after the name in brackets come the state, the parent, 17 more fields and the time. */
static bool read_process(int pid, struct process *process)
{
    struct gp_text line = read_about(pid, "stat");
    char *fields[21], *rest = strrchr(gp_text_string(&line), ')');

    for (size_t i = 0; i < GP_COUNT(fields); i++)
        fields[i] = strsep(&rest, " ");
    bool is_known = fields[20];
    if (is_known)
        *process =
            (struct process){pid, (int)strtol(fields[2], NULL, 10), strtoull(fields[20], NULL, 10)};
    gp_text_destroy(&line);
    return is_known;
}

static bool was_started_with_limit(int pid)
{
    struct gp_text entries = read_about(pid, "environ");
    size_t offset = 0;
    bool is_found = false;

    for (const char *entry; !is_found && (entry = gp_text_next(&entries, '\0', &offset));)
        is_found = strstr(entry, "GROWPOOL_JOB_LIMIT_MB=") || strstr(entry, "FLAGS_job_limit_mb");
    gp_text_destroy(&entries);
    return is_found;
}

void gp_job_name_group(struct gp_flags *flags)
{
    struct process first = {.pid = getpid()};
    struct stat namespace = {0};

    if (flags->group[0] || !gp_limits_are_set(flags->job_limits))
        return;
    for (bool is_known = read_process(first.pid, &first);
         is_known && was_started_with_limit(first.parent);)
        is_known = read_process(first.parent, &first);
    stat("/proc/thread-self/ns/pid", &namespace);
    snprintf(flags->group, sizeof flags->group, GP_JOB_GROUP_FORMAT,
             gp_hash(gp_hash(gp_hash(namespace.st_ino) ^ first.start_time) ^ (uint64_t)first.pid));
}
