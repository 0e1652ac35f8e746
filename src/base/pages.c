#include "base/pages.h"

#include "base/base.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#ifdef __SANITIZE_ADDRESS__

/* The sanitizer checks bounds, and follows pointers, only in memory that it handed out. */
void *gp_pages_get(size_t bytes)
{
    void *pages;
    return posix_memalign(&pages, 64, bytes) == 0 ? memset(pages, 0, bytes) : NULL;
}

void gp_pages_put(void *pages, size_t bytes)
{
    (void)bytes;
    free(pages);
}

#else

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

#endif
