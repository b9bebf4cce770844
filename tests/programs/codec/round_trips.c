/* Sends random arguments through each function's visitor and back. Buffers have their exact sizes,
 * so the sanitizer sees any byte too many. generated_checks.h comes from test_codec.py. */
#include "harness.h"

#include <elf.h>

static struct trip {
    unsigned int function;
    struct codec client;
    struct codec worker;
    struct buffer request;
    void *owned[32];
    size_t owned_count;
    _Alignas(16) char received[MAX_ARGUMENTS_BYTES];
} trip;

static void *scramble(void *bytes, size_t size)
{
    for (size_t i = 0; bytes && i < size; i++) {
        ((char *)bytes)[i] = (char)(1 + random() % 255);
    }
    return bytes;
}

static void *random_bytes(size_t size)
{
    return trip.owned[trip.owned_count++] = scramble(malloc(size), size);
}

static void *perhaps(void *pointer)
{
    return random() % 5 ? pointer : NULL;
}

static char *random_text(void)
{
    size_t length = (size_t)random() % 40;
    char *text = random_bytes(length + 1);
    text[length] = '\0';
    return text;
}

static bool same_bytes(const void *sent, const void *received, size_t size)
{
    return !sent ? !received : size == 0 || (sent != received && memcmp(sent, received, size) == 0);
}

static void *to_worker(unsigned int function, void *arguments)
{
    trip.function = function;
    buffer_init(&trip.request);
    codec_init(&trip.client, &side);
    codec_init(&trip.worker, &side);
    codec_start_encoding(&trip.client, &trip.request, CODEC_ENCODE);
    call_table[function].request(&trip.client, arguments);
    CHECK(codec_ok(&trip.client));
    CHECK(call_decode_request(&trip.worker, function, trip.received, trip.request.data,
                              trip.request.size));
    return trip.received;
}

static void to_client(void *arguments)
{
    SCOPED_BUFFER(reply);
    CHECK(call_encode_reply(&trip.worker, trip.function, trip.received, 0, &reply));
    CHECK(call_decode_reply(&trip.client, trip.function, arguments, 0, reply.data, reply.size));
}

static void end_trip(void)
{
    codec_deinit(&trip.client);
    codec_deinit(&trip.worker);
    buffer_deinit(&trip.request);
    while (trip.owned_count > 0) {
        free(trip.owned[--trip.owned_count]);
    }
}

#include "generated_checks.h"

static void check_kernel_node_both_ways(void)
{
    void *values[] = {random_bytes(1), random_bytes(24), random_bytes(8)};
    CUgraphNodeParams node = {.type = CU_GRAPH_NODE_TYPE_KERNEL, .kernel.kernelParams = values};
    struct arguments_cuGraphNodeSetParams set = {NULL, &node};
    CUgraphNodeParams *received =
        ((__typeof__(set) *)to_worker(FUNCTION_cuGraphNodeSetParams, &set))->nodeParams;
    for (size_t i = 0; i < 3; i++) {
        CHECK(same_bytes(values[i], received->kernel.kernelParams[i], KERNEL_SIZES[i]));
    }
    end_trip();

    CUgraphNodeParams *answer = random_bytes(sizeof(*answer));
    struct arguments_cuGraphNodeGetParams get = {NULL, answer};
    received = ((__typeof__(get) *)to_worker(FUNCTION_cuGraphNodeGetParams, &get))->nodeParams;
    for (size_t i = 0; i < 3; i++) {
        values[i] = random_bytes(KERNEL_SIZES[i]);
    }
    *received = node;
    to_client(&get);
    for (size_t i = 0; i < 3; i++) {
        CHECK(same_bytes(values[i], answer->kernel.kernelParams[i], KERNEL_SIZES[i]));
    }
    end_trip();
}

static const void *send_image(const void *image)
{
    struct arguments_cuModuleLoadData load = {NULL, image};
    return ((__typeof__(load) *)to_worker(FUNCTION_cuModuleLoadData, &load))->image;
}

static void check_images(void)
{
    size_t size = 8 * (size_t)(random() % 50);
    uint64_t *fatbin = random_bytes(16 + size);
    fatbin[0] = 0x00100001ba55ed50U;
    fatbin[1] = size;
    const void *wrapper[] = {(void *)0x2466243b1U, fatbin, (const void *[]){fatbin, NULL}};
    const void *const *received = send_image(wrapper);
    const void *const *prelinked = received[2];
    CHECK(same_bytes(fatbin, received[1], 16 + size) &&
          same_bytes(fatbin, prelinked[0], 16 + size));
    CHECK(prelinked[1] == NULL);
    end_trip();

    /* A cubin whose last section lies behind its section table. */
    size_t headers = sizeof(Elf64_Ehdr) + (3 * sizeof(Elf64_Shdr));
    Elf64_Ehdr *cubin = memset(random_bytes(headers + size), 0, headers);
    memcpy(cubin->e_ident, ELFMAG "\2", 5);
    cubin->e_shoff = sizeof(*cubin);
    cubin->e_shnum = 3;
    cubin->e_shentsize = sizeof(Elf64_Shdr);
    ((Elf64_Shdr *)(cubin + 1))[1] = (Elf64_Shdr){.sh_type = SHT_NOBITS, .sh_size = 1 << 20};
    ((Elf64_Shdr *)(cubin + 1))[2] =
        (Elf64_Shdr){.sh_type = SHT_PROGBITS, .sh_offset = headers, .sh_size = size};
    CHECK(same_bytes(cubin, send_image(cubin), headers + size));
    end_trip();
}

static void check_rows(void)
{
    size_t width = 1 + (size_t)random() % 9;
    size_t height = 1 + (size_t)random() % 5;
    size_t pitch = width + (size_t)random() % 4;
    size_t span = ((height - 1) * pitch) + width;
    char *source = random_bytes(span);
    char *destination = memset(random_bytes(span), 0, span);
    CUDA_MEMCPY2D copy = {.srcMemoryType = CU_MEMORYTYPE_HOST,
                          .srcHost = source,
                          .srcPitch = pitch,
                          .dstMemoryType = CU_MEMORYTYPE_HOST,
                          .dstHost = destination,
                          .dstPitch = pitch,
                          .WidthInBytes = width,
                          .Height = height};
    struct arguments_cuMemcpy2D_v2 arguments = {&copy};
    const CUDA_MEMCPY2D *packed =
        ((__typeof__(arguments) *)to_worker(FUNCTION_cuMemcpy2D_v2, &arguments))->pCopy;
    CHECK(packed->srcPitch == width && packed->dstPitch == width);
    memcpy(packed->dstHost, packed->srcHost, width * height);
    to_client(&arguments);
    for (size_t i = 0; i < span; i++) {
        CHECK(destination[i] == (i % pitch < width ? source[i] : 0));
    }
    end_trip();
}

int main(int argc, char **argv)
{
    srandom((unsigned int)atoi(argv[argc - 1]));
    for (int round = 0; round < 100; round++) {
        for (size_t i = 0; i < ARRAY_LENGTH(generated_checks); i++) {
            generated_checks[i]();
            end_trip();
        }
        check_kernel_node_both_ways();
        check_images();
        check_rows();
    }
    printf("%zu functions\n", ARRAY_LENGTH(generated_checks));
}
