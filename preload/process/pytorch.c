#include "process/pytorch.h"

#include "base/text.h"
#include "process/fork_gate.h"
#include "process/interposed.h"

#include <string.h>

#define NAMESPACE     "N3c104cuda20CUDACachingAllocator"
#define NATIVE        NAMESPACE "6Native22NativeCachingAllocator"
#define ASYNC_BACKEND NAMESPACE "15CudaMallocAsync24CudaMallocAsyncAllocator"
#define POOL_ID       "St4pairIyyE"
#define STREAM_TYPE   "P11CUstream_st"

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

/* A key is known by its parser. */
static bool knows_rounding(const struct dl_phdr_info *library)
{
    struct gp_symbol parser = {.glob = "*28parseMaxNonSplitRoundingSize*"};

    gp_symtab_find(library, &parser, 1);
    return parser.addr;
}

static int inspect_cuda_library(struct dl_phdr_info *library, size_t size, void *context)
{
    enum {
        ALLOCATOR,
        RAW_ALLOC,
        WITH_STREAM,
        SET_FRACTION,
        GET_FRACTION,
        STREAM,
        HANDLE,
        SETTINGS,
        OLD_SETTINGS,
        VIRTUAL_TABLE,
        BEGIN_POOL,
        OLD_BEGIN_POOL,
        END_POOL,
        OLD_END_POOL
    };
    struct gp_symbol symbols[] = {
        [ALLOCATOR] = {.glob = "_Z" NAMESPACE "9allocatorE"},
        [RAW_ALLOC] = {.glob = "_Z" NATIVE "9raw_allocEm"},
        [WITH_STREAM] = {.glob = "_Z" NATIVE "21raw_alloc_with_streamEmP11CUstream_st"},
        [SET_FRACTION] = {.glob = "_Z" NATIVE "17setMemoryFractionEd[ai]"},
        [GET_FRACTION] = {.glob = "_Z" NATIVE "17getMemoryFractionE[ai]"},
        [STREAM] = {.glob = GP_C10_CURRENT_STREAM},
        [HANDLE] = {.glob = "_ZNK3c104cuda10CUDAStream6streamEv"},
        [SETTINGS] = {.glob = GP_C10_SET_SETTINGS},
        [OLD_SETTINGS] = {.glob = GP_C10_SET_SETTINGS_OLD_ABI},
        [VIRTUAL_TABLE] = {.glob = "_ZTV" NATIVE "E"},
        [BEGIN_POOL] = {.glob = "_Z" NATIVE "19beginAllocateToPoolE[ai]" POOL_ID
                                "St8functionIFb" STREAM_TYPE "EE"},
        [OLD_BEGIN_POOL] = {.glob =
                                "_Z" NATIVE "25beginAllocateStreamToPoolEi" STREAM_TYPE POOL_ID},
        [END_POOL] = {.glob = "_Z" NATIVE "17endAllocateToPoolE[ai]" POOL_ID},
        [OLD_END_POOL] = {.glob = "_Z" NATIVE "23endAllocateStreamToPoolEi" STREAM_TYPE},
    };
    struct gp_pytorch_cache *cache = context;
    (void)size;

    if (!gp_glob_matches("*/libc10_cuda*.so", library->dlpi_name))
        return 0;
    gp_symtab_find(library, symbols, GP_COUNT(symbols));
    void *allocator = symbols[ALLOCATOR].addr ? *(void *_Atomic *)symbols[ALLOCATOR].addr : NULL;
    if (!allocator || !strstr(gp_class_name(allocator), NATIVE))
        return 1;

    *cache = (struct gp_pytorch_cache){
        allocator,
        /* allocate() follows the two destructors in the virtual table. */
        {(*(uintptr_t **)allocator)[2], symbols[RAW_ALLOC].addr, symbols[WITH_STREAM].addr,
         symbols[SET_FRACTION].addr},
        .get_fraction = (void *)symbols[GET_FRACTION].addr,
        .current_stream = (void *)symbols[STREAM].addr,
        .handle_of = (void *)symbols[HANDLE].addr,
        .get_properties = gp_redirect_find(library, "cudaGetDeviceProperties?(_v2)"),
        .set_settings = (void *)(symbols[SETTINGS].addr | symbols[OLD_SETTINGS].addr),
    };
    cache->begin_pool = gp_redirect_find_virtual(
        library, symbols[VIRTUAL_TABLE], symbols[BEGIN_POOL].addr | symbols[OLD_BEGIN_POOL].addr);
    cache->end_pool = gp_redirect_find_virtual(library, symbols[VIRTUAL_TABLE],
                                               symbols[END_POOL].addr | symbols[OLD_END_POOL].addr);
    return 1;
}

static int inspect_core_library(struct dl_phdr_info *library, size_t size, void *context)
{
    struct gp_symbol symbols[] = {{.glob = GP_C10_CONFIG "8instanceEv"}, {.glob = GP_C10_PARSE}};
    struct gp_pytorch_cache *cache = context;
    (void)size;

    if (!gp_glob_matches("*/libc10.so", library->dlpi_name))
        return 0;
    gp_symtab_find(library, symbols, GP_COUNT(symbols));
    if (!cache->set_settings && symbols[0].addr && symbols[1].addr) {
        cache->config = (void *)symbols[0].addr;
        cache->parse = (void *)symbols[1].addr;
        cache->knows_rounding = knows_rounding(library);
    }
    return 1;
}

struct gp_pytorch_cache gp_pytorch_find_cache(void)
{
    struct gp_pytorch_cache cache = {0};

    gp_fork_gate_enter();
    dl_iterate_phdr(inspect_cuda_library, &cache);
    dl_iterate_phdr(inspect_core_library, &cache);
    gp_fork_gate_leave();
    cache.knows_segment_size = cache.parse && gp_pytorch_knows_segment_size();
    return cache;
}

bool gp_pytorch_knows_segment_size(void)
{
    static struct gp_interposed parser = {.symbol = GP_C10_CONFIG
                                          "21parseLargeSegmentSizeERKNS0_15ConfigTokenizerEm"};
    return gp_interposed_search(&parser, 0);
}
