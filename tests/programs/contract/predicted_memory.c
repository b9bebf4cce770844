/* What the client's model of the device claims of copies, fills and addresses. The cases work as
 * those of predicted_launches.c do. */
#include "contract.h"

static void try_ranges(char *device, char *other, char *host, size_t size, CUstream stream)
{
    static char pageable[2 * PAGE];
    FOR_EACH(size_t, start, 0, size - 8, size - 7) {
        printf("%d", cuMemcpyHtoDAsync(P(device + start), host, 8, stream));
        printf(" %d", cuMemcpyHtoDAsync(P(device + start), pageable, 8, stream));
        printf(" %d", cuMemcpyDtoHAsync(host, P(device + start), 8, stream));
        printf(" %d", cuMemcpyDtoDAsync(P(other), P(device + start), 8, stream));
        printf(" %d", cuMemcpyAsync(P(device + start), P(other), 8, stream));
        printf(" %d", cuMemsetD8Async(P(device + start), 1, 8, stream));
        printf(" %d", cuMemsetD16Async(P(device + start), 1, 4, stream));
        printf(" %d\n", cuMemsetD32Async(P(device + start), 1, 2, stream));
    }
    SHOW(cuMemsetD32Async(P(device + 2), 1, 1, stream));
    SHOW(cuStreamSynchronize(stream));
}

/* A size that is no multiple of anything, since the driver rounds what it maps. */
CASE(new_ranges_of_copies_and_fills)
{
    CUstream stream = new_stream();
    char *host = (char *)pinned(PAGE), *device = (char *)on_device(1004);
    char *other = (char *)on_device(PAGE);
    try_ranges(device, other, host, 1004, stream);
    MUST(cuMemFree(P(device)));
    SHOW(cuMemsetD8Async(P(device + 16), 1, 3, stream));
    SHOW(cuMemcpyHtoDAsync(P(device + 16), host, 3, stream));
    SHOW(cuStreamSynchronize(stream));
}

CASE(new_ranges_of_mappings)
{
    CUstream stream = new_stream();
    int *mapped = reserve(2);
    map(mapped, physical(ON_GPU));
    allow(mapped, 1, ON_GPU);
    try_ranges((char *)mapped, (char *)on_device(PAGE), (char *)pinned(PAGE), GRAIN, stream);
    MUST(cuMemUnmap(P(mapped), GRAIN));
    SHOW(cuMemsetD8Async(P(mapped + 4), 1, 3, stream));
    SHOW(cuStreamSynchronize(stream));
}

CASE(new_fills_of_pinned_memory)
{
    CUstream stream = new_stream();
    int *host = pinned(PAGE);
    FOR_EACH(size_t, count, 1, 2, PAGE_WORDS, 64 * MIB) {
        SHOW(cuMemsetD32Async(P(host), (unsigned int)count, count, stream));
    }
    SHOW(cuStreamSynchronize(stream));
    SHOW(count_of(PAGE_WORDS, host, PAGE_WORDS));
}

CASE(access_to_a_known_mapping_is_taken_away, NEEDS_GPU)
{
    CUstream stream = new_stream();
    int *mapped = reserve(1);
    map(mapped, physical(ON_GPU));
    allow(mapped, 1, ON_GPU);
    SHOW(cuMemsetD8Async(P(mapped), 1, 3, stream));
    SHOW(cuStreamSynchronize(stream));
    set_access(mapped, 1, ON_GPU, CU_MEM_ACCESS_FLAGS_PROT_NONE);
    SHOW(cuMemsetD8Async(P(mapped), 1, 5, stream));
    SHOW(cuStreamSynchronize(stream));
}

static void describe_address(const char *base, size_t offset)
{
    const char *address = base + offset;
    uint64_t type = 9, on_device = 9, on_host = 9, ordinal = 9, start = 9, size = 9, managed = 9;
    CUpointer_attribute attributes[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
        CU_POINTER_ATTRIBUTE_HOST_POINTER,     CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        CU_POINTER_ATTRIBUTE_IS_MANAGED};
    void *outputs[] = {&type, &on_device, &on_host, &ordinal, &start, &size, &managed};
    MUST(cuPointerGetAttributes(LENGTH(outputs), attributes, outputs, P(address)));
    printf("+%zu: type %d, ordinal %d, managed %d, size %d, at its start %d", offset, (int)type,
           (int)ordinal, (int)managed, (int)size, start == P(base));
    uint64_t single[2] = {9, 9};
    for (int i = 0; i < 2; i++) {
        printf(", result %d", cuPointerGetAttribute(&single[i], attributes[1 + i], P(address)));
    }
    FOR_EACH(uint64_t, found, on_device, on_host, single[0], single[1]) {
        printf(", %s", found == P(address) ? "itself"
                       : found == 0        ? "null"
                       : found == 9        ? "untouched"
                                           : "another");
    }
    puts("");
}

CASE(attributes_of_new_addresses)
{
    int *freed = on_device(4 * MIB), *later = pages(2 * PAGE);
    FOR_EACH(int *, base, on_device(2 * PAGE), freed, pinned(2 * PAGE), registered(2 * PAGE),
             managed(2 * PAGE), later, pages(2 * PAGE)) {
        FOR_EACH(size_t, offset, 1, 0, PAGE + 3, 2 * PAGE - 1) {
            describe_address((char *)base, offset);
        }
    }
    MUST(cuMemFree(P(freed)));
    describe_address((char *)freed, 7);
    MUST(cuMemHostRegister(later, 2 * PAGE, 0));
    describe_address((char *)later, 7);
    MUST(cuMemHostUnregister(later));
    describe_address((char *)later, 7);
}
