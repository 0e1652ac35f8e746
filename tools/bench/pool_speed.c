/*
 * usage: pool_speed TRACE...
 * Times the pool alone, on the CPU, over a paper device: on each trace's requests, and then with a
 * million blocks live. Prints nanoseconds for each allocation or free, the median of several passes.
 */
#include "analysis/paper.h"
#include "base/clock.h"
#include "pool/pool.h"
#include "trace/reader.h"

#include <stdio.h>
#include <stdlib.h>

#define PASSES    9
#define MANY_LIVE 1000000

struct request {
    uint64_t size; /* 0 frees */
    size_t slot;
};

struct workload {
    struct request *requests;
    size_t count, untimed, slots;
};

static void *must(void *pointer)
{
    if (!pointer)
        abort();
    return pointer;
}

static void add(struct workload *workload, uint64_t size, size_t slot)
{
    if ((workload->count & (workload->count - 1)) == 0)
        workload->requests =
            must(realloc(workload->requests, 2 * (workload->count + 1) * sizeof(struct request)));
    workload->requests[workload->count++] = (struct request){size, slot};
}

static struct workload from_trace(const char *path)
{
    struct workload workload = {0};
    struct gp_map slots = {0};
    struct gp_reader reader;
    struct gp_error error;
    struct gp_event event;

    enum gp_status status = gp_reader_open(&reader, path, &error);
    while (status == GP_OK && (status = gp_reader_next(&reader, &event)) == GP_OK) {
        uintptr_t slot = event.op == GP_OP_FREE ? (uintptr_t)gp_map_remove(&slots, event.addr) : 0;
        if (slot) {
            add(&workload, 0, slot);
        } else if (event.op == GP_OP_ALLOC && gp_map_reserve(&slots)) {
            gp_map_add(&slots, event.addr, (void *)++workload.slots);
            add(&workload, event.size, workload.slots);
        }
    }
    if (status != GP_END) {
        gp_say("%s", error.text);
        exit(2);
    }
    gp_reader_close(&reader);
    gp_map_destroy(&slots);
    return workload;
}

/* Sizes spread evenly over the powers of two from 512 B to 1 MiB; a random block is replaced. */
static struct workload with_many_live(void)
{
    struct workload workload = {.slots = MANY_LIVE};
    uint64_t draws = 0;

    for (size_t i = 0; i < 3 * (size_t)MANY_LIVE; i++) {
        size_t slot = i < MANY_LIVE ? i : gp_hash(++draws) % MANY_LIVE;
        uint64_t octave = UINT64_C(512) << gp_hash(++draws) % 11;
        if (i >= MANY_LIVE)
            add(&workload, 0, slot);
        add(&workload, octave + gp_hash(++draws) % octave, slot);
        if (i < 2 * (size_t)MANY_LIVE)
            workload.untimed = workload.count;
    }
    return workload;
}

static double time_pass(const struct workload *workload, const struct gp_flags *flags,
                        struct gp_pool *pool, uint64_t *addresses)
{
    struct gp_paper_device paper;
    struct gp_ledger ledger;
    struct gp_block *block;
    uint64_t start = 0;

    gp_paper_init(&paper, GP_SIZE_MAX);
    gp_ledger_init(&ledger, 0, 0);
    gp_pool_open(pool, 0, flags, &ledger, &paper.device, 0);
    for (size_t i = 0; i < workload->count; i++) {
        struct request request = workload->requests[i];
        if (i == workload->untimed)
            start = gp_now_ns();
        /* As in the shim, a free starts from an address. */
        if (request.size == 0)
            gp_pool_free(pool, gp_arena_block_at(&pool->arena, addresses[request.slot]),
                         (struct gp_call){0});
        else if (gp_pool_alloc(pool, request.size, (struct gp_call){0}, &block) == GP_OK)
            addresses[request.slot] = block->span.addr;
        else
            abort();
    }
    double ns = (double)(gp_now_ns() - start) / (double)(workload->count - workload->untimed);
    gp_pool_close(pool);
    gp_paper_destroy(&paper);
    return ns;
}

static double median_pass(const struct workload *workload, uint64_t growth)
{
    struct gp_pool *pool = must(malloc(sizeof *pool));
    uint64_t *addresses = must(calloc(workload->slots + 1, sizeof *addresses));
    double passes[PASSES];
    struct gp_flags flags;

    gp_flags_init(&flags);
    flags.growth = growth;
    for (int i = 0; i < PASSES; i++) {
        double ns = time_pass(workload, &flags, pool, addresses);
        int at = i;
        for (; at > 0 && passes[at - 1] > ns; at--)
            passes[at] = passes[at - 1];
        passes[at] = ns;
    }
    free(addresses);
    free(pool);
    return passes[PASSES / 2];
}

static void print_row(const char *name, struct workload workload)
{
    printf("| %s | %.0f | %.0f |\n", name, median_pass(&workload, 0),
           median_pass(&workload, 64 * GP_MIB));
    free(workload.requests);
}

int main(int argc, char **argv)
{
    puts("| ns an operation | default flags | growth of 64 MiB |\n| --- | --- | --- |");
    for (int i = 1; i < argc; i++)
        print_row(basename(argv[i]), from_trace(argv[i]));
    print_row("a million live blocks", with_many_live());
    return 0;
}
