/* Enough data to be shared out between threads and connections. */
#include "cases.h"

CASE(large_pinned_buffer_goes_both_ways)
{
    enum { SIZE = (24 << 20) + 100 };
    unsigned char *host = pinned_zeros(SIZE);
    CUdeviceptr device = device_zeros(SIZE);
    for (unsigned int round = 0; round < 3; round++) {
        /* As in new floating-point data, some bytes of each word stay as they were. */
        for (size_t i = 0; i < SIZE; i++) {
            host[i] = i % 4 == round ? host[i] : (unsigned char)(i / 7 + i % 11 * round);
        }
        MUST(cuMemcpyHtoDAsync(device, host, SIZE, stream));
        MUST(cuMemcpyDtoHAsync(host + 3, device, SIZE - 3, stream));
        MUST(cuMemcpyHtoDAsync(device, host, SIZE, stream));
        MUST(cuMemcpyDtoHAsync(host, device + 1, SIZE - 1, stream));
        MUST(cuStreamSynchronize(stream));
        SHOW(checksum(host, SIZE));
    }
}

CASE(kernel_and_host_share_every_word_of_a_large_buffer)
{
    enum { SIZE = 4 << 20, KERNELS_PART = 1 << 19 };
    char *bytes = pinned_zeros(SIZE);
    for (int round = 0; round < 4; round++) {
        memset(bytes, '.', SIZE);
        char *part = bytes + round * KERNELS_PART;
        MUST(LAUNCH("set_odd_bytes", stream, &part, INT(KERNELS_PART)));
        for (int i = 0; i < SIZE; i += 2) {
            ((volatile char *)bytes)[i] = (char)('a' + round);
        }
        MUST(LAUNCH("nothing", stream));
        MUST(cuStreamSynchronize(stream));
        SHOW(checksum(bytes, SIZE));
    }
}

static void *copy_there_and_back(void *result)
{
    size_t size = (9 << 20) + 4099 * *(unsigned long *)result;
    MUST(cuCtxSetCurrent(context));
    char *sent = malloc(size);
    char *received = *(unsigned long *)result % 2 ? pinned_zeros(size) : malloc(size);
    CUdeviceptr device = device_zeros(size);
    fill_pattern(sent, size, *(unsigned long *)result);
    for (int round = 0; round < 3; round++) {
        sent[round] = 0;
        MUST(cuMemcpyHtoD(device, sent, size));
        MUST(cuMemcpyDtoH(received, device, size));
        *(unsigned long *)result += checksum(received, size);
    }
    return NULL;
}

CASE(threads_copy_large_buffers_at_once)
{
    pthread_t threads[4];
    unsigned long results[4] = {0, 1, 2, 3};
    for (int i = 0; i < 4; i++) {
        pthread_create(&threads[i], NULL, copy_there_and_back, &results[i]);
    }
    for (int i = 0; i < 4; i++) {
        pthread_join(threads[i], NULL);
        SHOW(results[i]);
    }
}

CASE(large_pageable_copies)
{
    size_t size = (40 << 20) + 3;
    char *host = malloc(size + (20 << 20));
    CUdeviceptr device = device_zeros(size);
    fill_pattern(host, size, 1);
    MUST(cuMemcpyHtoDAsync(device, host, size, stream));
    memset(host, 0, size);
    MUST(cuMemcpy((CUdeviceptr)host, device, size));
    SHOW(checksum(host, size));
    memset(host, 0, size);
    MUST(LAUNCH("add", stream, &device, INT(1000), INT(1)));
    MUST(cuMemcpyDtoHAsync(host + 1, device, size - 1, stream));
    MUST(cuStreamSynchronize(stream));
    SHOW(checksum(host, size));
    char *pinned = pinned_zeros(size);
    MUST(cuMemcpy((CUdeviceptr)pinned, (CUdeviceptr)host, size));
    SHOW(checksum(pinned, size));
    memset(host, 0, size);
    SHOW(cuMemcpyHtoD(device, host, size + (20 << 20)));
    SHOW(read_int(device));
    host[0] = 5;
    SHOW(cuMemcpyDtoH(host, 0, 4));
    SHOW(host[0]);
    SHOW(cuMemcpyHtoD(device, NULL, 0));
}
