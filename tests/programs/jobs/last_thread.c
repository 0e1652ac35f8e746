/* Jobs whose main thread ends before the others. */
#include "harness.h"

#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_t main_thread;

static void say_exit(void)
{
    sigset_t blocked;
    pthread_sigmask(SIG_SETMASK, NULL, &blocked);
    puts(sigismember(&blocked, SIGINT) ? "exit handler, deaf to signals" : "exit handler");
}

/* Goes on until its input ends. */
static void *outlive_main(void *unused)
{
    OK(pthread_join(main_thread, NULL));
    void *block = allocate(2000);
    puts("main has ended");
    while (getchar() != EOF)
        continue;
    OK(cudaFree(block));
    return unused;
}

CASE(role_main_exits_before_the_first_allocation)
{
    pthread_t thread;

    main_thread = pthread_self();
    OK(atexit(say_exit));
    OK(pthread_create(&thread, NULL, outlive_main, NULL));
    pthread_exit(NULL);
}

CASE(role_main_exits_after_an_allocation)
{
    allocate(1000);
    role_main_exits_before_the_first_allocation();
}

static void *fork_and_wait(void *unused)
{
    int status;
    pid_t child = fork();

    if (child == 0)
        role_main_exits_after_an_allocation();
    EQUAL(waitpid(child, &status, 0), child);
    OK(status);
    return unused;
}

CASE(role_main_exits_in_a_child_of_another_thread)
{
    on_another_thread(fork_and_wait, NULL);
}
