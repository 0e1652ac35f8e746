// Allocates from known places: itself, an inlined function, and a plugin that it loads and unloads.
#include <cuda_runtime_api.h>
#include <dlfcn.h>

static const size_t MIB = 1 << 20;

static inline __attribute__((always_inline)) bool make_buffer(size_t size)
{
    void *block;
    return cudaMalloc(&block, size) == cudaSuccess; // the inlined call
}

static bool use_plugin(const char *path, size_t floats)
{
    void *plugin = dlopen(path, RTLD_NOW);
    auto allocate = reinterpret_cast<int (*)(size_t)>(dlsym(plugin, "plugin_allocate"));
    bool caught = allocate(MIB << 20) == -1;
    return caught && allocate(floats) == 1 && dlclose(plugin) == 0;
}

int main(int argc, char **argv)
{
    bool ok = make_buffer(MIB); // the outer call
    for (int i = 1; i < argc; i++)
        ok = ok && use_plugin(argv[i], i * MIB);
    return !ok;
}
