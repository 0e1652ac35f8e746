/*
 * Stands in for PyTorch's libc10_cuda, with the least that --compact looks for there (see
 * preload/process/pytorch.c). The shim knows the cache's calls by allocate() being on the stack.
 */
#include "c10_cuda.h"

#define NAMESPACE "N3c104cuda20CUDACachingAllocator"
#define NATIVE    NAMESPACE "6Native22NativeCachingAllocator"

struct c10_stream {
    struct c10_device device;
    CUstream id;
};

allocate_function allocate;
count_function count_devices __asm__(COUNT_DEVICES);
report_function report_usage __asm__(REPORT_USAGE);
struct c10_stream get_stream(int8_t device) __asm__("_ZN3c104cuda20getCurrentCUDAStreamEa");
CUstream handle_of(const struct c10_stream *stream) __asm__("_ZNK3c104cuda10CUDAStream6streamEv");
void set_fraction(void) __asm__("_Z" NATIVE "17setMemoryFractionEdi");
void set_settings(void) __asm__("_Z" NAMESPACE "20setAllocatorSettingsERKSs");

/* A C++ object: its virtual table follows its type's name, and begins with two destructors. */
static const char *const type_info[] = {NULL, NATIVE "E"};
static const void *const virtual_table[] = {type_info, NULL, NULL, (void *)allocate};
static const void *const object = &virtual_table[1];
const void *allocator __asm__("_Z" NAMESPACE "9allocatorE") = &object;

/* glibc frees dynamic TLS under a lock that TSan cannot see, and TSan would report a race. */
static _Thread_local CUstream current_stream __attribute__((tls_model("initial-exec")));

CUresult allocate(CUdeviceptr *addr, size_t size, CUstream stream)
{
    current_stream = stream;
    /* Volatile, since a tail call would take this function off the stack. */
    volatile CUresult result = size ? cuMemAlloc(addr, size) : cuMemFree(*addr);
    return result;
}

struct c10_stream get_stream(int8_t device)
{
    return (struct c10_stream){.device.index = device, .id = current_stream};
}

CUstream handle_of(const struct c10_stream *stream)
{
    return stream->id;
}

int count_devices(void)
{
    return 1;
}

void report_usage(CUdeviceptr addr, int64_t size, size_t allocated, size_t reserved,
                  struct c10_device device)
{
    (void)addr, (void)size, (void)allocated, (void)reserved, (void)device;
}

void set_fraction(void)
{
}

void set_settings(void)
{
}
