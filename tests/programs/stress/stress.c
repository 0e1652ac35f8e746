#include "worker.h"

#include <dlfcn.h>
#include <growpool/growpool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define THREADS 16
#define EPOCHS  10 /* after each, the figures are compared and a device may be reset */

struct run run;
static struct worker workers[THREADS];
static int solo_epochs;

void fail(const char *what, long value)
{
    fprintf(stderr, "FAILED: %s: %ld (%#lx)\n", what, value, value);
    _exit(EXIT_FAILURE);
}

void must(int result, const char *call)
{
    if (result != 0)
        fail(call, result);
}

static struct growpool_stats stats_of(int device)
{
    struct growpool_stats stats;
    MUST(growpool_get_stats(device, &stats, sizeof stats));
    return stats;
}

static void check_device(int device)
{
    for (int i = device; i < 2 * run.devices; i += run.devices) {
        MUST(cuCtxSetCurrent(run.contexts[i]));
        MUST(cuCtxSynchronize());
        MUST(corrupted_blocks());
    }
    if (stats_of(device).requested != model_live(device))
        fail("the shim's live bytes differ from the model's by",
             (long)(stats_of(device).requested - model_live(device)));
}

/* Stream-ordered blocks outlive the context. The others die with it, unless `frees_all`. */
static void renew_context(int number, bool frees_all)
{
    int device = number % run.devices;

    for (int i = 0; i < SLOTS; i++) {
        struct block *block = run.slots[i];
        if (!block || block->context != run.contexts[number] ||
            (block->kind == STREAM_ORDERED && !frees_all))
            continue;
        if (frees_all)
            MUST(cuMemFree(block->addr));
        model_remove(block);
        free(atomic_exchange(&run.slots[i], NULL));
    }
    CUcontext old = run.contexts[number];
    if (number < run.devices) {
        MUST(cuDevicePrimaryCtxReset(device));
        MUST(cuDevicePrimaryCtxRetain(&run.contexts[number], device));
    } else {
        MUST(cuCtxDestroy(old));
        create_context(&run.contexts[number], device);
    }
    for (int i = 0; i < SLOTS; i++)
        if (run.slots[i] && run.slots[i]->context == old)
            run.slots[i]->context = run.contexts[number];
    check_device(device);
}

static void run_epoch(int epoch)
{
    int used = epoch < solo_epochs ? 1 : 2 * run.devices;

    for (int i = 0; i < THREADS; i++) {
        workers[i].context = run.contexts[i % used];
        workers[i].device = i % used % run.devices;
        workers[i].forks = i == 0;
        workers[i].makes_a_context = used > 1 && i % 8 == epoch % 8;
        MUST(pthread_create(&workers[i].thread, NULL, work, &workers[i]));
    }
    for (int i = 0; i < THREADS; i++)
        MUST(pthread_join(workers[i].thread, NULL));
    for (int device = 0; device < run.devices; device++)
        check_device(device);
    if (epoch % 2 == 0)
        renew_context(epoch / 2 % used, false);
}

static void expect_all_back(int device)
{
    bool (*ask_simgpu)(int, uint64_t *, uint64_t *) = dlsym(RTLD_DEFAULT, "simgpu_memory");
    uint64_t total = 0, free_bytes = 0;
    CUmemoryPool pool;

    check_device(device);
    renew_context(device, true);
    renew_context(device + run.devices, true);
    MUST(cuDeviceGetDefaultMemPool(&pool, device));
    MUST(cuMemPoolTrimTo(pool, 0));
    MUST(cuDeviceGraphMemTrim(device));
    MUST(growpool_release_idle(device, NULL));
    if (ask_simgpu && !run.leaks)
        ask_simgpu(device, &total, &free_bytes);
    if (stats_of(device).reserved != 0 || free_bytes != total)
        fail("bytes are still held", (long)(stats_of(device).reserved | (total - free_bytes)));
}

static void read_options(char **words)
{
    for (; *words; words++) {
        run.leaks |= strcmp(*words, "leaks") == 0;
        if (strcmp(*words, "faults") == 0 || strcmp(*words, "leaks") == 0)
            run.make_fail = dlsym(RTLD_DEFAULT, "simgpu_fail");
        else if (strcmp(*words, "partner") == 0)
            partner_start();
        else
            cache_load(*words);
    }
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "partner") == 0)
        return partner_main();
    if (argc < 4)
        fail("usage: stress SEED OPERATIONS SOLO_EPOCHS [OPTION...]", argc);
    run.operations_each = strtoul(argv[2], NULL, 10) / EPOCHS / THREADS;
    solo_epochs = (int)strtol(argv[3], NULL, 10);
    /* First, so that a fork shuts the shim's fork gate before it takes simgpu's lock. */
    MUST(cuInit(0));
    read_options(argv + 4);
    MUST(cuDeviceGetCount(&run.devices));
    run.devices = run.devices > 1 ? 2 : 1;
    for (int device = 0; device < run.devices; device++) {
        MUST(cuDevicePrimaryCtxRetain(&run.contexts[device], device));
        create_context(&run.contexts[device + run.devices], device);
    }
    for (int i = 0; i < THREADS; i++)
        workers[i].seed = strtoul(argv[1], NULL, 10) * THREADS + i;

    for (int epoch = 0; epoch < EPOCHS; epoch++)
        run_epoch(epoch);
    partner_end();
    struct footprint peak = peak_footprint();
    printf("{\"served\":%lu,\"refused\":%lu,\"faults\":%lu,\"shared\":%lu,\"heap\":%ld,\"pages\":%"
           "ld}\n",
           (unsigned long)run.served, (unsigned long)run.refused, (unsigned long)run.faults,
           (unsigned long)run.shared, peak.heap, peak.pages);
    for (int device = 0; device < run.devices; device++)
        expect_all_back(device);
    return EXIT_SUCCESS;
}
