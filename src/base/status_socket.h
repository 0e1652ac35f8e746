/*
 * The Unix sockets on which jobs answer `growpool top` and `growpool dump`: one per job, in a
 * folder private to this user. A dead job blocks nobody, and the next process to find its socket
 * removes it. A client sends one letter, and reads JSON until end of file.
 */
#pragma once

#include "base/message.h"

#include <limits.h>
#include <sys/types.h>

#define GP_ASK_FIGURES 'f'
#define GP_ASK_SITES   's' /* and the figures */
#define GP_ASK_DUMP    'd'

/* Opens this user's folder under `parent`. If missing or unsafe: -1, with errno and `error`. */
int gp_status_socket_open(const char *parent, bool create, struct gp_error *error);
/*
 * The same, for groups' files. Another user could block every group by taking the folder's name, so
 * then the first numbered name that is free takes its place.
 */
int gp_status_open_group_folder(const char *parent, bool create, struct gp_error *error);
/* Returns a listening socket and its name in the folder, or -1 with errno. */
int gp_status_socket_listen(int folder, char name[static NAME_MAX + 1]);
/* Calls `visit`, unless NULL, for each job on this host that is alive. */
void gp_status_socket_each(int folder, void (*visit)(void *context, const char *name, pid_t pid),
                           void *context);
/* A socket that does not block, or -1 with errno. */
int gp_status_socket_connect(int folder, const char *name);
