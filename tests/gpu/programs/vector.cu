// A static-cudart program: copies, constant data and 50 launches.
#include <cstdio>
#include <vector>

__constant__ float scale;

__global__ void accumulate(float *values, int count)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) {
        values[i] += scale * i;
    }
}

int main()
{
    const int count = 1 << 16;
    std::vector<float> host(count, 1.0f);
    float *device = nullptr;
    float half = 0.5f;
    cudaMalloc(&device, count * sizeof(float));
    cudaMemcpyToSymbol(scale, &half, sizeof(half));
    cudaMemcpy(device, host.data(), count * sizeof(float), cudaMemcpyHostToDevice);
    for (int i = 0; i < 50; i++) {
        accumulate<<<count / 256, 256>>>(device, count);
    }
    cudaMemcpy(host.data(), device, count * sizeof(float), cudaMemcpyDeviceToHost);
    double sum = 0;
    for (float value : host) {
        sum += value;
    }
    cudaError_t status = cudaGetLastError();
    printf("{\"result\": [\"%s\", %.1f], \"kernels\": 50}\n", cudaGetErrorName(status), sum);
    return status;
}
