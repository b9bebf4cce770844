/* Builds each of the stand-ins for the driver's private tables when it is first asked for. */
#include "forwarder/remote/client/compiler_cache.h"
#include "forwarder/remote/client/explain.h"
#include "forwarder/remote/client/session.h"
#include "forwarder/remote/transport/call_log.h"
#include "generated/remote_entries.h"

/* The runtime's start-up check. Only the real driver can answer it, and its answer depends on who
 * asks, so the worker asks in this thread's name. A runtime asks with its version and then with the
 * next two numbers, so one round trip fetches all three answers. */
static CUresult relay_check(unsigned int version, uint64_t seconds, char *answer)
{
    enum { VERSION_STEP = 10 };
    __typeof__(&remote_cupatchRuntimeCheck) check = remote_entries[FUNCTION_cupatchRuntimeCheck];
    uint64_t thread = (uint64_t)pthread_self();
    unsigned int place = version % VERSION_STEP;
    if (answer && lane_of_thread && session_get()->shortcuts & SHORTCUT_CALLS &&
        place < CHECKS_IN_A_ROW) {
        struct check_answers *ahead = &lane_of_thread->check_answers;
        bool has_answer = place == 0 ? check(version, CHECKS_IN_A_ROW, seconds, *ahead->answers,
                                             getpid(), thread) == CUDA_SUCCESS
                                     : ahead->next_version == version && ahead->seconds == seconds;
        ahead->next_version = has_answer ? version + 1 : 0;
        ahead->seconds = seconds;
        if (has_answer) {
            memcpy(answer, ahead->answers[place], CHECK_ANSWER_BYTES);
            return CUDA_SUCCESS;
        }
    }
    return check(version, 1, seconds, answer, getpid(), thread);
}

CUresult client_cuGetExportTable(const void **ppExportTable, const CUuuid *pExportTableId)
{
    if (!ppExportTable || !pExportTableId) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    char id[TABLE_ID_TEXT_BYTES];
    enum private_table table = private_table_named(pExportTableId, id);
    CALL_LOG("private table %s", id);
    struct export_tables *tables = &session_get()->export_tables;
    SCOPED_LOCK(&tables->lock);
    *ppExportTable = table < PRIVATE_TABLE_COUNT ? tables->built[table] : NULL;
    if (*ppExportTable) {
        return CUDA_SUCCESS;
    }
    uint64_t address = 0;
    uint64_t words[PRIVATE_TABLE_WORDS] = {0};
    CUresult result = remote_cupatchPrivateTable(pExportTableId, &address, words);
    if (result != CUDA_SUCCESS) {
        return result;
    }
    if (table < TABLE_JIT_CACHE) {
        *ppExportTable = tables->built[table] =
            export_table_build(table, address, words, (void *)relay_check);
    } else if (table == TABLE_JIT_CACHE && session_get()->shortcuts & SHORTCUT_NVRTC) {
        *ppExportTable = tables->built[table] = compiler_cache_table();
    }
    if (!*ppExportTable && table != TABLE_JIT_CACHE && table != TABLE_NVML) {
        explain_refusal(FUNCTION_cuGetExportTable,
                        "the program asks for a private table that cupatch "
                        "cannot supply, as profilers and debuggers do");
    }
    return *ppExportTable ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}
