/* A trace file, little-endian. trace/framing.py reads it. Version 2 is a profile, and
 * profile_format.h has what that adds.
 *
 * After the header come the schema (zlib-compressed JSON, from api/generate/schema.py) and chunks.
 * A chunk holds one thread's records in the order in which the calls began, and then zeros. A
 * thread's chunks may lie in any order, and those of its signal handlers overlap others in time.
 *
 * Readers skip what they do not know, so these can be added within the version: keys in the schema,
 * bytes between the schema and the first chunk, fields after a record's captures, and new kinds of
 * entry in a chunk of names. What is learnt after a call has returned is such an entry, and names
 * the call by its thread and start. Any other change needs a new version, and a reader for the old.
 */
#ifndef CUPATCH_TRACE_FORMAT_H
#define CUPATCH_TRACE_FORMAT_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define TRACE_MAGIC "\211cupatch trace\r\n"

enum {
    TRACE_VERSION = 1,
    TRACE_CHUNK_MARK = 0x4b4e4843,
    TRACE_WORD_BYTES = 8,
    TRACE_BLOCK_BYTES = 4096,
    MAX_CAPTURE_BYTES = 1024,
    MAX_CAPTURES = 8,
    /* Room for any record, with its arguments and captures. */
    MAX_RECORD_BYTES = 512 + (MAX_CAPTURES * MAX_CAPTURE_BYTES)
};

struct trace_header {
    char magic[16];
    uint32_t version;
    /* Where the first chunk starts. */
    uint32_t size;
    uint32_t schema_size;
    uint32_t pid;
    /* Add this to a record's time to get nanoseconds since 1970. */
    int64_t clock_offset;
    /* Not zero if the writer gave up while the program ran on. */
    uint32_t stopped_early;
    /* The file's size so far, in units of TRACE_BLOCK_BYTES; or zero, if that is not known. */
    uint32_t blocks;
    char run[16];
    char host[64];
    char program[64];
};

struct trace_chunk {
    uint32_t mark;
    /* Zero for a chunk of names. */
    uint32_t thread;
    uint64_t size; /* with this header */
};

/* Then come the kernel's name (a uint64_t, for a launch), the arguments as a C structure, and the
 * captures: inputs, and after a call that succeeded, outputs. */
struct trace_record {
    /* The whole size, in units of 8 bytes. It is written last. */
    uint16_t words;
    uint16_t function;
    int32_t result;
    int64_t start;
    /* Zero while the call is in progress. */
    int64_t end;
};

static inline uint16_t trace_words_until(const struct trace_record *record, const char *end)
{
    return (uint16_t)((size_t)(end - (const char *)record + TRACE_WORD_BYTES - 1) /
                      TRACE_WORD_BYTES);
}

/* Turns a chunk's last records back into zeros. It can be read at each step. */
static inline void trace_record_drop(struct trace_record *record, size_t size)
{
    __atomic_store_n(&record->end, 0, __ATOMIC_RELEASE);
    __atomic_store_n(&record->words, 0, __ATOMIC_RELEASE);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    memset(record, 0, size);
}

/* A capture is a uint32_t, which is a size with these flags, and bytes padded to a multiple of 4.
 */
enum { CAPTURE_CUT = 1 << 16, CAPTURE_MISSING = 1 << 17 };

/* Text follows, padded with zeros. Functions that the schema lacks get their names so too. */
struct trace_name {
    uint16_t words;
    uint16_t kind;
    uint32_t number;
};

enum trace_name_kind { NAME_OF_KERNEL = 1, NAME_OF_FUNCTION = 2, NAME_OF_TOTAL = 3 };

/* Only the temporary file of `cupatch trace -c` has these two (trace_totals.h). */
enum { FUNCTION_IN_TOTALS = UINT16_MAX };

struct trace_total {
    struct trace_name name; /* with the function's number */
    uint32_t kernel;
    uint32_t failed;
    uint64_t calls;
    uint64_t nanoseconds;
    struct trace_total *next; /* for the writer */
};

/* `run` may be NULL. */
struct trace_header trace_make_header(size_t size, const char *run);
/* For the caller to free; NULL if memory has run out. */
struct trace_name *trace_make_name(enum trace_name_kind kind, uint32_t number, const char *text,
                                   size_t *size);
/* Writes the record of a call that is over, given its result and times. Returns the size. */
size_t trace_describe(char *destination, uint32_t function, const void *arguments, uint64_t kernel,
                      struct trace_record record);

extern const unsigned char trace_schema[];
extern const size_t trace_schema_size;

#endif
