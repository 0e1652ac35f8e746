/*
 * Keeps fork() from happening while we are in the loader. glibc would leave the child with the lock
 * that dl_iterate_phdr takes, and its first dlopen would hang. It also keeps a child from
 * inheriting the descriptors of ipc/page_socket.h. Stays do not nest.
 */
#pragma once

void gp_fork_gate_enter(void);
void gp_fork_gate_leave(void);
