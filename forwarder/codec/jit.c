/* Compiler and linker options, whose values may be numbers, outputs or pointers. */
#include "forwarder/codec/families.h"

#include "common/after_fork.h"

enum { MAX_OPTIONS = 256 };

/* The driver writes to a link's logs at each later call, so both sides remember where they are. */
struct link {
    struct link *next;
    CUlinkState state;
    struct allocation *allocations; /* the worker's logs and options */
    void *cubin;                    /* the client's copy of the result */
    size_t outputs_size;
    _Alignas(struct codec_output) char outputs[];
};

static pthread_mutex_t links_lock = PTHREAD_MUTEX_INITIALIZER;
static struct link *links;

struct options {
    size_t count;
    const CUjit_option *names;
    void **values;
};

/* Only the low half of such a value counts, and programs leave the rest unset. */
static size_t number_of(const struct options *options, CUjit_option name)
{
    size_t number = 0;
    for (size_t i = 0; i < options->count; i++) {
        number = options->names[i] == name ? (unsigned int)(uintptr_t)options->values[i] : number;
    }
    return number;
}

static void visit_names(struct codec *c, void *slot, size_t count)
{
    const char **names = codec_array(c, slot, count, sizeof(*names), CODEC_IN);
    for (size_t i = 0; names && i < count; i++) {
        codec_text(c, (void *)&names[i]);
    }
}

static void visit_option(struct codec *c, const struct options *options, size_t index)
{
    void *slot = (void *)&options->values[index];
    switch (options->names[index]) {
    case CU_JIT_INFO_LOG_BUFFER:
        codec_array(c, slot, number_of(options, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES), 1,
                    CODEC_IN_OUT);
        break;
    case CU_JIT_ERROR_LOG_BUFFER:
        codec_array(c, slot, number_of(options, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES), 1,
                    CODEC_IN_OUT);
        break;
    case CU_JIT_THREADS_PER_BLOCK:
    case CU_JIT_WALL_TIME:
    case CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES:
    case CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES:
        codec_add_output(c, slot, sizeof(void *));
        break;
    case CU_JIT_GLOBAL_SYMBOL_NAMES:
        visit_names(c, slot, number_of(options, CU_JIT_GLOBAL_SYMBOL_COUNT));
        break;
    case CU_JIT_GLOBAL_SYMBOL_ADDRESSES:
        codec_array(c, slot, number_of(options, CU_JIT_GLOBAL_SYMBOL_COUNT), sizeof(void *),
                    CODEC_IN);
        break;
    case CU_JIT_REFERENCED_KERNEL_NAMES:
        visit_names(c, slot, number_of(options, CU_JIT_REFERENCED_KERNEL_COUNT));
        break;
    case CU_JIT_REFERENCED_VARIABLE_NAMES:
        visit_names(c, slot, number_of(options, CU_JIT_REFERENCED_VARIABLE_COUNT));
        break;
    default:
        break;
    }
}

/* In the worker, a copy that can outlive the request. */
static void *visit_lasting(struct codec *c, void *slot, size_t count, size_t size)
{
    void *elements = codec_array(c, slot, count, size, CODEC_IN);
    if (elements && codec_decodes(c)) {
        void *copy = codec_allocate(c, count * size);
        elements = copy ? memcpy(copy, elements, count * size) : NULL;
        slot_set(slot, elements);
    }
    return elements;
}

void codec_jit_options(struct codec *c, unsigned int count, void *options_slot, void *values_slot)
{
    struct options options = {.count = count};
    if (count > MAX_OPTIONS) {
        codec_refuse(c, CUDA_ERROR_INVALID_VALUE, "it has more than 256 options");
    }
    options.names = visit_lasting(c, options_slot, count, sizeof(*options.names));
    options.values = visit_lasting(c, values_slot, count, sizeof(*options.values));
    for (size_t i = 0; options.names && options.values && i < count; i++) {
        visit_option(c, &options, i);
    }
}

void codec_note_jit_target(struct codec *c, unsigned int count, const CUjit_option *options)
{
    for (size_t i = 0; !codec_decodes(c) && options && count <= MAX_OPTIONS && i < count; i++) {
        c->keeps_whole_images |= options[i] == CU_JIT_TARGET;
    }
}

/* cuBLASLt says that its images are preserved, and gives no list of values. */
void codec_library_options(struct codec *c, unsigned int *count, void *options_slot,
                           void *values_slot, bool is_from_memory)
{
    CUlibraryOption *names = codec_array(c, options_slot, *count, sizeof(*names), CODEC_IN);
    void **values = codec_array(c, values_slot, *count, sizeof(*values), CODEC_IN);
    unsigned int kept = 0;
    bool drops = codec_decodes(c) && is_from_memory;
    for (unsigned int i = 0; names && i < *count; i++) {
        if (names[i] == CU_LIBRARY_HOST_UNIVERSAL_FUNCTION_AND_DATA_TABLE && values && values[i]) {
            codec_unsupported(c, "unified function tables lie in the program's own memory");
        }
        /* The worker's copy of the image is not preserved, so the driver must make its own. */
        if (drops && names[i] != CU_LIBRARY_BINARY_IS_PRESERVED) {
            if (values) {
                values[kept] = values[i];
            }
            names[kept++] = names[i];
        }
    }
    if (drops && names) {
        *count = kept;
    }
}

static void forget_links_in_child(void)
{
    pthread_mutex_init(&links_lock, NULL);
    links = NULL;
}
AFTER_FORK_IN_CHILD(forget_links_in_child);

static struct link **find_link(CUlinkState state)
{
    struct link **place = &links;
    while (*place && (*place)->state != state) {
        place = &(*place)->next;
    }
    return place;
}

/* `state` must be the call's last output, so that the others are the options' own. */
void codec_link_create_reply(struct codec *c, const CUlinkState *state)
{
    if (!state) {
        return;
    }
    size_t outputs_size = c->outputs.size - sizeof(struct codec_output);
    struct link *link = malloc(sizeof(*link) + outputs_size);
    if (!link) {
        codec_refuse(c, CUDA_ERROR_OUT_OF_MEMORY, "there is no host memory for its state");
        return;
    }
    SCOPED_LOCK(&links_lock);
    *link = (struct link){links, *state, codec_take_allocations(c), NULL, outputs_size};
    memcpy(link->outputs, c->outputs.data, outputs_size);
    links = link;
}

void codec_link_logs(struct codec *c, CUlinkState state)
{
    /* A link may have been given any target. */
    c->keeps_whole_images = true;
    SCOPED_LOCK(&links_lock);
    const struct link *link = *find_link(state);
    if (link && !buffer_append(&c->outputs, link->outputs, link->outputs_size)) {
        codec_refuse(c, CUDA_ERROR_OUT_OF_MEMORY, "there is no host memory for its arguments");
    }
}

void codec_link_complete_reply(struct codec *c, CUlinkState state, void **cubin, const size_t *size)
{
    if (!cubin) {
        return;
    }
    void *image = *cubin;
    size_t length = size ? *size : 0;
    if (!size && image && !codec_decodes(c)) {
        length = codec_image_size(c, image);
    }
    length = codec_blob(c, (void *)&image, length);
    if (!codec_decodes(c)) {
        return;
    }
    SCOPED_LOCK(&links_lock);
    struct link *link = *find_link(state);
    void *copy = link && image ? realloc(link->cubin, length + 1) : NULL;
    if (copy) {
        link->cubin = memcpy(copy, image, length);
    } else if (image) {
        codec_refuse(c, CUDA_ERROR_OUT_OF_MEMORY, "there is no host memory for its result");
    }
    *cubin = copy;
}

void codec_link_destroy_reply(struct codec *c, CUlinkState state)
{
    (void)c;
    SCOPED_LOCK(&links_lock);
    struct link **place = find_link(state);
    /* Another thread's new link may have this handle already. The older record is further on. */
    for (struct link **next = place; *next; next = &(*next)->next) {
        place = (*next)->state == state ? next : place;
    }
    struct link *link = *place;
    if (link) {
        *place = link->next;
        codec_free_allocations(link->allocations);
        free(link->cubin);
        free(link);
    }
}
