/*
 * The mark is the open file's F_SETSIG signal, which does nothing without O_ASYNC. An inode would
 * not do: the job may open the same file, such as /dev/null, or get a deleted file's inode.
 */
#include "base/kept_fd.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

/* No job asks to be told of input by a signal that reports a crash. */
static const int marks[] = {
    [GP_FD_TRACE] = SIGILL,
    [GP_FD_STATUS_FOLDER] = SIGBUS,
    [GP_FD_STATUS_LISTENER] = SIGFPE,
    [GP_FD_STATUS_CLIENT] = SIGSEGV,
    [GP_FD_IPC_LISTENER] = SIGABRT,
    [GP_FD_IPC_EXPORTER_END] = SIGSYS,
    [GP_FD_IPC_IMPORTER_END] = SIGTRAP,
    [GP_FD_GROUP_NOTICE] = SIGSTKFLT,
};

int gp_fd_keep(int fd, enum gp_fd_role role)
{
    if (fd >= 0)
        fcntl(fd, F_SETSIG, marks[role]);
    return fd;
}

bool gp_fd_is_kept(int fd, enum gp_fd_role role)
{
    return fd >= 0 && fcntl(fd, F_GETSIG) == marks[role];
}

void gp_fd_close(int *fd, enum gp_fd_role role)
{
    if (gp_fd_is_kept(*fd, role))
        close(*fd);
    *fd = -1;
}
