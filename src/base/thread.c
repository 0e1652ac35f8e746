#include "base/thread.h"

#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

int gp_thread_start(void *(*run)(void *), void *argument)
{
    sigset_t all, before;
    pthread_t thread;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error ? error : pthread_detach(thread);
}

void gp_thread_pause(void)
{
    syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 20000}, NULL);
}
