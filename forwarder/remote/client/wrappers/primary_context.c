/* Each of NVIDIA's libraries retains the primary context. Only the first of them starts it, and so
 * changes what the memo knows. */
#include "forwarder/remote/client/session.h"
#include "generated/remote_entries.h"

CUresult client_cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    struct session *session = session_get();
    SCOPED_BUFFER(key);
    SCOPED_BUFFER(found);
    /* A call's own key begins with its number, so this one cannot be taken for it. */
    buffer_append(&key, (uint64_t[]){~(uint64_t)FUNCTION_cuDevicePrimaryCtxRetain, (uint64_t)dev},
                  2 * sizeof(uint64_t));
    /* Every call that may end a context advances this epoch. */
    uint64_t stamp = driver_state_stamp(&session->driver, EPOCH_MODULES);
    bool is_running = memo_find(&session->memo, &key, stamp, &found) == MEMO_FOUND;
    driver_state_advance(&session->driver, is_running ? 0 : EPOCH_STATE);
    CUresult result = remote_cuDevicePrimaryCtxRetain(pctx, dev);
    if (!is_running || stamp != driver_state_stamp(&session->driver, EPOCH_MODULES)) {
        driver_state_advance(&session->driver, EPOCH_STATE);
    }
    if (result == CUDA_SUCCESS) {
        memo_store(&session->memo, &key, stamp, "", 0);
    }
    return result;
}
