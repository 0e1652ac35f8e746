/*
 * If the main thread calls pthread_exit(), glibc ends the process when its last thread ends. Our
 * threads would prevent that, so one more then waits until only ours are left, and calls exit().
 */
#include "base/thread.h"

#include "base/clock.h"
#include "base/message.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define POLL_NS (20 * GP_NS_PER_MS)

struct task {
    void *(*run)(void *);
    void *argument;
};

static atomic_long started, ended; /* our threads */
static atomic_bool main_exited, has_watcher;
static pthread_key_t main_key;
static sigset_t main_signal_mask;

static void *run_task(void *argument)
{
    struct task task = *(struct task *)argument;

    free(argument);
    task.run(task.argument);
    ended++;
    return NULL;
}

static int start(void *(*run)(void *), void *argument)
{
    struct task *task = malloc(sizeof *task);
    sigset_t all, before;
    pthread_t thread;

    if (!task)
        return ENOMEM;
    *task = (struct task){run, argument};
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, NULL, run_task, task);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error) {
        free(task);
        return error;
    }
    started++;
    return pthread_detach(thread);
}

/* This opens nothing, since the job may close and reuse any descriptor. */
static bool job_has_ended(void)
{
    struct stat tasks;
    char byte;

    /* proc(5): the link cannot be read once the main thread has terminated. */
    if (readlink("/proc/self/exe", &byte, 1) >= 0 || errno != ENOENT)
        return false;
    /* Reading `started` first and `ended` last can only count too few threads as ours. */
    long ours = started;
    if (stat("/proc/self/task", &tasks) != 0)
        return false;
    ours -= ended;
    /* The folder has two links, and one for each thread, the dead main thread among them. */
    return (long)tasks.st_nlink == 2 + 1 + ours;
}

static void *exit_after_job(void *unused)
{
    (void)unused;
    pthread_setname_np(pthread_self(), "growpool-exit");
    while (!job_has_ended())
        nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
    pthread_sigmask(SIG_SETMASK, &main_signal_mask, NULL); /* for the job's exit handlers */
    exit(0);
}

static void start_watcher_if_needed(void)
{
    if (!main_exited || !started || atomic_exchange(&has_watcher, true))
        return;
    int error = start(exit_after_job, NULL);
    if (error)
        gp_say("the process will not end with its last thread, since no thread can be started to "
               "wait for that: %s",
               strerror(error));
}

/* A key's destructor runs at pthread_exit() and on cancellation, but not at exit(). */
static void on_main_exit(void *unused)
{
    (void)unused;
    pthread_sigmask(SIG_SETMASK, NULL, &main_signal_mask);
    main_exited = true;
    start_watcher_if_needed();
}

/* The thread that forked is the child's main thread, and its only one. */
static void after_fork_in_child(void)
{
    started = ended = 0;
    main_exited = has_watcher = false;
    pthread_setspecific(main_key, &main_key);
}

/* Only a thread itself can set its key, and the main one may never call the shim. */
__attribute__((constructor)) static void watch_main_thread(void)
{
    if (pthread_key_create(&main_key, on_main_exit) != 0)
        return;
    pthread_setspecific(main_key, &main_key);
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

int gp_thread_start(void *(*run)(void *), void *argument)
{
    int error = start(run, argument);
    start_watcher_if_needed();
    return error;
}

void gp_thread_pause(void)
{
    syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 20000}, NULL);
}
