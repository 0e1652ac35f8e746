#include "ipc/page_client.h"

#include "base/clock.h"
#include "base/message.h"
#include "driver/driver.h"
#include "process/fork_gate.h"

#include <errno.h>
#include <poll.h>

/* For each reply. The exporter's driver may be busy for seconds, as when it pins host memory. */
#define PATIENCE_S 20
/* An exporter whose job has closed its socket has none for a moment. */
#define ABSENCE_MS 100
#define TURN_MS    100
#define RETRY_MS   5

struct exchange {
    struct gp_page_request request;
    CUdeviceptr range;
    uint64_t waited_ns;

    /* Once there is a reply: */
    struct gp_page_layout layout;
    CUresult result;
    uint64_t mapped; /* of the pages that were asked for */
};

/* Time counts only up to the timeout, so a job that is stopped as a whole can go on afterwards. */
static void wait_for(struct exchange *exchange, int fd, int timeout_ms)
{
    uint64_t start = gp_now_ns();
    poll(&(struct pollfd){fd, .events = POLLIN}, 1, timeout_ms);
    exchange->waited_ns += gp_min(gp_now_ns() - start, timeout_ms * GP_NS_PER_MS);
}

static bool has_time(const struct exchange *exchange)
{
    return exchange->waited_ns < PATIENCE_S * GP_NS_PER_S;
}

static CUresult map_page(int fd, CUdeviceptr addr, uint64_t size)
{
    CUmemGenericAllocationHandle page;
    CUresult result = gp_driver()->cuMemImportFromShareableHandle(
        &page, (void *)(intptr_t)fd, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    if (result != CUDA_SUCCESS)
        return result;
    result = gp_driver()->cuMemMap(addr, size, 0, page, 0);
    gp_driver_check_free(gp_driver()->cuMemRelease(page), size);
    return result;
}

/* Returns 0 or an errno. */
static int use_reply(struct exchange *exchange, const struct gp_page_reply *reply,
                     const struct gp_page_batch *batch)
{
    const struct gp_page_request *request = &exchange->request;

    /* If the job has closed our socket, another thread's may have its number. */
    if (memcmp(&reply->request, request, sizeof *request) != 0 || batch->count > request->count)
        return EPROTO;
    if (reply->result == CUDA_SUCCESS && request->count > 0 && batch->count == 0)
        return EMFILE;
    if (request->count == 0)
        exchange->layout = reply->layout;

    uint64_t page = exchange->layout.page;
    exchange->result = (CUresult)reply->result;
    while (exchange->result == CUDA_SUCCESS && exchange->mapped < batch->count) {
        CUdeviceptr addr = exchange->range + (request->first + exchange->mapped) * page;
        exchange->result = map_page(batch->fds[exchange->mapped], addr, page);
        exchange->mapped += exchange->result == CUDA_SUCCESS;
    }
    return 0;
}

static int take_reply(struct exchange *exchange, const struct gp_page_socket *link)
{
    struct gp_page_reply reply;
    struct gp_page_batch batch = {0};

    gp_fork_gate_enter();
    int error = gp_page_socket_receive(link, &reply, sizeof reply, &batch);
    if (!error)
        error = use_reply(exchange, &reply, &batch);
    gp_page_batch_close(&batch);
    gp_fork_gate_leave();
    return error;
}

/* Returns 0 or an errno. */
static int ask_once(struct exchange *exchange)
{
    struct gp_page_socket link;

    gp_fork_gate_enter();
    int error = gp_page_socket_connect(exchange->request.ticket.exporter, &link);
    gp_fork_gate_leave();
    if (error)
        return error;

    error = gp_page_socket_send(&link, &exchange->request, sizeof exchange->request, NULL);
    for (bool is_due = !error; is_due; is_due = error == EAGAIN && has_time(exchange)) {
        wait_for(exchange, link.fd, TURN_MS);
        error = take_reply(exchange, &link);
    }
    gp_fork_gate_enter();
    gp_page_socket_close(&link);
    gp_fork_gate_leave();
    return error;
}

static CUresult explain(int error)
{
    if (error == ECONNREFUSED || error == EACCES) {
        GP_SAY_ONCE("cannot open an IPC handle: its exporter has exited, or is another user's, or "
                    "is in another network namespace; for those two, run the exporter with "
                    "use_virtual_memory_auto_growth off");
        return CUDA_ERROR_INVALID_VALUE;
    }
    if (error == EAGAIN || error == ECONNRESET || error == EPIPE)
        GP_SAY_ONCE("cannot open an IPC handle: its exporter has not answered for %d seconds",
                    PATIENCE_S);
    else
        GP_SAY_ONCE("cannot open an IPC handle: %s", strerror(error));
    return CUDA_ERROR_MAP_FAILED;
}

static CUresult ask(struct exchange *exchange)
{
    for (int refusals = 0;; wait_for(exchange, -1, RETRY_MS)) {
        int error = ask_once(exchange);
        if (!error)
            return exchange->result;
        refusals += error == ECONNREFUSED;
        if (error == EACCES || error == EMFILE || refusals > ABSENCE_MS / RETRY_MS ||
            !has_time(exchange))
            return explain(error);
    }
}

static bool lies_in_its_pages(const struct gp_page_layout *block)
{
    uint64_t bytes;
    return !__builtin_mul_overflow(block->count, block->page, &bytes) && block->size > 0 &&
           block->size <= gp_excess(bytes, block->offset);
}

CUresult gp_page_client_describe(const struct gp_page_ticket *ticket, struct gp_page_layout *layout)
{
    struct exchange exchange = {.request.ticket = *ticket};
    CUresult result = ask(&exchange);
    if (result != CUDA_SUCCESS)
        return result;
    *layout = exchange.layout;
    return lies_in_its_pages(layout) ? CUDA_SUCCESS : explain(EPROTO);
}

CUresult gp_page_client_map(const struct gp_page_ticket *ticket,
                            const struct gp_page_layout *layout, CUdeviceptr range)
{
    CUresult result = CUDA_SUCCESS;
    uint64_t mapped = 0;

    while (result == CUDA_SUCCESS && mapped < layout->count) {
        struct exchange exchange = {
            {*ticket, mapped, layout->count - mapped}, range, .layout = *layout};
        result = ask(&exchange);
        mapped += exchange.mapped;
    }
    uint64_t size = mapped * layout->page;
    if (result != CUDA_SUCCESS && size > 0)
        gp_driver_check_free(gp_driver()->cuMemUnmap(range, size), size);
    return result;
}
