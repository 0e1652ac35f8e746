// A C++ library that allocates, and that throws through frames which the shim has unwound.
#include <cstddef>
#include <stdexcept>

extern "C" int cuMemAlloc_v2(unsigned long long *address, std::size_t size);

namespace net
{

template <typename Element> struct Layer {
    __attribute__((noinline)) unsigned long long weights(std::size_t count)
    {
        unsigned long long address = 0;
        if (cuMemAlloc_v2(&address, count * sizeof(Element)) != 0) // the plugin's call
            throw std::length_error("out of memory");
        return address;
    }
};

} // namespace net

extern "C" int plugin_allocate(std::size_t floats)
{
    try {
        return net::Layer<float>().weights(floats) != 0;
    } catch (const std::length_error &) {
        return -1;
    }
}
