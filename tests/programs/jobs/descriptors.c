/* A job that puts a file of its own under every descriptor, the shim's among them. */
#include "harness.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#define DESCRIPTORS 300

static void expect_untouched(void)
{
    for (int fd = 3; fd < DESCRIPTORS; fd++)
        EQUAL(lseek(fd, 0, SEEK_CUR), 0);
}

/* Its stack is new, and spans pages that no unwinder has tested yet. */
static void allocate_deep(int depth)
{
    volatile char frame[8 * KIB];

    frame[0] = 0;
    if (depth > 0)
        allocate_deep(depth - 1);
    else
        OK(cudaFree(allocate(1000)));
    OK(frame[0]);
}

CASE(role_reuse_descriptors)
{
    allocate(1000);
    int mine = open("mine", O_RDWR), status;
    for (int fd = 3; fd < DESCRIPTORS; fd++)
        EQUAL(dup2(mine, fd), fd);

    pid_t child = fork();
    if (child == 0) {
        for (int fd = 3; fd < DESCRIPTORS; fd++)
            if (fcntl(fd, F_GETFD) < 0)
                _exit(1);
        _exit(0);
    }
    EQUAL(waitpid(child, &status, 0), child);
    OK(status);

    for (int i = 0; i < 500; i++)
        allocate_deep(i % 20);
    expect_untouched();
}
