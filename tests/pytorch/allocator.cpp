// PyTorch's allocator as C functions, for allocator.py. Each returns NULL, or PyTorch's error.
#include <c10/cuda/CUDACachingAllocator.h>
#if __has_include(<c10/cuda/CUDAAllocatorConfig.h>)
#include <c10/cuda/CUDAAllocatorConfig.h>
#endif
#if __has_include(<c10/cuda/PeerToPeerAccess.h>)
#include <c10/cuda/PeerToPeerAccess.h>
#define HAS_P2P_CACHE
#endif

#include <cstdio>

namespace allocator = c10::cuda::CUDACachingAllocator;

namespace c10::cuda::_internal
{
// libtorch_cuda calls this as it loads, and libc10_cuda needs the answer.
void setHasPrimaryContext(bool (*)(DeviceIndex));
} // namespace c10::cuda::_internal

template <class Action> static const char *attempt(Action action)
{
    static thread_local std::string message;
    try {
        action();
        return nullptr;
    } catch (const c10::OutOfMemoryError &error) {
        message = std::string("OutOfMemoryError: ") + error.what_without_backtrace();
    } catch (const c10::Error &error) {
        message = error.what_without_backtrace();
    }
    return message.c_str();
}

extern "C" {

const char *torch_init(int *devices)
{
    c10::cuda::_internal::setHasPrimaryContext([](c10::DeviceIndex) { return true; });
    return attempt([=] {
        *devices = c10::cuda::device_count();
        allocator::init(*devices ? c10::cuda::device_count_ensure_non_zero() : 0);
#ifdef HAS_P2P_CACHE
        c10::cuda::detail::init_p2p_access_cache(*devices);
#endif
    });
}

const char *torch_backend(char *name, size_t size)
{
    return attempt([=] { snprintf(name, size, "%s", allocator::name().c_str()); });
}

const char *torch_set_device(int device)
{
    return attempt([=] { c10::cuda::set_device(device); });
}

const char *torch_alloc(void **address, size_t size)
{
    return attempt([=] { *address = allocator::raw_alloc(size); });
}

// As a tensor's storage is made.
const char *torch_allocate(void **address, size_t size)
{
    return attempt([=] { *address = allocator::get()->allocate(size).release_context(); });
}

const char *torch_alloc_on(void **address, size_t size, cudaStream_t stream)
{
    return attempt([=] { *address = allocator::raw_alloc_with_stream(size, stream); });
}

const char *torch_set_stream(cudaStream_t stream)
{
    return attempt([=] {
        auto device = c10::cuda::current_device();
        c10::cuda::setCurrentCUDAStream(stream ? c10::cuda::getStreamFromExternal(stream, device)
                                               : c10::cuda::getDefaultCUDAStream(device));
    });
}

const char *torch_set_settings(const char *settings)
{
#if RELEASE < 210
    return attempt([=] { allocator::setAllocatorSettings(settings); });
#else
    return attempt([=] { c10::CachingAllocator::setAllocatorSettings(settings); });
#endif
}

const char *torch_free(void *address)
{
    return attempt([=] { allocator::raw_delete(address); });
}

const char *torch_empty_cache()
{
    return attempt([] { allocator::emptyCache(); });
}

const char *torch_set_memory_fraction(double fraction)
{
    return attempt([=] { allocator::setMemoryFraction(fraction, c10::cuda::current_device()); });
}

// In the order of STATISTICS in allocator.py.
const char *torch_statistics(int64_t *bytes)
{
    return attempt([=]() mutable {
        auto all = allocator::getDeviceStats(c10::cuda::current_device());
        for (auto each : {all.requested_bytes[0], all.allocated_bytes[0], all.reserved_bytes[0]}) {
            *bytes++ = each.current;
            *bytes++ = each.peak;
        }
    });
}

const char *torch_snapshot(size_t *segments)
{
    return attempt([=] { *segments = allocator::snapshot().segments.size(); });
}

const char *torch_largest_workspace(size_t *size)
{
    return attempt([=] { allocator::cacheInfo(c10::cuda::current_device(), size); });
}

// As torch.cuda.use_mem_pool() does, and the warm-up of a compiled graph.
const char *torch_use_private_pool(bool uses)
{
    return attempt([=] {
#if RELEASE < 203
        if (uses)
            allocator::beginAllocateStreamToPool(0, nullptr, {0, 1});
        else
            allocator::endAllocateStreamToPool(0, nullptr);
#else
        if (uses)
            allocator::beginAllocateToPool(0, {0, 1}, [](auto) { return true; });
        else
            allocator::endAllocateToPool(0, {0, 1});
#endif
    });
}

// Makes a side stream current, since the default one cannot be captured.
const char *torch_begin_capture()
{
    return attempt([] {
        auto stream = c10::cuda::getStreamFromPool();
        c10::cuda::setCurrentCUDAStream(stream);
#if RELEASE < 203
        allocator::beginAllocateStreamToPool(stream.device_index(), stream, {1, 0});
#else
        allocator::beginAllocateToPool(stream.device_index(), {1, 0}, [](auto) { return true; });
#endif
        C10_CUDA_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    });
}

const char *torch_end_capture(cudaGraph_t *graph)
{
    return attempt([=] {
        auto stream = c10::cuda::getCurrentCUDAStream();
#if RELEASE < 203
        allocator::endAllocateStreamToPool(stream.device_index(), stream);
#else
        allocator::endAllocateToPool(stream.device_index(), {1, 0});
#endif
        C10_CUDA_CHECK(cudaStreamEndCapture(stream, graph));
    });
}

// `handle` has room for 256 bytes.
const char *torch_share(void *address, char *handle, size_t *length, ptrdiff_t *offset)
{
    return attempt([=] {
#if RELEASE < 205 // where libtorch_python does this
        void *base = allocator::getBaseAllocation(address, nullptr);
        C10_CUDA_CHECK(cudaIpcGetMemHandle(reinterpret_cast<cudaIpcMemHandle_t *>(handle), base));
        *length = sizeof(cudaIpcMemHandle_t);
        *offset = static_cast<char *>(address) - static_cast<char *>(base);
#else
        auto shared = allocator::shareIpcHandle(address);
        *length = shared.handle.copy(handle, 256);
        *offset = shared.offset;
#endif
    });
}

// The memory stays open until the process ends.
const char *torch_open_shared(void **base, const char *handle, size_t length)
{
    return attempt([=] {
        *base = (new std::shared_ptr<void>(allocator::getIpcDevPtr({handle, length})))->get();
    });
}

// `log` is in RMM's format. The loop is here because Python would take seconds over it.
const char *torch_replay(char *log, size_t *peak)
{
    return attempt([=]() mutable {
        std::unordered_map<size_t, void *> blocks;
        std::unordered_map<size_t, cudaStream_t> streams{{0, nullptr}};
        size_t id, size, stream, live = 0;
        char action;
        while (const char *line = strsep(&log, "\n")) {
            if (sscanf(line, "%*[^,],%*[^,],%c%*[^,],%zx,%zu,%zx", &action, &id, &size, &stream) <
                4)
                continue;
            if (!streams.count(stream))
                streams[stream] = c10::cuda::getStreamFromPool();
            if (action == 'a') {
                torch_set_stream(streams[stream]);
                blocks[id] = allocator::raw_alloc(size);
                *peak = std::max(*peak, live += size);
            } else {
                allocator::raw_delete(blocks[id]);
                live -= size;
            }
        }
        torch_set_stream(nullptr);
    });
}
}
