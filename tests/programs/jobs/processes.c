/* Jobs that fork, exit or are killed, and one that counts its calls to libc. */
#include "harness.h"

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static atomic_bool stop;

static void *churn(void *unused)
{
    while (!stop)
        OK(cudaFree(allocate(4096)));
    return unused;
}

CASE(fork_while_allocating)
{
    char *kept = allocate(MIB);
    pthread_t thread;

    OK(pthread_create(&thread, NULL, churn, NULL));
    for (int i = 0; i < 20; i++) {
        CUdeviceptr block;
        int status;
        pid_t child = fork();
        if (child == 0) /* CUDA does not survive a fork: the child gets errors, and no hang */
            _exit(cuMemAlloc(&block, 512) != 3 || cuMemFree(address(kept)) != 3);
        EQUAL(waitpid(child, &status, 0), child);
        OK(status);
    }
    stop = true;
    OK(pthread_join(thread, NULL));
    OK(cudaFree(kept));
}

/* Reports on stdout each allocation that has returned. */
CASE(allocate_until_killed)
{
    for (size_t count = 1;; count++) {
        OK(cudaFree(allocate(count % 1000 + 1)));
        printf("%zu\n", count);
    }
}

void free_at_unload(void *block);

static void *late_block;

static void free_at_exit(void)
{
    OK(cudaFree(late_block));
}

CASE(exit_with_late_frees)
{
    OK(atexit(free_at_exit));
    late_block = allocate(1000);
    free_at_unload(allocate(2000));
    allocate(3000);
}

CASE(exit_with_a_thread_still_allocating)
{
    pthread_t thread;

    exit_with_late_frees();
    OK(pthread_create(&thread, NULL, churn, NULL));
    OK(pthread_detach(thread));
}

extern atomic_long counted_mallocs __attribute__((weak)), counted_writes __attribute__((weak));

/* With count_calls preloaded, prints the calls that the second of two equal rounds made. */
CASE(steady_state)
{
    char *blocks[500];

    for (int round = 0; round < 2; round++) {
        counted_mallocs = counted_writes = 0;
        for (size_t i = 0; i < 500; i++)
            blocks[i] = allocate(1 + i * i);
        for (size_t i = 0; i < 500; i++)
            OK(cudaFree(blocks[i * 7 % 500]));
    }
    long mallocs = counted_mallocs, writes = counted_writes;
    printf("%ld %ld\n", mallocs, writes);
}
