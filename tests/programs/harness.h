/*
 * Test programs are ordinary CUDA programs made of named cases. With no argument, every case runs,
 * in the order of linking; "name" runs those that start with it, and "-name" leaves them out. A
 * case that starts with "role_" runs only by name.
 */
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

void harness_add(const char *name, void (*run)(void));

#define CASE(name)                                                                                 \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void add_##name(void)                                      \
    {                                                                                              \
        harness_add(#name, name);                                                                  \
    }                                                                                              \
    static void name(void)

void harness_expect(long long got, long long expected, const char *what, const char *file,
                    int line);
#define EQUAL(got, expected)                                                                       \
    harness_expect((long long)(got), (long long)(expected), #got, __FILE__, __LINE__)
#define OK(call)         EQUAL(call, 0)
#define CHECK(condition) EQUAL(!!(condition), 1)

/* Runs one of this program's roles in a new process, with `input` on its stdin; its wait status. */
int run_role(const char *role, const void *input, size_t size);
void read_input(void *input, size_t size);
void on_another_thread(void *(*function)(void *), void *argument);

char *allocate(size_t size);
/* Allocates, and fills the block before returning. */
char *allocate_filled(size_t size, int byte);
bool holds(const void *block, size_t size, int byte);
cudaStream_t new_stream(void);
int device_count(void);
CUresult create_context(CUcontext *context, CUdevice device);

/* Keeps a stream busy: until it is opened, or for a moment if nobody has to open it. */
struct gate {
    atomic_bool open, passed, timed_out;
    bool brief;
};

void stall_briefly(cudaStream_t stream, struct gate *gate);
void stall_until_opened(cudaStream_t stream, struct gate *gate);
/* Opens the gate and waits for the stream. Fails if the gate had given up waiting. */
void open_gate(cudaStream_t stream, struct gate *gate);

static inline CUdeviceptr address(const void *pointer)
{
    return (uintptr_t)pointer;
}
