#include "cases.h"

#include <fcntl.h>
#include <sys/mman.h>

static void reuse_for_copies(int *host)
{
    enum { COUNT = 3000, SIZE = COUNT * sizeof(int) };
    CUdeviceptr first = device_zeros(SIZE);
    CUdeviceptr second = device_zeros(SIZE);
    CUevent copied;
    MUST(cuEventCreate(&copied, 0));
    for (int round = 0; round < 12; round++) {
        /* Every other round restores what the buffer held before the GPU overwrote it. */
        fill_pattern(host, SIZE, round / 2);
        MUST(cuMemcpyHtoDAsync(first, host, SIZE, stream));
        MUST(LAUNCH("add", stream, &first, INT(COUNT), INT(round)));
        MUST(cuMemcpyDtoHAsync(host, first, SIZE, stream));
        MUST(cuMemcpyHtoDAsync(second, host, SIZE, stream));
        MUST(LAUNCH("add", stream, &second, INT(COUNT), INT(1)));
        MUST(cuMemcpyAsync((CUdeviceptr)host + 4, second, SIZE - 4, stream));
        MUST(cuEventRecord(copied, stream));
        if (round % 3 == 0) {
            MUST(cuEventSynchronize(copied));
        }
        while (round % 3 == 1 ? cuEventQuery(copied) : round % 3 ? cuStreamQuery(stream) : 0) {
        }
        SHOW(checksum(host, SIZE));
    }
}

CASE(pinned_buffer_is_reused)
{
    reuse_for_copies(pinned_zeros(1 << 20));
}

CASE(registered_buffer_is_reused)
{
    char *block = malloc(40000);
    memset(block, 'x', 40000);
    MUST(cuMemHostRegister(block + 100, 20000, 0));
    SHOW(cuMemHostRegister(block + 100, 20000, 0));
    reuse_for_copies((int *)(block + 100));
    MUST(cuMemHostUnregister(block + 100));
    SHOW(cuMemHostUnregister(block + 100));
    SHOW(checksum(block, 40000));
}

CASE(registered_memory_is_mapped_and_may_vanish)
{
    int *host = mmap(NULL, 1 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    host[5] = 40;
    CUdeviceptr mapped;
    MUST(cuMemHostRegister(host, 1 << 16, CU_MEMHOSTREGISTER_DEVICEMAP));
    MUST(cuMemHostGetDevicePointer(&mapped, host, 0));
    SHOW(mapped == (CUdeviceptr)host);
    MUST(LAUNCH("add", stream, &host, INT(8), INT(2)));
    MUST(cuStreamSynchronize(stream));
    SHOW(host[5]);
    munmap(host, 1 << 16);
    usleep(50000);
    SHOW(cuStreamSynchronize(stream));
}

CASE(kernel_and_host_share_words_of_mapped_memory)
{
    char *bytes = pinned_zeros(1000);
    for (int round = 0; round < 20; round++) {
        memset(bytes, '.', 1000);
        MUST(LAUNCH("set_odd_bytes", stream, &bytes, INT(1000)));
        for (int i = 0; i < 1000; i += 2) {
            ((volatile char *)bytes)[i] = (char)('a' + round);
        }
        MUST(cuStreamSynchronize(stream));
        printf("%.6s %lu\n", bytes, checksum(bytes, 1000));
    }
}

CASE(pointer_to_mapped_memory_hides_in_device_memory)
{
    int *host = pinned_zeros(4);
    CUdeviceptr holder = device_zeros(sizeof(host));
    MUST(cuMemcpyHtoD(holder, &host, sizeof(host)));
    *host = 41;
    MUST(LAUNCH("follow", stream, &holder));
    MUST(cuCtxSynchronize());
    SHOW(*host);
}

CASE(host_and_kernel_poll_each_other)
{
    volatile int *flags = pinned_zeros(8);
    for (int round = 0; round < 3; round++) {
        flags[0] = flags[1] = 0;
        MUST(LAUNCH("wait_for", stream, &flags));
        while (flags[1] == 0) {
        }
        SHOW(cuStreamQuery(stream));
        flags[0] = 1;
        SHOW(cuStreamSynchronize(stream));
    }
}

CASE(read_straight_into_pinned_memory)
{
    char *host = pinned_zeros(1 << 16);
    char copy[64] = "";
    CUdeviceptr device = device_zeros(64);
    for (int round = 0; round < 2; round++) {
        int ends[2];
        SHOW(pipe(ends) + write(ends[1], round ? "second" : "first!", 6));
        SHOW(read(ends[0], host + 4093, 6));
        MUST(cuMemcpyHtoDAsync(device, host + 4093, 6, stream));
        MUST(cuMemcpyDtoH(copy, device, 6));
        puts(copy);
    }
}

CASE(scattered_writes_reach_a_kernel_that_maps_them)
{
    enum { SIZE = 8 << 20, COUNT = SIZE / sizeof(int) };
    int *host = pinned_zeros(SIZE);
    CUdeviceptr device = device_zeros(SIZE);
    for (int round = 1; round <= 4; round++) {
        for (int i = round; i < COUNT; i += 1000 * round * round) {
            host[i] += i;
        }
        int ends[2];
        SHOW(pipe(ends) + write(ends[1], &round, 4) + read(ends[0], host + 70000 * round, 4));
        for (int i = 0; i < 4; i++) {
            int *place = host + 70000 * round + 1024 * i;
            MUST(LAUNCH("add", stream, &place, INT(1024), INT(1)));
        }
        MUST(cuStreamSynchronize(stream));
        SHOW(checksum(host, SIZE));
    }
    MUST(cuMemcpyHtoD(device, host, SIZE));
    MUST(cuMemcpyDtoH(memset(host, 0, SIZE), device, SIZE));
    SHOW(checksum(host, SIZE));
}

CASE(managed_memory)
{
    for (int round = 0; round < 3; round++) {
        CUdeviceptr address;
        MUST(cuMemAllocManaged(&address, 5000 * sizeof(int), CU_MEM_ATTACH_GLOBAL));
        int *values = (int *)address;
        for (int i = 0; i < 5000; i++) {
            values[i] = i * round;
        }
        MUST(LAUNCH("add", stream, &values, INT(5000), INT(3)));
        MUST(cuStreamSynchronize(stream));
        SHOW(checksum(values, 5000 * sizeof(int)));
        MUST(cuMemFree(address));
    }
}

CASE(small_pageable_source_may_change_at_once)
{
    CUdeviceptr device = device_zeros(4);
    CUdeviceptr total = device_zeros(16);
    for (int i = 0; i < 50; i++) {
        int value = i;
        MUST(cuMemcpyHtoDAsync(device, &value, 4, stream));
        *(volatile int *)&value = -1;
        MUST(cuMemcpyAsync(total + 4 * (i % 4), device, 4, stream));
    }
    SHOW(read_int(total) + 100 * read_int(total + 12));
}

CASE(copies_between_host_buffers)
{
    char *first = pinned_zeros(64);
    char *second = pinned_zeros(64);
    char pageable[64] = "";
    for (int i = 0; i < 3; i++) {
        sprintf(first, "round %d", i);
        MUST(cuMemcpyAsync((CUdeviceptr)second, (CUdeviceptr)first, 64, stream));
        MUST(cuStreamSynchronize(stream));
        MUST(cuMemcpy((CUdeviceptr)pageable, (CUdeviceptr)second, 64));
        printf("%s, %s\n", second, pageable);
    }
}

CASE(copies_of_rows_leave_the_gaps)
{
    char source[6][10];
    char destination[3][5][12];
    fill_pattern(source, sizeof(source), 2);
    memset(destination, '.', sizeof(destination));
    CUdeviceptr device = device_zeros(512 * 8);
    CUDA_MEMCPY2D in = {.srcXInBytes = 3,
                        .srcY = 1,
                        .srcMemoryType = CU_MEMORYTYPE_HOST,
                        .srcHost = source,
                        .srcPitch = 10,
                        .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                        .dstDevice = device,
                        .dstPitch = 512,
                        .WidthInBytes = 5,
                        .Height = 4};
    MUST(cuMemcpy2D(&in));
    CUDA_MEMCPY3D out = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                         .srcDevice = device,
                         .srcPitch = 512,
                         .srcHeight = 2,
                         .dstXInBytes = 2,
                         .dstY = 1,
                         .dstZ = 1,
                         .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                         .dstDevice = (CUdeviceptr)destination,
                         .dstPitch = 12,
                         .dstHeight = 5,
                         .WidthInBytes = 5,
                         .Height = 2,
                         .Depth = 2};
    MUST(cuMemcpy3D(&out));
    SHOW(checksum(destination, sizeof(destination)));
    SHOW(destination[2][2][2] == source[4][3]);
    in.srcPitch = 4;
    SHOW(cuMemcpy2D(&in));
}

CASE(pointer_attributes_and_wrong_frees)
{
    void *pinned;
    MUST(cuMemHostAlloc(&pinned, 100, CU_MEMHOSTALLOC_WRITECOMBINED));
    int on_stack;
    CUdeviceptr pointers[] = {device_zeros(4), (CUdeviceptr)pinned + 8, (CUdeviceptr)&on_stack};
    for (int i = 0; i < 3; i++) {
        unsigned int answers[] = {9, 9, 9};
        CUpointer_attribute wanted[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                        CU_POINTER_ATTRIBUTE_IS_MANAGED};
        SHOW(cuPointerGetAttributes(2, wanted, (void *[]){&answers[0], &answers[1]}, pointers[i]));
        printf("%u %u %u\n", answers[0], answers[1], answers[2]);
    }
    unsigned int flags;
    MUST(cuMemHostGetFlags(&flags, pinned));
    SHOW(flags);
    SHOW(cuMemHostUnregister(pinned));
    SHOW(cuMemHostRegister(pinned, 10, 0));
    SHOW(cuMemFreeHost(&on_stack));
    SHOW(cuMemFreeHost(pinned));
    SHOW(cuMemFreeHost(NULL));
}

CASE(free_waits_for_the_kernel)
{
    int *host = pinned_zeros(1 << 20);
    int *kept = pinned_zeros(4);
    MUST(LAUNCH("add", stream, &host, INT(1 << 16), INT(1)));
    MUST(LAUNCH("add", stream, &kept, INT(1), INT(1)));
    SHOW(cuMemFreeHost(host));
    SHOW(*kept);
    SHOW(cuStreamSynchronize(stream));
}

static void *add_and_leave(void *host)
{
    MUST(cuCtxSetCurrent(context));
    MUST(LAUNCH("add", NULL, &host, INT(1), INT(100)));
    return NULL;
}

/* A wait for something else must not make the client think that no write can be on its way. */
CASE(write_arrives_although_other_waits_came_first)
{
    volatile int *flags = pinned_zeros(8);
    int *host = pinned_zeros(4);
    CUdeviceptr device = device_zeros(4);
    CUevent earlier;
    MUST(cuEventCreate(&earlier, 0));
    for (int round = 0; round < 3; round++) {
        MUST(cuEventRecord(earlier, stream));
        MUST(cuStreamSynchronize(stream));
        flags[0] = 0;
        MUST(LAUNCH("wait_for", stream, &flags));
        MUST(LAUNCH("add", stream, &host, INT(1), INT(1)));
        MUST(cuEventSynchronize(earlier));
        SHOW(cuStreamQuery(stream));
        flags[0] = 1;
        MUST(cuStreamSynchronize(stream));
        SHOW(*host);
    }
    MUST(cuMemcpyHtoD((CUdeviceptr)host, INT(7), 4));
    MUST(cuCtxSynchronize());
    SHOW(*host);
    MUST(cuMemsetD8((CUdeviceptr)host, 0, 4));
    MUST(cuMemcpyDtoH(INT(0), device, 4));
    SHOW(*host);
    in_thread(add_and_leave, host);
    MUST(cuCtxSynchronize());
    SHOW(*host);
}
