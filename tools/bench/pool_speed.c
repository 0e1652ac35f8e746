/*
 * usage: pool_speed TRACE...
 * Times the pool alone, on the CPU, over a fake device: each trace's requests, by themselves and
 * beside a million other live blocks. Prints the nanoseconds that an allocation or a free takes, as
 * the median of several passes through one pool.
 */
#include "analysis/fake_device.h"
#include "base/clock.h"
#include "pool/pool.h"
#include "read/reader.h"

#include <stdio.h>
#include <stdlib.h>

#define PASSES    15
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

    enum gp_status status = gp_reader_open(&reader, path, -1, 0, &error);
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

/* Spread evenly over the powers of two from 512 B to 1 MiB. */
static uint64_t random_size(uint64_t *draws)
{
    uint64_t octave = UINT64_C(512) << gp_hash(++*draws) % 11;
    return octave + gp_hash(++*draws) % octave;
}

/* The worst case for caches: each free is of a block picked at random from a million. */
static struct workload random_replacement(void)
{
    struct workload workload = {.slots = MANY_LIVE};
    uint64_t draws = 0;

    for (size_t i = 0; i < 3 * (size_t)MANY_LIVE; i++) {
        size_t slot = i < MANY_LIVE ? i : gp_hash(++draws) % MANY_LIVE;
        if (i >= MANY_LIVE)
            add(&workload, 0, slot);
        add(&workload, random_size(&draws), slot);
        if (i < 2 * (size_t)MANY_LIVE)
            workload.untimed = workload.count;
    }
    return workload;
}

static uint64_t allocate(struct gp_pool *pool, uint64_t size)
{
    struct gp_block *block;
    if (gp_pool_alloc(pool, size, (struct gp_call){0}, &block) != GP_OK)
        abort();
    return block->span.addr;
}

/* As in the shim, a free starts from an address. */
static void release(struct gp_pool *pool, uint64_t *address)
{
    gp_pool_free(pool, gp_arena_block_at(&pool->arena, *address), (struct gp_call){0});
    *address = 0;
}

static double time_pass(const struct workload *workload, struct gp_pool *pool, uint64_t *addresses)
{
    uint64_t start = 0;

    for (size_t i = 0; i < workload->count; i++) {
        struct request request = workload->requests[i];
        if (i == workload->untimed)
            start = gp_now_ns();
        if (request.size == 0)
            release(pool, &addresses[request.slot]);
        else
            addresses[request.slot] = allocate(pool, request.size);
    }
    uint64_t ns = gp_now_ns() - start;

    for (size_t slot = 0; slot <= workload->slots; slot++)
        if (addresses[slot])
            release(pool, &addresses[slot]);
    return (double)ns / (double)(workload->count - workload->untimed);
}

static double median_pass(const struct workload *workload, uint64_t growth, size_t bystanders)
{
    struct gp_pool *pool = must(malloc(sizeof *pool));
    uint64_t *addresses = must(calloc(workload->slots + 1, sizeof *addresses)), draws = 0;
    struct gp_fake_device fake;
    struct gp_ledger ledger;
    struct gp_flags flags;
    double passes[PASSES];

    gp_flags_init(&flags);
    flags.strategy = GP_AUTO_GROWTH;
    flags.growth = growth;
    gp_fake_device_init(&fake, GP_SIZE_MAX);
    gp_ledger_open(&ledger, 0, 0, GP_UNLIMITED, NULL);
    gp_pool_open(
        pool, (struct gp_pool_setup){.flags = &flags, .ledger = &ledger, .device = &fake.device});
    for (size_t i = 0; i < bystanders; i++)
        allocate(pool, random_size(&draws));

    /* A workload with a warm-up of its own is long, and one pass of it is steady enough. */
    int count = workload->untimed ? 1 : PASSES;
    for (int i = 0; i < count; i++) {
        double ns = time_pass(workload, pool, addresses);
        int at = i;
        for (; at > 0 && passes[at - 1] > ns; at--)
            passes[at] = passes[at - 1];
        passes[at] = ns;
    }
    gp_pool_close(pool);
    gp_fake_device_destroy(&fake);
    free(addresses);
    free(pool);
    return passes[count / 2];
}

static void print_row(const char *name, struct workload workload)
{
    printf("| %s ", name);
    for (int column = 0; column < 4; column++) {
        size_t bystanders = column < 2 ? 0 : MANY_LIVE;
        if (workload.untimed && column < 2)
            printf("| ");
        else
            printf("| %.0f ", median_pass(&workload, column % 2 ? 64 * GP_MIB : 0,
                                          workload.untimed ? 0 : bystanders));
    }
    puts("|");
    free(workload.requests);
}

int main(int argc, char **argv)
{
    puts("| ns an operation | default | growth 64 MiB | default, 1M live | growth 64 MiB, 1M live "
         "|\n"
         "| --- | --- | --- | --- | --- |");
    for (int i = 1; i < argc; i++)
        print_row(basename(argv[i]), from_trace(argv[i]));
    print_row("random replacement", random_replacement());
    return 0;
}
