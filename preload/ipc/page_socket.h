/*
 * The connections on which an importer gets the descriptors of a stitched block's pages. The
 * exporter listens on an abstract Unix socket, which needs no path and goes with its process. A
 * connection carries one request and one reply, so the exporter remembers nothing of an importer.
 *
 * Nothing here blocks. Each end talks only to a process of its own user.
 *
 * A descriptor keeps its page on the card, so a forked child must have none, nor a socket in which
 * one is queued. The child closes these sockets. So open and close them inside the fork gate, and
 * stay in it for as long as you have a page's descriptor.
 */
#pragma once

#include "base/kept_fd.h"
#include "ipc/ticket.h"

#define GP_PAGE_BATCH 16

struct gp_page_request {
    struct gp_page_ticket ticket;
    uint64_t first, count; /* of the block's pages. With none, it asks only for the layout */
};

struct gp_page_layout {
    uint64_t page, count;
    uint64_t offset, size; /* of the block, in its pages side by side */
};

/* It comes with the descriptors of at least the first page that was asked for, or with an error. */
struct gp_page_reply {
    struct gp_page_request request;
    struct gp_page_layout layout;
    int64_t result; /* CUDA_ERROR_INVALID_VALUE if the ticket is stale */
};

struct gp_page_batch {
    size_t count;
    int fds[GP_PAGE_BATCH];
};

void gp_page_batch_close(struct gp_page_batch *batch);

struct gp_page_socket {
    int fd; /* -1 if it is closed */
    enum gp_fd_role role;
    unsigned slot; /* in the list that a child closes */
};

/* These return 0 or an errno, which is EACCES if the other end is another user's. */
int gp_page_socket_listen(uint64_t exporter, struct gp_page_socket *listener);
int gp_page_socket_accept(const struct gp_page_socket *listener, struct gp_page_socket *client);
int gp_page_socket_connect(uint64_t exporter, struct gp_page_socket *link);
/* `batch` may be NULL in these two. The receiver gets as much of one as it has descriptors for. */
int gp_page_socket_send(const struct gp_page_socket *link, const void *message, size_t size,
                        const struct gp_page_batch *batch);
int gp_page_socket_receive(const struct gp_page_socket *link, void *message, size_t size,
                           struct gp_page_batch *batch);
void gp_page_socket_close(struct gp_page_socket *link);

/* False once it is closed, by us or by the job. */
static inline bool gp_page_socket_is_open(const struct gp_page_socket *link)
{
    return gp_fd_is_kept(link->fd, link->role);
}
