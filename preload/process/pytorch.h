/* What the shim learns from PyTorch's allocator library, libc10_cuda. */
#pragma once

#include "process/symtab.h"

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

/* For dl_iterate_phdr's callback. */
struct gp_pytorch gp_pytorch_inspect(const struct dl_phdr_info *library);
/* The mangled name of a C++ object's class, which has virtual functions; "" if it is not known. */
const char *gp_class_name(const void *object);
