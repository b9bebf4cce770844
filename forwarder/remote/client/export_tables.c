#include "forwarder/remote/client/export_tables.h"

#include "common/architecture.h"
#include "common/util.h"
#include "forwarder/memory/mirror.h"
#include "forwarder/remote/client/reserved_zones.h"
#include "forwarder/remote/transport/call_log.h"
#include "generated/remote_entries.h"

#include <sys/mman.h>

enum { REFUSAL_STUB_SIZE = 16, TOOLS_FIRST_ARRAY = 1024, TOOLS_SECOND_ARRAY = 14 };

/* Stub n calls export_table_refuse(n). */
extern char export_table_refusals[PRIVATE_TABLE_COUNT][PRIVATE_TABLE_WORDS][REFUSAL_STUB_SIZE];
_Static_assert(sizeof(export_table_refusals) == (size_t)12 * 128 * 16,
               "the assembly has this size");

CUresult export_table_refuse(unsigned int number);

CUresult export_table_refuse(unsigned int number)
{
    static atomic_bool explained[PRIVATE_TABLE_COUNT * PRIVATE_TABLE_WORDS];
    enum private_table table = (enum private_table)(number / PRIVATE_TABLE_WORDS);
    unsigned int index = number % PRIVATE_TABLE_WORDS;
    CALL_LOG("private table %s entry %u refused", private_table_id(table), index);
    /* cuDNN and cuBLASLt ask these, and give the same results when they are refused. */
    bool harmless = (table == TABLE_CUDNN && index == 1) ||
                    (table == TABLE_CUBLAS && (index == 4 || index == 13));
    if (!harmless && !atomic_exchange(&explained[number], true)) {
        warn("entry %u of the driver's private table %s cannot be forwarded: its arguments are not "
             "known.",
             index, private_table_id(table));
    }
    return CUDA_ERROR_NOT_SUPPORTED;
}

/* The runtime looks in these for the callbacks that a profiler has switched on. */
static CUresult first_tools_array(void **array, size_t *count)
{
    static uint64_t nothing_enabled[TOOLS_FIRST_ARRAY];
    *array = nothing_enabled;
    *count = TOOLS_FIRST_ARRAY;
    return CUDA_SUCCESS;
}

static CUresult second_tools_array(void **array, size_t *count)
{
    static uint64_t nothing_enabled[TOOLS_SECOND_ARRAY];
    *array = nothing_enabled;
    *count = TOOLS_SECOND_ARRAY;
    return CUDA_SUCCESS;
}

static CUresult answer_zero(void)
{
    return CUDA_SUCCESS;
}

static bool place_jump(uintptr_t address, void *target)
{
    if (!address || !reserved_zones_contain(address, JUMP_BYTES) ||
        !memory_open_zeroed(address, address + JUMP_BYTES)) {
        return false;
    }
    write_jump((void *)address, target);
    uintptr_t first = page_floor(address);
    return mprotect((void *)first, page_ceiling(address + JUMP_BYTES) - first,
                    PROT_READ | PROT_EXEC) == 0;
}

static void *entry_for(enum private_table table, size_t index)
{
    for (size_t i = 0; i < private_entry_count; i++) {
        if (private_entries[i].table == table && private_entries[i].index == index) {
            return remote_entries[private_entries[i].function];
        }
    }
    if (table == TABLE_TOOLS && (index == 2 || index == 6)) {
        return index == 2 ? (void *)first_tools_array : (void *)second_tools_array;
    }
    if (table == TABLE_CONTEXT_KIND && index == 3) {
        return (void *)answer_zero;
    }
    return export_table_refusals[table][index];
}

/* The check's answer also depends on the addresses of two tables and of its own entry. So every
 * table stands where it does in the worker, inside the zone that is kept free here. */
const uint64_t *export_table_build(enum private_table table, uintptr_t address,
                                   const uint64_t *words, void *relay_check)
{
    size_t length = private_table_length(table, words[0]);
    if (length == 0 || !reserved_zones_contain(address, length * sizeof(*words)) ||
        !memory_open_zeroed(address, address + (length * sizeof(*words)))) {
        return NULL;
    }
    uint64_t *copy = (uint64_t *)address;
    for (size_t i = 0; i < length; i++) {
        bool is_kept = words[i] == 0 || (i == 0 && table != TABLE_CONTEXT_STORE) ||
                       (table == TABLE_CHECK && i == CHECK_ENTRY);
        copy[i] = is_kept ? words[i] : (uintptr_t)entry_for(table, i);
    }
    return table != TABLE_CHECK || place_jump(words[CHECK_ENTRY], relay_check) ? copy : NULL;
}
