/* The host's room for pinned pages, from made-up trees of /proc and /sys. */
#include "base/host_memory.h"

#include <criterion/criterion.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static char root[] = "/tmp/growpool-host-XXXXXX";

static void put(const char *name, const char *text)
{
    char path[256];

    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + sizeof root; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "we");
    cr_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

/* 32 GiB, of which 20 are available. */
static void make_host(void)
{
    cr_assert(mkdtemp(root));
    put("proc/meminfo", "MemTotal:   33554432 kB\nMemFree: 1 kB\nMemAvailable:   20971520 kB\n");
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *walk)
{
    (void)about, (void)kind, (void)walk;
    return remove(path);
}

static void remove_host(void)
{
    nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void expect(uint64_t pinned_gib, uint64_t gib, bool is_cgroups)
{
    struct gp_host_room room = gp_host_room(root, pinned_gib * GP_GIB);
    cr_expect_eq(room.bytes, gib * GP_GIB);
    cr_expect_eq(room.is_cgroups, is_cgroups);
}

TestSuite(host_memory, .init = make_host, .fini = remove_host);

Test(host_memory, a_sixteenth_of_the_host_is_left_alone)
{
    expect(0, 18, false);
    cr_expect_geq(gp_host_room("/dev/null", 0).bytes, GP_SIZE_MAX);
}

Test(host_memory, the_tightest_ancestor_binds_in_cgroup_v2)
{
    put("proc/self/cgroup", "0::/job/step\n");
    put("proc/self/mountinfo", "22 1 0:5 / /proc rw - proc proc rw\n"
                               "30 22 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
    put("cg/job/step/memory.max", "max\n");
    expect(0, 18, false);

    put("cg/job/memory.max", "17179869184\n");
    put("cg/job/memory.current", "10737418240\n");
    put("cg/job/memory.stat",
        "anon 2147483648\ninactive_file 4294967296\nactive_file 1073741824\n");
    expect(0, 16 - 5 - 1, true);
    expect(3, 16 - 5 - 1, true); /* the usage may include them */
    expect(8, 16 - 10 - 1, true);
    put("cg/job/step/memory.high", "0\n");
    expect(0, 0, true);
}

Test(host_memory, a_container_sees_only_its_own_part_of_cgroup_v1)
{
    put("proc/self/cgroup", "5:cpu:/other\n4:blkio,memory:/docker/abc\n0::/\n");
    put("proc/self/mountinfo", "31 22 0:27 /docker/abc /cpu rw - cgroup cgroup rw,cpu\n"
                               "32 22 0:28 /docker/ab /wrong rw - cgroup cgroup rw,blkio,memory\n"
                               "33 22 0:28 /docker/abc /mem rw - cgroup cgroup rw,blkio,memory\n");
    put("mem/memory.limit_in_bytes", "9223372036854771712\n");
    expect(0, 18, false);

    put("mem/memory.limit_in_bytes", "17179869184\n");
    put("mem/memory.usage_in_bytes", "6442450944\n");
    put("mem/memory.stat", "inactive_file 1\ntotal_rss 0\ntotal_inactive_file 2147483648\n");
    expect(0, 16 - 4 - 1, true);
}

Test(host_memory, a_line_that_names_no_cgroup_is_skipped)
{
    put("proc/self/cgroup", "3:memory:job/a\n3:cpu,memory,pids/a\n4:memory,pids:/\n");
    put("proc/self/mountinfo", "33 22 0:28 / /mem rw - cgroup cgroup rw,memory,pids\n");
    put("mem/memory.limit_in_bytes", "17179869184\n");
    expect(0, 16 - 1, true);
}
