/*
 * Where jobs listen for `growpool top` and `growpool dump`: a Unix socket each, in a folder that
 * only this user can enter. Nothing is shared but names, so a job that dies holds nobody up, and
 * whoever next finds its socket dead removes it. A caller sends one letter, and reads JSON to the
 * end.
 */
#pragma once

#include "base/message.h"

#include <limits.h>
#include <sys/types.h>

#define GP_ASK_FIGURES 'f'
#define GP_ASK_DUMP    'd'

/*
 * Opens this user's folder under `parent`. -1 with errno and `error`, if it is missing or unsafe.
 */
int gp_status_socket_open(const char *parent, bool create, struct gp_error *error);
/* Returns a listening socket and its name in the folder, or -1 with errno. */
int gp_status_socket_listen(int folder, char name[static NAME_MAX + 1]);
/* Calls `visit`, unless NULL, for each job on this host that is alive. */
void gp_status_socket_each(int folder, void (*visit)(void *context, const char *name, pid_t pid),
                           void *context);
/* A socket that does not block, or -1 with errno. */
int gp_status_socket_connect(int folder, const char *name);
