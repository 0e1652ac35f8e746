/*
 * The shim's own host memory. The process's resident size will not do for that, since the driver
 * shares the heap, and simgpu keeps every event and stream that it ever made. So this stands in
 * front of malloc() and mmap(), and counts what the shim asks for. What libc asks for counts too,
 * since that may be on the shim's behalf; but not the nodes of tsearch(), in which simgpu keeps
 * its blocks, even those that it was made not to take back.
 */
#include "stress.h"

#include <dlfcn.h>
#include <link.h>
#include <malloc.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct gauge {
    atomic_long now, peak;
} heap, pages;

struct footprint peak_footprint(void)
{
    return (struct footprint){heap.peak, pages.peak};
}

/* The sanitizers interpose these functions themselves. */
#if !defined __SANITIZE_ADDRESS__ && !defined __SANITIZE_THREAD__

#define CALLER  ((uintptr_t)__builtin_return_address(0))
#define COUNTED 0x67726f77706f6f6cu /* in the last word of each counted block */

void *glibc_malloc(size_t) __asm__("__libc_malloc");
void *glibc_calloc(size_t, size_t) __asm__("__libc_calloc");
void *glibc_realloc(void *, size_t) __asm__("__libc_realloc");
void glibc_free(void *) __asm__("__libc_free");

static struct code {
    uintptr_t start, size;
} shim, libc, trees;

static int locate(struct dl_phdr_info *module, size_t size, void *unused)
{
    struct code *code = strstr(module->dlpi_name, "/libgrowpool.so") ? &shim
                        : strstr(module->dlpi_name, "/libc.so")      ? &libc
                                                                     : NULL;
    (void)size, (void)unused;
    for (int i = 0; code && i < module->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &module->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X)
            *code = (struct code){module->dlpi_addr + segment->p_vaddr, segment->p_memsz};
    }
    return 0;
}

__attribute__((constructor)) static void start_counting(void)
{
    Dl_info found;
    void *symbol = NULL;

    dl_iterate_phdr(locate, NULL);
    if (dladdr1(dlsym(RTLD_DEFAULT, "tsearch"), &found, &symbol, RTLD_DL_SYMENT) && symbol)
        trees = (struct code){(uintptr_t)found.dli_saddr, ((ElfW(Sym) *)symbol)->st_size};
}

static void add(struct gauge *gauge, long bytes)
{
    long now = atomic_fetch_add(&gauge->now, bytes) + bytes, peak = gauge->peak;
    while (now > peak && !atomic_compare_exchange_weak(&gauge->peak, &peak, now))
        continue;
}

static bool is_in(struct code code, uintptr_t address)
{
    return address - code.start < code.size;
}

static uint64_t *tag_of(void *block)
{
    return (uint64_t *)((char *)block + malloc_usable_size(block)) - 1;
}

static void *count(void *block, uintptr_t caller)
{
    if (block && (is_in(shim, caller) || is_in(libc, caller)) && !is_in(trees, caller)) {
        *tag_of(block) = COUNTED;
        add(&heap, (long)malloc_usable_size(block));
    }
    return block;
}

static void *discount(void *block)
{
    if (block && *tag_of(block) == COUNTED) {
        *tag_of(block) = 0;
        add(&heap, -(long)malloc_usable_size(block));
    }
    return block;
}

#pragma GCC visibility push(default)

void *malloc(size_t size)
{
    return count(glibc_malloc(size + sizeof(uint64_t)), CALLER);
}

void *calloc(size_t items, size_t size)
{
    return count(glibc_calloc(1, items * size + sizeof(uint64_t)), CALLER);
}

void *realloc(void *block, size_t size)
{
    return count(glibc_realloc(discount(block), size + sizeof(uint64_t)), CALLER);
}

void free(void *block)
{
    glibc_free(discount(block));
}

void *mmap64(void *addr, size_t size, int protection, int flags, int fd, off64_t offset)
{
    void *mapped = (void *)syscall(SYS_mmap, addr, size, protection, flags, fd, offset);
    if (mapped != MAP_FAILED && is_in(shim, CALLER))
        add(&pages, (long)size);
    return mapped;
}

int munmap(void *addr, size_t size)
{
    if (is_in(shim, CALLER))
        add(&pages, -(long)size);
    return (int)syscall(SYS_munmap, addr, size);
}

#pragma GCC visibility pop

#endif
