/* The functions of c10_cuda.c that cache.c calls, and their symbols. */
#pragma once

#include <cuda.h>
#include <stdint.h>

#define COUNT_DEVICES "_ZN3c104cuda28device_count_ensure_non_zeroEv"
#define REPORT_USAGE  "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"

struct c10_device {
    int8_t type, index;
};

typedef int count_function(void);
typedef void report_function(CUdeviceptr addr, int64_t size, size_t allocated, size_t reserved,
                             struct c10_device device);
/* Makes a segment on the stream. With a size of 0, it frees the segment at `*addr` instead. */
typedef CUresult allocate_function(CUdeviceptr *addr, size_t size, CUstream stream);
