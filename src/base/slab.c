#include "base/slab.h"

#include "base/pages.h"

#define FIRST_RUN   (64 * GP_KIB)
#define LARGEST_RUN (32 * GP_MIB)

struct gp_slab_run {
    struct gp_slab_run *next;
    size_t bytes;
    char *end;
    _Alignas(64) char records[];
};

bool gp_slab_grow(struct gp_slab *slab, size_t count)
{
    struct gp_slab_run *last = slab->runs;
    size_t bytes = last ? gp_min(2 * last->bytes, LARGEST_RUN) : FIRST_RUN;
    bytes = gp_max(bytes, sizeof *last + count * slab->record_size);

    struct gp_slab_run *run = gp_pages_get(bytes);
    if (!run)
        return false;

    for (; last && slab->fresh < last->end; slab->fresh += slab->record_size) {
        slab->spare--;
        gp_slab_give(slab, slab->fresh);
    }
    size_t records = (bytes - sizeof *run) / slab->record_size;
    run->next = last;
    run->bytes = bytes;
    run->end = run->records + records * slab->record_size;
    slab->runs = run;
    slab->fresh = run->records;
    slab->spare += records;
    return true;
}

void gp_slab_destroy(struct gp_slab *slab)
{
    for (struct gp_slab_run *run = slab->runs, *next; run; run = next) {
        next = run->next;
        gp_pages_put(run, run->bytes);
    }
    *slab = (struct gp_slab){.record_size = slab->record_size};
}
