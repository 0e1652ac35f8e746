/* Preloaded after the shim, in place of calls that need several real GPUs: prints each address. */
#include <stdint.h>
#include <stdio.h>

int cuMulticastBindAddr(uint64_t multicast, size_t offset, uint64_t addr);
int cuMulticastBindAddr_v2(uint64_t multicast, int device, size_t offset, uint64_t addr);
int cuLogicalEndpointBindAddr(uint32_t endpoint, int device, uint64_t offset, uint64_t addr);

static int print(uint64_t object, int device, uint64_t offset, uint64_t addr)
{
    printf("[%lu, %d, %lu, %lu]\n", object, device, offset, addr);
    return fflush(stdout);
}

int cuMulticastBindAddr(uint64_t multicast, size_t offset, uint64_t addr)
{
    return print(multicast, 0, offset, addr);
}

int cuMulticastBindAddr_v2(uint64_t multicast, int device, size_t offset, uint64_t addr)
{
    return print(multicast, device, offset, addr);
}

int cuLogicalEndpointBindAddr(uint32_t endpoint, int device, uint64_t offset, uint64_t addr)
{
    return print(endpoint, device, offset, addr);
}
