// planted NAME: a program with a kernel to find or to cut out, on the line that has that mark.
#include <cstdio>
#include <string>

constexpr int COUNT = 1000;

__global__ void fill(float *values, int last)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i <= last) {
        values[i] = i;
    }
}

__global__ void gather(float *result, const float *values, long stride)
{
    result[threadIdx.x] = values[threadIdx.x * stride];
}

__global__ void double_rows(float **rows)
{
    rows[blockIdx.x][threadIdx.x] *= 2;
}

__global__ void fetch_slowly(float *result, cudaTextureObject_t texture, long long cycles)
{
    for (long long start = clock64(); clock64() - start < cycles;) {
    }
    result[threadIdx.x] += tex1Dfetch<float>(texture, threadIdx.x);
}

// Each is destroyed while its kernel may be running, so the next one's number depends on timing.
void use_textures(float *result, float *values)
{
    cudaResourceDesc resource = {cudaResourceTypeLinear};
    resource.res.linear = {values, cudaCreateChannelDesc<float>(), COUNT * sizeof(float)};
    for (int i = 0; i < 40; i++) {
        cudaTextureDesc reading = {};
        cudaTextureObject_t texture;
        cudaCreateTextureObject(&texture, &resource, &reading, nullptr);
        fetch_slowly<<<1, 256>>>(result, texture, i % 7 * 30000); // textures
        cudaDestroyTextureObject(texture);
    }
}

int main(int argc, char **argv)
{
    std::string name = argc > 1 ? argv[1] : "";
    float *rows[2], **table, first = 0;
    for (float *&row : rows) {
        cudaMalloc(&row, COUNT * sizeof(float));
        fill<<<4, 256>>>(row, name == "overrun" ? COUNT : COUNT - 1); // overrun
    }
    gather<<<1, 256>>>(rows[0], rows[1], 1);
    if (name == "fault") {
        gather<<<1, 256>>>(rows[1], rows[0], 1L << 30); // fault
    } else if (name == "textures") {
        use_textures(rows[1], rows[0]);
    } else if (name == "pointers") {
        cudaMalloc(&table, sizeof(rows));
        cudaMemcpy(table, rows, sizeof(rows), cudaMemcpyHostToDevice);
        double_rows<<<2, 256>>>(table); // pointers
    }
    for (int i = 0; i < 5; i++) {
        gather<<<1, 256>>>(rows[0], rows[1], 2);
    }
    cudaError_t result = cudaMemcpy(&first, rows[0] + 1, sizeof(first), cudaMemcpyDeviceToHost);
    printf("%s %g\n", cudaGetErrorName(result), first);
}
