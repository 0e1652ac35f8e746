/*
 * The descriptors that the shim keeps open. The job may close any of them and get the number again
 * for a file of its own, so check one just before each use.
 */
#pragma once

#include <stdbool.h>

/* One descriptor at a time has each role, but for the last three. */
enum gp_fd_role {
    GP_FD_TRACE,
    GP_FD_STATUS_FOLDER,
    GP_FD_STATUS_LISTENER,
    GP_FD_STATUS_CLIENT,
    GP_FD_IPC_LISTENER,
    GP_FD_IPC_EXPORTER_END,
    GP_FD_IPC_IMPORTER_END,
    GP_FD_GROUP_NOTICE,
};

/* Marks the open file as ours, and returns `fd`, which may be -1. */
int gp_fd_keep(int fd, enum gp_fd_role role);
bool gp_fd_is_kept(int fd, enum gp_fd_role role);
/* Closes `*fd` if it is still ours, and sets it to -1. */
void gp_fd_close(int *fd, enum gp_fd_role role);
