// Functions with the kinds of C++ names that the shim reads. Build it unoptimised.
#include <cstddef>
#include <map>
#include <pthread.h>
#include <string>

extern "C" int cuMemAlloc_v2(unsigned long long *address, std::size_t size);
extern "C" int cuCtxGetCurrent(void **context);
extern "C" int cuCtxSetCurrent(void *context);

static void take(std::size_t size)
{
    unsigned long long address;
    cuMemAlloc_v2(&address, size);
}

namespace net
{
namespace
{

enum Kind {
    DENSE = 12
};

struct Buffer {
    void operator()() const
    {
        take(512);
    }
};

template <typename Weights, Kind kind, int rank, void (*function)(std::size_t)> struct Layer {
    static void forward()
    {
        [] { Buffer()(); }();
    }
};

struct Model {
    Model()
    {
        Layer<std::map<std::string, float[3]>, DENSE, 4, take>::forward();
    }
};

} // namespace
} // namespace net

static void *work(void *context)
{
    cuCtxSetCurrent(context);
    net::Model();
    return nullptr;
}

extern "C" void allocate_on_a_thread()
{
    pthread_t thread;
    void *context;

    if (cuCtxGetCurrent(&context) == 0 && pthread_create(&thread, nullptr, work, context) == 0)
        pthread_join(thread, nullptr);
}

extern "C" void plugin_allocate(int by_model)
{
    if (by_model)
        net::Model();
    else
        take(512);
}
