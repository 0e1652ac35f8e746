/* What the shim learns from PyTorch's allocator library, libc10_cuda. */
#pragma once

#include "base/base.h"
#include "process/callers.h"
#include "process/redirect.h"
#include "process/symtab.h"

#define GP_STD_STRING_REFERENCE "RKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"

#define GP_C10_CURRENT_STREAM       "_ZN3c104cuda20getCurrentCUDAStreamEa"
#define GP_C10_SETTER               "_ZN3c104cuda20CUDACachingAllocator20setAllocatorSettingsE"
#define GP_C10_SET_SETTINGS         GP_C10_SETTER GP_STD_STRING_REFERENCE
#define GP_C10_SET_SETTINGS_OLD_ABI GP_C10_SETTER "RKSs"
#define GP_C10_CONFIG               "_ZN3c1016CachingAllocator26AcceleratorAllocatorConfig"
#define GP_C10_PARSE                GP_C10_CONFIG "9parseArgsE" GP_STD_STRING_REFERENCE

struct gp_pytorch {
    /* The environment cannot tell this: it is read once, at import, by rules that vary by release.
     */
    enum {
        GP_BACKEND_UNKNOWN,
        GP_BACKEND_ASYNC, /* backend:cudaMallocAsync */
        GP_BACKEND_OTHER,
    } backend;
    /* The code of the cudaMallocAsync backend's cacheInfo(). Empty if the library is stripped. */
    uintptr_t cache_info_start, cache_info_end;
};

/* c10::Device, and c10::Stream, which is all that a CUDAStream holds. */
struct gp_c10_device {
    int8_t type, index;
};

struct gp_c10_stream {
    struct gp_c10_device device;
    int64_t id;
};

/* What the shim needs of the native allocator. Each is NULL or 0 if the release lacks it. */
struct gp_pytorch_cache {
    void *allocator; /* NULL if the job uses another */
    struct gp_pytorch_methods methods;
    double (*get_fraction)(void *allocator, int device);
    struct gp_c10_stream (*current_stream)(int8_t device);
    void *(*handle_of)(const struct gp_c10_stream *stream);

    /* Up to 2.9, the settings are given to a function; later, to the object that `config` returns.
     */
    void (*set_settings)(const void *string);
    void *(*config)(void);
    void (*parse)(void *config, const void *string);
    bool knows_segment_size, knows_rounding; /* keys of `parse` */

    struct gp_redirect get_properties;       /* its calls of cudaGetDeviceProperties */
    struct gp_redirect begin_pool, end_pool; /* the methods around a private pool */
};

/* Whether the release has large_segment_size_mb. Call with no lock held. */
bool gp_pytorch_knows_segment_size(void);
/* Reads the files of libc10 and libc10_cuda. Call with no lock held. */
struct gp_pytorch_cache gp_pytorch_find_cache(void);

/* For dl_iterate_phdr's callback. */
struct gp_pytorch gp_pytorch_inspect(const struct dl_phdr_info *library);
/* The mangled name of a C++ object's class, which has virtual functions; "" if it is not known. */
const char *gp_class_name(const void *object);
