/*
 * Another tool's preloaded library. Like those for GPU quotas, it exports cuMemAlloc_v2 and takes
 * the real one from the driver's handle. It reports each size that it sees.
 */
#include <dlfcn.h>
#include <stdio.h>

int cuMemAlloc_v2(unsigned long long *out, size_t size);

int cuMemAlloc_v2(unsigned long long *out, size_t size)
{
    __typeof__(cuMemAlloc_v2) *real = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemAlloc_v2");
    fprintf(stderr, "interposer: %zu\n", size);
    return real(out, size);
}
