#include "pool/ids.h"

#include <stdlib.h>

enum gp_status gp_ids_init(struct gp_ids *ids, uint32_t count)
{
    if (count == 0 || count > INT32_MAX)
        return GP_INVALID;
    struct gp_ids made = {count, count, calloc(count, sizeof(uint32_t)),
                          calloc(count, sizeof(bool))};
    if (!made.free || !made.taken) {
        gp_ids_destroy(&made);
        return GP_NO_HOST_MEMORY;
    }
    for (uint32_t i = 0; i < count; i++)
        made.free[i] = count - 1 - i;
    *ids = made;
    return GP_OK;
}

void gp_ids_destroy(struct gp_ids *ids)
{
    free(ids->free);
    free(ids->taken);
}

bool gp_ids_take(struct gp_ids *ids, size_t count, int32_t *batch)
{
    if (count > ids->free_count)
        return false;
    for (size_t i = 0; i < count; i++) {
        batch[i] = (int32_t)ids->free[--ids->free_count];
        ids->taken[batch[i]] = true;
    }
    return true;
}

bool gp_ids_give(struct gp_ids *ids, size_t count, const int32_t *batch)
{
    /* Marking each id free as we go is what exposes a repeated one. */
    for (size_t i = 0; i < count; i++) {
        uint32_t id = batch[i];
        if (id >= ids->count || !ids->taken[id]) {
            while (i-- > 0)
                ids->taken[batch[i]] = true;
            return false;
        }
        ids->taken[id] = false;
    }
    for (size_t i = 0; i < count; i++)
        ids->free[ids->free_count++] = batch[i];
    return true;
}
