/*
 * `run` becomes the job, so another process has to keep the counters alive, and print their summary
 * if the job ends without exit(). The job must not notice it: it has its own session, is not among
 * the children that the job can wait for, and holds none of the job's files but stderr.
 */
#include "launch/launch.h"

#include "base/shm.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif

#define POLL_INTERVAL_MS      50
#define STATE_TO_THREAD_COUNT 17 /* fields of /proc/PID/stat */

static void close_files_except(int kept)
{
    DIR *files = opendir("/proc/self/fd");
    if (!files)
        return;
    for (const struct dirent *entry; (entry = readdir(files));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (*entry->d_name != '.' && fd != kept && fd != STDERR_FILENO && fd != dirfd(files))
            close(fd);
    }
    closedir(files);
}

/* A zombie has ended, unless it is a main thread that left others running. */
static bool has_ended(int stat_file)
{
    char text[1024] = "";
    const char *field = pread(stat_file, text, sizeof text - 1, 0) > 0 ? strrchr(text, ')') : NULL;
    if (!field)
        return true;

    bool is_zombie = field[2] == 'Z';
    for (int i = 0; field && i <= STATE_TO_THREAD_COUNT; i++)
        field = strchr(field + 1, ' ');
    return is_zombie && (!field || strtol(field, NULL, 10) <= 1);
}

/* `job` is a pidfd, or else the job's /proc/PID/stat. */
static _Noreturn void watch(struct gp_run_counters *counters, int job, bool is_pidfd)
{
    close_files_except(job);
    if (is_pidfd)
        while (poll(&(struct pollfd){job, POLLIN, 0}, 1, -1) < 0 && errno == EINTR)
            continue;
    else
        while (!has_ended(job))
            poll(NULL, 0, POLL_INTERVAL_MS);
    gp_run_summarise(counters);
    _exit(0);
}

/* Whether an orphan would become our child again, as it does of a container's first process. */
static bool adopts_orphans(void)
{
    int is_subreaper = 0;
    prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper);
    return getpid() == 1 || is_subreaper;
}

void cli_start_watcher(struct gp_run_counters *counters)
{
    int job = (int)syscall(SYS_pidfd_open, getpid(), 0);
    bool is_pidfd = job >= 0, stays_child = adopts_orphans();

    if (!is_pidfd) /* before Linux 5.3, and in some sandboxes */
        job = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
    if (job < 0)
        return;
    gp_shm_let_children_inherit(counters, sizeof *counters);

    /* Unlike fork(), this makes a child that sends no SIGCHLD, and that wait() ignores. */
    pid_t child = (pid_t)syscall(SYS_clone, 0, NULL, NULL, NULL, NULL);
    if (child == 0) {
        sigset_t all;
        sigfillset(&all);
        sigprocmask(SIG_SETMASK, &all, NULL); /* a scheduler signals every process of a job */
        setsid();
        if (stays_child || fork() == 0)
            watch(counters, job, is_pidfd);
        _exit(0);
    }
    close(job);
    if (child > 0 && !stays_child)
        waitpid(child, NULL, __WALL);
}
