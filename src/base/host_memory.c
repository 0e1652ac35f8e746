#include "base/host_memory.h"

#include "base/file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* One version of cgroups: how to find its memory controller, and what that calls things. */
struct version {
    const char *membership; /* a glob for its line in /proc/self/cgroup */
    const char *mount;      /* a glob for the end of its line in mountinfo */
    const char *limits[2], *usage;
    const char *anonymous, *files[2]; /* keys of memory.stat */
};

static const struct version versions[] = {
    {"*[:,]memory?(,*):/*",
     "* - cgroup *[ ,]memory?(,*)",
     {"memory.limit_in_bytes"},
     "memory.usage_in_bytes",
     "total_rss ",
     {"total_active_file ", "total_inactive_file "}},
    {"0::/*",
     "* - cgroup2 *",
     {"memory.max", "memory.high"},
     "memory.current",
     "anon ",
     {"active_file ", "inactive_file "}},
};

/* A file, line by line. One that cannot be opened has no lines. */
struct lines {
    struct gp_text text;
    size_t offset;
    char *line;
};

static struct lines open_lines(const char *folder, const char *name)
{
    char *path;
    if (asprintf(&path, "%s/%s", folder, name) < 0)
        return (struct lines){0};
    struct lines lines = {.text = gp_file_read(path)};
    free(path);
    return lines;
}

static bool next_line(struct lines *lines)
{
    return (lines->line = gp_text_next(&lines->text, '\n', &lines->offset));
}

/* The number after `key`, on the first line that begins with it. */
static uint64_t read_number(const char *folder, const char *name, const char *key,
                            uint64_t otherwise)
{
    struct lines lines = open_lines(folder, name);
    uint64_t number = otherwise;

    while (next_line(&lines)) {
        if (strncmp(lines.line, key, strlen(key)) != 0)
            continue;
        char *start = lines.line + strlen(key), *end;
        uint64_t value = strtoull(start, &end, 10);
        number = end > start ? gp_min(value, GP_SIZE_MAX) : otherwise;
        break;
    }
    gp_text_destroy(&lines.text);
    return number;
}

static uint64_t spare(uint64_t total, uint64_t unused)
{
    return gp_excess(unused, gp_min(total / 16, 4 * GP_GIB));
}

static uint64_t room_in_cgroup(const char *folder, const struct version *version, uint64_t pinned)
{
    uint64_t limit = GP_SIZE_MAX, cache = 0;

    for (size_t i = 0; i < GP_COUNT(version->limits) && version->limits[i]; i++)
        limit = gp_min(limit, read_number(folder, version->limits[i], "", GP_SIZE_MAX));
    if (limit == GP_SIZE_MAX)
        return GP_UNLIMITED;
    for (size_t i = 0; i < GP_COUNT(version->files); i++)
        cache += read_number(folder, "memory.stat", version->files[i], 0);

    /* The kernel can drop the page cache. Pinned pages are in the usage, or else nowhere. */
    uint64_t used = gp_max(gp_excess(read_number(folder, version->usage, "", 0), cache),
                           read_number(folder, "memory.stat", version->anonymous, 0) + pinned);
    return spare(limit, gp_excess(limit, used));
}

/* The process's cgroup, from malloc(); NULL if it is in none of this version. */
static char *find_cgroup(const char *root, const struct version *version)
{
    struct lines lines = open_lines(root, "proc/self/cgroup");
    char *path = NULL;

    while (!path && next_line(&lines))
        if (gp_glob_matches(version->membership, lines.line))
            path = strdup(strstr(lines.line, ":/") + 1);
    gp_text_destroy(&lines.text);
    return path;
}

/* What follows `top` in `path`, or NULL if `path` is not inside it. */
static const char *below(const char *top, const char *path)
{
    size_t length = strcmp(top, "/") == 0 ? 0 : strlen(top);
    bool is_inside = strncmp(path, top, length) == 0 && (!path[length] || path[length] == '/');
    return is_inside ? path + length : NULL;
}

/*
 * The cgroup's folder, from malloc(), or NULL. In a container, a mount may show only part of the
 * hierarchy. `*mount_length` is how much of the name is the mount's.
 */
static char *find_folder(const char *root, const struct version *version, const char *cgroup,
                         size_t *mount_length)
{
    struct lines lines = open_lines(root, "proc/self/mountinfo");
    char *folder = NULL;

    while (!folder && next_line(&lines)) {
        if (!gp_glob_matches(version->mount, lines.line))
            continue;
        char *rest = lines.line;
        for (int field = 0; field < 3; field++)
            strsep(&rest, " ");
        const char *top = strsep(&rest, " "), *mount = strsep(&rest, " ");
        const char *inside = mount ? below(top, cgroup) : NULL;
        if (inside && asprintf(&folder, "%s%s%s", root, mount, inside) >= 0)
            *mount_length = strlen(root) + strlen(mount);
        else
            folder = NULL;
    }
    gp_text_destroy(&lines.text);
    return folder;
}

/* A limit on any of the cgroup's ancestors binds it too. */
static uint64_t room_in_hierarchy(const char *root, const struct version *version, uint64_t pinned)
{
    size_t mount_length = 0;
    char *cgroup = find_cgroup(root, version);
    char *folder = cgroup ? find_folder(root, version, cgroup, &mount_length) : NULL;
    uint64_t room = GP_UNLIMITED;

    for (char *end = folder ? strchr(folder, '\0') : NULL; end;
         end = strrchr(folder + mount_length, '/')) {
        *end = '\0';
        room = gp_min(room, room_in_cgroup(folder, version, pinned));
    }
    free(folder);
    free(cgroup);
    return room;
}

struct gp_host_room gp_host_room(const char *root, uint64_t pinned)
{
    uint64_t total_kib = read_number(root, "proc/meminfo", "MemTotal:", 0);
    uint64_t available_kib = read_number(root, "proc/meminfo", "MemAvailable:", GP_SIZE_MAX);
    struct gp_host_room room = {.bytes = spare(total_kib * GP_KIB, available_kib * GP_KIB)};

    for (size_t i = 0; i < GP_COUNT(versions); i++) {
        uint64_t bytes = room_in_hierarchy(root, &versions[i], pinned);
        if (bytes < room.bytes)
            room = (struct gp_host_room){bytes, .is_cgroups = true};
    }
    return room;
}
