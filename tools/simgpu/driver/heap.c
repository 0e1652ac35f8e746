/*
 * Device memory is one window of shared, lazily backed host memory, so a device address is a host
 * address too. Ranges are placed next-fit, and the last address freed is the first to recur.
 */
#include "sim.h"

#include <search.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

/* The host's, which is 64 KiB on many Arm servers. */
#define PAGE ((uint64_t)getpagesize())

#ifndef MREMAP_DONTUNMAP
#define MREMAP_DONTUNMAP 4
#endif

struct sim_window sim_window;

static void *tree;
static struct sim_range *all;
/* Small ranges start apart from large ones, so that they do not split up the addresses. */
static uint64_t cursors[2];
static size_t slots_used;
static unsigned long long last_id;

static void reset_cursors(void)
{
    cursors[0] = sim_window.start + SIM_GRANULARITY; /* after the exported ids */
    cursors[1] = sim_window.start + 1024 * SIM_MIB;
}

static uint64_t *cursor_for(uint64_t size)
{
    return &cursors[size > SIM_MIB];
}

bool sim_heap_open(void)
{
    /* Twice the capacity, so that scattered holes do not refuse what the card has room for. */
    uint64_t size =
        2 * sim_config.capacity * sim_config.devices + sim_config.host_capacity + 16384 * SIM_MIB;
    int id = shmget(IPC_PRIVATE, size, 0600 | SHM_NORESERVE);
    void *start = id < 0 ? MAP_FAILED : shmat(id, NULL, 0);
    if (start == MAP_FAILED)
        perror("simgpu: no address space for the devices (lower SIMGPU_MEMORY_MB)");
    if (id >= 0)
        shmctl(id, IPC_RMID, NULL);
    if (start == MAP_FAILED)
        return false;

    madvise(start, size, MADV_DONTDUMP);
    sim_window = (struct sim_window){id, (uintptr_t)start, size};
    reset_cursors();
    return true;
}

static int compare(const void *left, const void *right)
{
    const struct sim_range *a = left, *b = right;
    if (a->addr < b->addr)
        return b->addr - a->addr >= a->size ? -1 : 0;
    return a->addr - b->addr >= b->size;
}

struct sim_range *sim_heap_overlapping(uint64_t addr, uint64_t size)
{
    struct sim_range **found =
        tfind(&(struct sim_range){.addr = addr, .size = size}, &tree, compare);
    return found ? *found : NULL;
}

struct sim_range *sim_heap_around(uint64_t addr)
{
    struct sim_range *range = sim_heap_overlapping(addr, 1);
    return range && range->kind != SIM_PHYSICAL && range->kind != SIM_ARRAY ? range : NULL;
}

struct sim_range *sim_heap_all(void)
{
    return all;
}

struct sim_range *sim_heap_adopt(enum sim_kind kind, uint64_t addr, uint64_t size)
{
    struct sim_range *range = sim_new(sizeof *range);
    *range = (struct sim_range){addr, size, .next = all, .kind = kind, .id = ++last_id};
    if (all)
        all->prev = range;
    all = range;
    if (!tsearch(range, &tree, compare))
        abort();
    return range;
}

uint64_t sim_heap_alias(uint64_t addr, uint64_t size, uint64_t place)
{
    int flags = MREMAP_MAYMOVE | (place ? MREMAP_FIXED : 0);

    /* With an old size of 0, mremap duplicates a shared mapping. */
    void *alias = mremap((void *)addr, 0, size, flags, (void *)place);
    if (alias != MAP_FAILED)
        return (uintptr_t)alias;

    /* qemu-user refuses that. It allows this, but takes the old pages for gone until mprotect. */
    alias = mremap((void *)addr, size, size, flags | MREMAP_DONTUNMAP, (void *)place);
    if (alias == MAP_FAILED)
        return 0;
    mprotect((void *)addr, size, PROT_READ | PROT_WRITE);
    return (uintptr_t)alias;
}

uint64_t sim_heap_attach(int window, uint64_t offset, uint64_t size)
{
    struct shmid_ds about;
    if (shmctl(window, IPC_STAT, &about) != 0 || offset + size > about.shm_segsz)
        return 0;
    char *start = shmat(window, NULL, 0);
    if (start == MAP_FAILED)
        return 0;
    /* Left in place, each part would keep the next attachment from reusing these addresses. */
    uint64_t part = sim_heap_alias((uintptr_t)start + offset, sim_round_up(size, PAGE), 0);
    munmap(start, about.shm_segsz);
    return part;
}

/* The first free address at or after `addr` with room for `size`, or 0. */
static uint64_t find_free_address(uint64_t addr, uint64_t size)
{
    uint64_t unit = size >= SIM_GRANULARITY ? SIM_GRANULARITY : PAGE;

    for (;;) {
        addr = sim_round_up(addr, unit);
        if (addr + size > sim_window.start + sim_window.size)
            return 0;
        const struct sim_range *occupant = sim_heap_overlapping(addr, sim_round_up(size, PAGE));
        if (!occupant)
            return addr;
        addr = occupant->addr + occupant->size;
    }
}

struct sim_range *sim_heap_place(enum sim_kind kind, CUdevice device, uint64_t size)
{
    if (size > sim_config.capacity)
        return NULL;
    uint64_t addr = find_free_address(*cursor_for(size), size);
    if (!addr)
        addr = find_free_address(sim_window.start + SIM_GRANULARITY, size);
    if (!addr)
        return NULL;

    *cursor_for(size) = addr + size;
    struct sim_range *range = sim_heap_adopt(kind, addr, size);
    range->device = device;
    return range;
}

/* The slot that holds `id`, or the first that was never used. */
static size_t slot_of(unsigned long long id)
{
    size_t slot = 0;
    while (slot < slots_used && sim_exported_ids(sim_window.start)[slot] != id)
        slot++;
    return slot;
}

/* Revokes the range's IPC handle, or unmaps it if it is an import. */
static void end_ipc(const struct sim_range *range)
{
    size_t slot = slot_of(range->id);
    if (slot < slots_used)
        sim_exported_ids(sim_window.start)[slot] = 0;
    if (range->kind == SIM_IMPORT)
        munmap((void *)range->addr, range->size);
}

size_t sim_heap_export(const struct sim_range *range)
{
    size_t slot = slot_of(range->id);
    if (slot == slots_used && (slot = slot_of(0)) == SIM_EXPORT_SLOTS)
        return slot;
    slots_used += slot == slots_used;
    sim_exported_ids(sim_window.start)[slot] = range->id;
    return slot;
}

void sim_heap_give(struct sim_range *range)
{
    end_ipc(range);
    if (range->hold) {
        munmap((void *)range->addr, range->size);
        munmap(range->hold, PAGE);
    } else if (range->kind <= SIM_PHYSICAL) {
        madvise((void *)range->addr, sim_round_up(range->size, PAGE), MADV_REMOVE);
        sim_card_give(range->device, range->charge);
        if (*cursor_for(range->size) == range->addr + range->size)
            *cursor_for(range->size) = range->addr;
    } else if (range->kind == SIM_HOST) {
        free((void *)range->addr);
    }
    tdelete(range, &tree, compare);
    *(range->prev ? &range->prev->next : &all) = range->next;
    if (range->next)
        range->next->prev = range->prev;
    free(range);
}

void sim_heap_clear(CUcontext context)
{
    for (struct sim_range *range = all, *next; range; range = next) {
        next = range->next;
        if (range->context == context)
            sim_heap_give(range);
    }
    reset_cursors();
}
