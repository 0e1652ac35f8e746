#include "process/pytorch.h"

#include "base/base.h"

#include <string.h>

#define NAMESPACE     "N3c104cuda20CUDACachingAllocator"
#define ASYNC_BACKEND NAMESPACE "15CudaMallocAsync24CudaMallocAsyncAllocator"

/* The C++ ABI's layout: the word before a virtual table points to the class's type_info. */
struct type_info {
    const void *virtual_table;
    const char *name;
};

struct object {
    const struct type_info *const *virtual_table;
};

const char *gp_class_name(const void *object)
{
    const struct type_info *type =
        object ? ((const struct object *)object)->virtual_table[-1] : NULL;
    return type ? type->name : "";
}

struct gp_pytorch gp_pytorch_inspect(const struct dl_phdr_info *library)
{
    enum {
        ALLOCATOR,
        CACHE_INFO
    };
    struct gp_symbol symbols[] = {
        [ALLOCATOR] = {.glob = "_Z" NAMESPACE "9allocatorE"},
        /* The type of its first parameter differs between releases. */
        [CACHE_INFO] = {.glob = "_Z" ASYNC_BACKEND "9cacheInfoE?Pm"},
    };
    gp_symtab_find(library, symbols, GP_COUNT(symbols));

    struct gp_pytorch found = {
        .cache_info_start = symbols[CACHE_INFO].addr,
        .cache_info_end = symbols[CACHE_INFO].addr + symbols[CACHE_INFO].size,
    };
    const void *_Atomic *chosen = (const void *_Atomic *)symbols[ALLOCATOR].addr;
    const char *allocator = gp_class_name(chosen ? *chosen : NULL);
    if (*allocator)
        found.backend = strstr(allocator, ASYNC_BACKEND) ? GP_BACKEND_ASYNC : GP_BACKEND_OTHER;
    return found;
}
