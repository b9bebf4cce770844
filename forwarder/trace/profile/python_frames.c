#include "forwarder/trace/profile/python_frames.h"

#include "common/buffer.h"
#include "common/own_memory.h"
#include "common/util.h"
#include "forwarder/trace/profile/nodes.h"

#include <dlfcn.h>
#include <stdatomic.h>

/* Offsets in CPython's structures, from its headers, for the 64-bit builds that have a GIL. */
struct layout {
    /* In PyThreadState. Before 3.13 it leads to a _PyCFrame, which has the frame at `in_c_frame`.
     */
    uint8_t current_frame;
    int8_t in_c_frame;
    /* In _PyInterpreterFrame. */
    uint8_t code, previous, owner;
    /* In PyCodeObject. */
    uint8_t first_line, instructions;
    /* The sizes of PyASCIIObject and PyCompactUnicodeObject. */
    uint8_t ascii_text, other_text;
    /* Whether CODE_COUNTS holds a number that each code object has to itself. */
    bool numbers_its_code;
};

enum { OLDEST_MINOR = 11 };
static const struct layout LAYOUTS[] = {
    {56, 8, 32, 48, 69, 72, 184, 48, 72, false},
    {56, 0, 0, 8, 70, 68, 192, 40, 56, true},
    {72, -1, 0, 8, 70, 68, 200, 40, 56, true},
    {72, -1, 0, 8, 74, 68, 208, 40, 56, true},
};

/* What is the same in all of those. */
enum {
    OBJECT_TYPE = 8,
    OBJECT_SIZE = 16,
    BYTES_DATA = 32,
    STRING_STATE = 32,
    STRING_HEAD_BYTES = 40,
    FRAME_INSTRUCTION = 56,
    FRAME_HEAD_BYTES = 80,
    /* Such a frame only marks where C has entered the interpreter. */
    FIRST_INTERNAL_OWNER = 3,
    CODE_COUNTS = 88,
    CODE_FILE = 112,
    CODE_QUALIFIED_NAME = 128,
    CODE_LINE_TABLE = 136,
    /* _co_firsttraceable lies this far before the instructions. */
    CODE_FIRST_TRACEABLE_BACK = 16,
    MAX_CODE_HEAD_BYTES = UINT8_MAX,
    /* 3.14 keeps flags there. */
    POINTER_TAGS = 3,
};

enum { MAX_CHARACTERS = 4096, MAX_LINE_TABLE_BYTES = 1 << 24, HASHED_WORDS = 8 };
enum { MAX_TRAIL_GAP = 432, PREFETCH_STEPS = 8 };
/* Of a walk, since frames that have gone may form a cycle. */
enum { MAX_STEPS = 2 * MAX_PYTHON_FRAMES };

static struct {
    const struct layout *_Atomic layout; /* set last */
    int (*is_initialized)(void);
    void *(*this_thread)(void);
    uintptr_t code_type;
} python;

/* Of the frames that were last hashed, on any thread. They are only hints. */
static const char *_Atomic last_places[MAX_STEPS + PREFETCH_STEPS];

void python_frames_init(void)
{
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    python.is_initialized = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
    if (!python.is_initialized) {
        /* The program may look at dlerror next. */
        dlerror();
        return;
    }
    python.this_thread = dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
    python.code_type = (uintptr_t)dlsym(RTLD_DEFAULT, "PyCode_Type");
    const unsigned long *version = dlsym(RTLD_DEFAULT, "Py_Version");
    bool is_free_threaded = dlsym(RTLD_DEFAULT, "_Py_DecRefShared") != NULL;
    dlerror();
    size_t index = version ? (*version >> 16) - (3 << 8 | OLDEST_MINOR) : SIZE_MAX;
    if (index < ARRAY_LENGTH(LAYOUTS) && !is_free_threaded && python.this_thread) {
        python.layout = &LAYOUTS[index];
    } else if (!atomic_flag_test_and_set(&has_warned)) {
        warn("the profile has no Python frames: those take CPython 3.11 to 3.14, with a GIL.");
    }
}

uintptr_t python_frames_interpreter(void)
{
    return python.layout ? python.code_type : 0;
}

HOT uintptr_t python_frames_thread(void)
{
    /* As it shuts down, Python frees the frames of threads that are still running. */
    return python.layout && python.is_initialized() ? (uintptr_t)python.this_thread() : 0;
}

static bool fetch(bool is_own, void *destination, uintptr_t source, size_t size)
{
    if (source && is_own) {
        memcpy(destination, (const void *)source, size);
        return true;
    }
    return source && own_memory_read(destination, source, size);
}

static uintptr_t word_at(const char *bytes, size_t offset)
{
    uintptr_t word;
    memcpy(&word, bytes + offset, sizeof(word));
    return word;
}

/* Zero if it cannot be read. */
static uintptr_t fetch_word(bool is_own, uintptr_t object, size_t offset)
{
    uintptr_t word;
    return object && fetch(is_own, &word, object + offset, sizeof(word)) ? word : 0;
}

/* Reads another thread's frames. The kernel is asked for all that the last walk needed at once,
 * since a thread that waits for a helper is still where it was. */
static bool fetch_along(struct python_trail *trail, size_t *steps, void *destination,
                        uintptr_t source, size_t size)
{
    size_t step = (*steps)++;
    if (!trail || step >= MAX_TRAIL_STEPS) {
        return fetch(!trail, destination, source, size);
    }
    struct iovec *place = &trail->places[step];
    if (step < trail->fetched && place->iov_base == (void *)source && place->iov_len == size) {
        memcpy(destination, trail->copies[step], size);
        return true;
    }
    *place = (struct iovec){(void *)source, size};
    bool is_read = fetch(false, destination, source, size);
    trail->count = step + is_read;
    return is_read;
}

static bool is_near(struct iovec range, uintptr_t start, uintptr_t end)
{
    uintptr_t first = (uintptr_t)range.iov_base;
    return start <= first + range.iov_len + MAX_TRAIL_GAP && first <= end + MAX_TRAIL_GAP;
}

/* The kernel pins pages anew for each range, which costs far more than the bytes. Python's frames
 * lie next to each other, so one range mostly serves several. It spans no page without one. */
static void fetch_trail(struct python_trail *trail)
{
    struct iovec ranges[MAX_TRAIL_STEPS];
    size_t range_of[MAX_TRAIL_STEPS];
    size_t steps = trail->count;
    size_t count = 0;
    for (size_t step = 0; step < steps; step++) {
        uintptr_t start = (uintptr_t)trail->places[step].iov_base;
        uintptr_t end = start + trail->places[step].iov_len;
        size_t i = 0;
        while (i < count && !is_near(ranges[i], start, end)) {
            i++;
        }
        if (i == count) {
            ranges[count++] = (struct iovec){(void *)start, 0};
        }
        end = larger(end, (uintptr_t)ranges[i].iov_base + ranges[i].iov_len);
        start = smaller(start, (uintptr_t)ranges[i].iov_base);
        ranges[i] = (struct iovec){(void *)start, end - start};
        range_of[step] = i;
    }
    struct iovec rooms[MAX_TRAIL_STEPS];
    for (size_t i = 0, offset = 0; i < count; i++) {
        rooms[i] = (struct iovec){trail->bytes + offset, ranges[i].iov_len};
        offset += ranges[i].iov_len;
    }
    bool is_read = own_memory_gather(rooms, ranges, count);
    trail->fetched = is_read ? steps : 0;
    for (size_t step = 0; is_read && step < steps; step++) {
        size_t i = range_of[step];
        trail->copies[step] = (char *)rooms[i].iov_base +
                              ((char *)trail->places[step].iov_base - (char *)ranges[i].iov_base);
    }
}

static struct python_frame frame_in(const char *head, const struct layout *layout)
{
    return (struct python_frame){word_at(head, layout->code) & ~(uintptr_t)POINTER_TAGS,
                                 word_at(head, FRAME_INSTRUCTION)};
}

void python_frames_walk(uintptr_t thread, struct python_trail *trail, struct python_stack *stack)
{
    _Static_assert(sizeof(trail->bytes) >=
                       (size_t)MAX_TRAIL_STEPS * (FRAME_HEAD_BYTES + MAX_TRAIL_GAP),
                   "each step adds a frame's head and a gap at most");
    const struct layout *layout = python.layout;
    stack->is_own = !trail;
    stack->count = 0;
    if (!thread) {
        return;
    }
    if (trail) {
        fetch_trail(trail);
    }
    size_t steps = 0;
    uintptr_t frame;
    if (!fetch_along(trail, &steps, &frame, thread + layout->current_frame, sizeof(frame)) ||
        (layout->in_c_frame >= 0 && frame &&
         !fetch_along(trail, &steps, &frame, frame + (size_t)layout->in_c_frame, sizeof(frame)))) {
        return;
    }
    char head[FRAME_HEAD_BYTES];
    while (steps < MAX_STEPS && stack->count < MAX_PYTHON_FRAMES &&
           fetch_along(trail, &steps, head, frame, sizeof(head))) {
        if (head[layout->owner] < FIRST_INTERNAL_OWNER) {
            stack->frames[stack->count++] = frame_in(head, layout);
        }
        frame = word_at(head, layout->previous);
    }
}

bool python_stacks_equal(const struct python_stack *a, const struct python_stack *b)
{
    return a->count == b->count && memcmp(a->frames, b->frames, a->count * sizeof(*a->frames)) == 0;
}

struct string {
    uintptr_t data;
    size_t length;
    size_t width; /* of a character */
};

/* It is empty unless the characters follow the header, as in all but instances of subclasses. */
static struct string string_at(bool is_own, uintptr_t object)
{
    enum { WIDTH_SHIFT = 2, WIDTH_MASK = 7, IS_COMPACT = 1 << 5, IS_ASCII = 1 << 6 };
    char head[STRING_HEAD_BYTES];
    uint8_t state = fetch(is_own, head, object, sizeof(head)) ? (uint8_t)head[STRING_STATE] : 0;
    size_t width = state >> WIDTH_SHIFT & WIDTH_MASK;
    if (!(state & IS_COMPACT) || width > sizeof(uint32_t)) {
        return (struct string){0};
    }
    const struct layout *layout = python.layout;
    return (struct string){object + (state & IS_ASCII ? layout->ascii_text : layout->other_text),
                           smaller(word_at(head, OBJECT_SIZE), MAX_CHARACTERS), width};
}

static void append_utf8(struct buffer *text, uint32_t character)
{
    static const uint8_t LEADS[] = {0, 0xc0, 0xe0, 0xf0};
    /* Python keeps a path's undecodable bytes as these surrogates. */
    bool is_byte = character < 0x80 || (character >= 0xdc80 && character <= 0xdcff);
    unsigned int more = is_byte ? 0 : 1U + (character >= 0x800) + (character >= 0x10000);
    uint8_t bytes[4] = {(uint8_t)(LEADS[more] | character >> (6 * more))};
    for (unsigned int i = 1; i <= more; i++) {
        bytes[i] = (uint8_t)(0x80 | (character >> (6 * (more - i)) & 0x3f));
    }
    buffer_append(text, bytes, more + 1);
}

static const char *text_of(bool is_own, uintptr_t object, struct buffer *text)
{
    struct string string = string_at(is_own, object);
    SCOPED_BUFFER(raw);
    if (!buffer_extend(&raw, string.length * string.width) ||
        !fetch(is_own, raw.data, string.data, raw.size)) {
        return "?";
    }
    for (size_t offset = 0; offset < raw.size; offset += string.width) {
        uint32_t character = 0;
        memcpy(&character, raw.data + offset, string.width);
        append_utf8(text, character);
    }
    return buffer_append(text, "", 1) ? text->data : "?";
}

static int32_t signed_varint(const uint8_t *next, const uint8_t *end)
{
    enum { BITS = 6, GOES_ON = 1 << BITS };
    uint32_t value = 0;
    for (unsigned int shift = 0; next < end && shift < 32; shift += BITS) {
        value |= (uint32_t)(*next & (GOES_ON - 1)) << shift;
        if (!(*next++ & GOES_ON)) {
            break;
        }
    }
    return value & 1 ? -(int32_t)(value >> 1) : (int32_t)(value >> 1);
}

static intptr_t instruction_index(struct python_frame frame)
{
    return (intptr_t)(frame.instruction - frame.code - python.layout->instructions) / 2;
}

/* Python hides a frame that has not, such as the one that it puts around each __init__. */
static bool has_begun(const char *code, struct python_frame frame)
{
    size_t offset = (size_t)python.layout->instructions - CODE_FIRST_TRACEABLE_BACK;
    return instruction_index(frame) >= (int32_t)word_at(code, offset);
}

/* CPython describes the table in InternalDocs/code_objects.md. Only an entry's first byte has the
 * top bit set. It gives the entry's form, and how many instructions it covers. */
static uint32_t line_of(bool is_own, const char *code, struct python_frame frame)
{
    enum { FIRST_ONE_LINE_FORM = 10, NO_COLUMNS_FORM = 13, NO_LOCATION_FORM = 15 };
    const struct layout *layout = python.layout;
    uintptr_t object = word_at(code, CODE_LINE_TABLE);
    size_t size = smaller(fetch_word(is_own, object, OBJECT_SIZE), MAX_LINE_TABLE_BYTES);
    SCOPED_BUFFER(table);
    if (!buffer_extend(&table, size) || !fetch(is_own, table.data, object + BYTES_DATA, size)) {
        return 0;
    }
    uint32_t line = (uint32_t)word_at(code, layout->first_line);
    intptr_t left = instruction_index(frame);
    const uint8_t *end = (const uint8_t *)table.data + size;
    for (const uint8_t *next = (const uint8_t *)table.data; next < end; next++) {
        if (!(*next & 0x80)) {
            continue;
        }
        unsigned int form = *next >> 3 & 15;
        if (form >= FIRST_ONE_LINE_FORM && form < NO_COLUMNS_FORM) {
            line += form - FIRST_ONE_LINE_FORM;
        } else if (form >= NO_COLUMNS_FORM && form < NO_LOCATION_FORM) {
            line += (uint32_t)signed_varint(next + 1, end);
        }
        left -= (*next & 7) + 1;
        if (left < 0) {
            return form == NO_LOCATION_FORM ? 0 : line;
        }
    }
    return 0;
}

/* Code that has been freed leaves its address to other code, and its strings may do the same. */
static uint64_t identity_of(bool is_own, const char *code, struct python_frame frame)
{
    const struct layout *layout = python.layout;
    const size_t fields[] = {OBJECT_SIZE, layout->first_line, CODE_COUNTS, CODE_QUALIFIED_NAME,
                             CODE_LINE_TABLE};
    uint64_t hash = node_hash_add(node_hash_add(0, frame.code), frame.instruction);
    if (layout->numbers_its_code) {
        return node_hash_add(hash, word_at(code, CODE_COUNTS));
    }
    for (size_t i = 0; i < ARRAY_LENGTH(fields); i++) {
        hash = node_hash_add(hash, word_at(code, fields[i]));
    }
    struct string file = string_at(is_own, word_at(code, CODE_FILE));
    uint64_t ending[HASHED_WORDS] = {0};
    size_t whole = file.length * file.width;
    size_t size = smaller(whole, sizeof(ending));
    fetch(is_own, ending, file.data + whole - size, size);
    for (size_t i = 0; i < HASHED_WORDS; i++) {
        hash = node_hash_add(hash, ending[i]);
    }
    return hash;
}

static uint32_t frame_node(const struct route *route, uint32_t parent, bool is_own,
                           struct python_frame frame)
{
    char code[MAX_CODE_HEAD_BYTES];
    if (fetch_word(is_own, frame.code, OBJECT_TYPE) != python.code_type ||
        !fetch(is_own, code, frame.code, python.layout->instructions) || !has_begun(code, frame)) {
        return parent;
    }
    uint64_t key = node_key(ENTRY_PYTHON_FRAME, parent, identity_of(is_own, code, frame));
    uint32_t known = node_find(key);
    if (known) {
        return known;
    }
    SCOPED_BUFFER(name);
    SCOPED_BUFFER(file);
    struct python_frame_entry entry = {parent, line_of(is_own, code, frame)};
    struct node_content content = {ENTRY_PYTHON_FRAME,
                                   &entry,
                                   sizeof(entry),
                                   {text_of(is_own, word_at(code, CODE_QUALIFIED_NAME), &name),
                                    text_of(is_own, word_at(code, CODE_FILE), &file)}};
    return node_add(route, key, content);
}

/* Each frame leads to the next, and the program has pushed the outer ones out of the nearest cache.
 * They mostly lie where the last stack's did, so those places are fetched ahead. */
static void prefetch_beyond(size_t step, const char *frame, size_t owner_offset)
{
    const char *later =
        atomic_load_explicit(&last_places[step + PREFETCH_STEPS], memory_order_relaxed);
    __builtin_prefetch(later);
    __builtin_prefetch(later + owner_offset);
    atomic_store_explicit(&last_places[step], frame, memory_order_relaxed);
}

static __attribute__((noinline)) uint64_t hash_unnumbered_code(const char *head)
{
    const struct layout *layout = python.layout;
    uint64_t hash = 0;
    for (size_t step = 0; head && step < MAX_STEPS; step++) {
        prefetch_beyond(step, head, layout->owner);
        struct python_frame frame = frame_in(head, layout);
        if (head[layout->owner] < FIRST_INTERNAL_OWNER &&
            fetch_word(true, frame.code, OBJECT_TYPE) == python.code_type) {
            hash = node_hash_add(hash, identity_of(true, (const char *)frame.code, frame));
        }
        head = (const char *)word_at(head, layout->previous);
    }
    return hash;
}

HOT uint64_t python_frames_hash(uintptr_t thread)
{
    if (UNLIKELY(!thread)) {
        return 0;
    }
    const struct layout layout = *python.layout;
    uintptr_t top = word_at((const char *)thread, layout.current_frame);
    const char *head =
        (const char *)(layout.in_c_frame < 0 ? top
                                             : fetch_word(true, top, (size_t)layout.in_c_frame));
    if (!layout.numbers_its_code) {
        return hash_unnumbered_code(head);
    }
    static const char no_code[CODE_COUNTS + sizeof(uintptr_t)];
    uint64_t hash = 0;
    for (size_t step = 0; head && step < MAX_STEPS; step++) {
        prefetch_beyond(step, head, layout.owner);
        struct python_frame frame = frame_in(head, &layout);
        /* With masks, since no processor predicts which frames are internal. */
        uintptr_t is_real = -(uintptr_t)(head[layout.owner] < FIRST_INTERNAL_OWNER);
        const char *code = (const char *)((frame.code & is_real) | ((uintptr_t)no_code & ~is_real));
        /* The instruction's address implies the code's. */
        hash = node_hash_add_pair(hash, frame.instruction & is_real, word_at(code, CODE_COUNTS));
        head = (const char *)word_at(head, layout.previous);
    }
    return hash;
}

uint32_t python_frames_node(const struct route *route, uint32_t parent,
                            const struct python_stack *stack)
{
    for (size_t i = stack->count; i-- > 0;) {
        parent = frame_node(route, parent, stack->is_own, stack->frames[i]);
    }
    return parent;
}
