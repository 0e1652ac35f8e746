#include "base/pages.h"

#include "base/base.h"

#include <sys/mman.h>

void *gp_pages_get(size_t bytes)
{
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
    /* Large tables are read at random, where TLB misses cost as much as cache misses. */
    if (bytes >= 4 * GP_MIB)
        madvise(pages, bytes, MADV_HUGEPAGE);
    return pages;
}

void gp_pages_put(void *pages, size_t bytes)
{
    if (pages)
        munmap(pages, bytes);
}
