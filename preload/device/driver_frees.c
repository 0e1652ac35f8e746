#include "device/driver_frees.h"

#include "driver/context.h"

bool gp_driver_frees_poll(struct gp_driver_frees *frees, uint64_t through)
{
    bool is_queued = false;

    for (size_t i = 0; frees->count > 0 && i < GP_DRIVER_FREE_EVENTS; i++) {
        struct gp_driver_free *entry = &frees->latest[i];
        if (!entry->number || entry->number > through)
            continue;
        CUresult result = gp_cuda_event_query(&entry->event);
        /* The driver trims a pool only of frees that a synchronise has seen complete. */
        if (result == CUDA_SUCCESS)
            gp_cuda_event_synchronize(&entry->event);
        if (result == CUDA_ERROR_NOT_READY)
            is_queued = true;
        else
            entry->number = 0;
    }
    return is_queued;
}

uint64_t gp_driver_frees_queued_bytes(const struct gp_driver_frees *frees)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < GP_DRIVER_FREE_EVENTS; i++)
        bytes += frees->latest[i].number ? frees->latest[i].bytes : 0;
    return bytes;
}

/* The stream's own entry, unless a request waits for that; else an unused one; else NULL. */
static struct gp_driver_free *entry_for(struct gp_driver_frees *frees, struct gp_stream stream)
{
    struct gp_driver_free *unused = NULL;

    for (size_t i = 0; i < GP_DRIVER_FREE_EVENTS; i++) {
        struct gp_driver_free *entry = &frees->latest[i];
        if (gp_stream_equal(entry->stream, stream) &&
            (!entry->number || entry->number > frees->awaited))
            return entry;
        if (!unused && !entry->number)
            unused = entry;
    }
    return unused;
}

void gp_driver_frees_note(struct gp_driver_frees *frees, CUdevice device, CUstream handle,
                          uint64_t bytes)
{
    struct gp_stream stream;
    /* Another device's context, and its event, could be destroyed without our GPU's lock. */
    if (gp_stream_is_green(handle) || gp_stream_identify(handle, &stream) != CUDA_SUCCESS ||
        gp_context_device(stream.context) != device)
        return;

    struct gp_driver_free *entry = entry_for(frees, stream);
    if (!entry) {
        gp_driver_frees_poll(frees, UINT64_MAX);
        entry = entry_for(frees, stream);
    }
    if (entry && gp_cuda_event_record(&entry->event, stream) == CUDA_SUCCESS) {
        entry->stream = stream;
        entry->bytes = (entry->number ? entry->bytes : 0) + bytes;
        entry->number = ++frees->count;
    }
}

uint64_t gp_driver_frees_await(struct gp_driver_frees *frees)
{
    return frees->awaited = frees->count;
}

void gp_driver_frees_forget(struct gp_driver_frees *frees, CUcontext context)
{
    for (size_t i = 0; i < GP_DRIVER_FREE_EVENTS; i++)
        if (frees->latest[i].event.context == context)
            frees->latest[i] = (struct gp_driver_free){0};
}
