/* A user's program, which test_install.py builds against an installed copy. */
#include <cuda.h>
#include <growpool/growpool.h>
#include <stdio.h>

int main(void)
{
    struct growpool_stats stats;
    CUcontext context;
    CUdeviceptr small, large;

    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
        cuMemAlloc(&small, 1 << 20))
        return 1;
    CUresult result = cuMemAlloc(&large, 1 << 30);
    if (growpool_get_stats(0, &stats, sizeof stats) != GROWPOOL_OK)
        return 1;
    printf("%llu %d\n", (unsigned long long)stats.requested, result);
    return 0;
}
