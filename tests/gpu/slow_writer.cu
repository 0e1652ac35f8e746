// A kernel still writes to a block when it is freed. The block's next owner must keep its own data.
#include <cstdio>

constexpr size_t size = 4 << 20;

__global__ void write_late(unsigned char *block)
{
    for (long long start = clock64(); clock64() - start < 20000000;)
        ;
    block[threadIdx.x] = 1;
}

int main()
{
    cudaStream_t slow, quick;
    cudaStreamCreateWithFlags(&slow, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&quick, cudaStreamNonBlocking);

    for (int round = 0; round < 10; round++) {
        unsigned char *old, *fresh, seen = 0;
        cudaMalloc(&old, size);
        write_late<<<1, 32, 0, slow>>>(old);
        cudaFree(old);
        cudaMalloc(&fresh, size);
        cudaMemsetAsync(fresh, 2, size, quick);
        cudaDeviceSynchronize();
        cudaMemcpy(&seen, fresh, 1, cudaMemcpyDeviceToHost);
        if (cudaFree(fresh) != cudaSuccess || seen != 2) {
            std::fprintf(stderr, "round %d read %d\n", round, seen);
            return 1;
        }
    }
}
