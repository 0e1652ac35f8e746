/* The input is the contents of the files in `names`, with a form feed after each. */
#include "fuzz.h"

#include "base/host_memory.h"

#include <stdio.h>
#include <sys/stat.h>

static const char *const folders[] = {"host", "host/proc", "host/proc/self", "host/cg",
                                      "host/cg/job"};
static const char *const names[] = {
    "host/proc/meminfo",
    "host/proc/self/cgroup",
    "host/proc/self/mountinfo",
    "host/cg/memory.stat",
    "host/cg/memory.max",
    "host/cg/job/memory.high",
    "host/cg/memory.current",
    "host/cg/memory.limit_in_bytes",
    "host/cg/memory.usage_in_bytes",
};

static void write_files(char *contents)
{
    for (size_t i = 0; i < GP_COUNT(folders); i++)
        mkdir(folders[i], 0700);
    for (size_t i = 0; i < GP_COUNT(names); i++) {
        const char *text = strsep(&contents, "\f");
        remove(names[i]); /* ext4 would write a file out when it is truncated */
        FILE *file = text ? fopen(names[i], "we") : NULL;
        must(!text || (file && fputs(text, file) >= 0 && fclose(file) == 0));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = text_of(data, size);

    if (!strstr(text, "..")) { /* which would lead out of the folder */
        write_files(text);
        struct gp_host_room before = gp_host_room("host", 0), after = gp_host_room("host", GP_GIB);
        /* A GiB of pinned pages takes at most that much room, and only a cgroup's. */
        must(after.bytes <= before.bytes && before.bytes - after.bytes <= GP_GIB);
        must(after.bytes == before.bytes || after.is_cgroups);
    }
    free(text);
    return 0;
}
