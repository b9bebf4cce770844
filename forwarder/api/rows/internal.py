"""What no driver exports. api.h declares these."""

from cupatch.forwarder.api.passing import CALLBACK, IN, OUT, In, Out
from cupatch.forwarder.api.row import (
    BLOCKING_FREE, CONTEXT_STATE, NOTHING, Effect, Epoch, Remembered, Row, Wrapped,
)
from cupatch.forwarder.api.visitors import KERNEL_LAYOUT, LASTING_IMAGE, RETURNED_TEXT

ROWS = (
    # Entries of the driver's private tables
    Row("privateContextId", {"id": OUT}, client=Remembered(CONTEXT_STATE), invalidates=NOTHING),
    Row("privateContextKind", {"kind": OUT, "parent": OUT}, client=Remembered(CONTEXT_STATE),
        invalidates=NOTHING),
    Row("privateCurrentContext", {"context": OUT}, client=Remembered(CONTEXT_STATE),
        invalidates=NOTHING),
    Row("privateForgetModule", invalidates=Epoch.MODULES | Epoch.MEMORY,
        effects=BLOCKING_FREE | Effect.UNLOADS),
    Row("privateLoadModule", {"module": OUT, "image": LASTING_IMAGE}),
    Row("privateLoadModuleEx", {"module": OUT, "image": LASTING_IMAGE}, wrapped=Wrapped.WORKER),
    Row("privatePrimaryContext", {"context": OUT}, client=Remembered(Epoch.STATE),
        invalidates=NOTHING),
    Row("privateStoreDelete", invalidates=Epoch.STORE),
    Row("privateStoreGet", {"value": OUT}, client=Remembered(CONTEXT_STATE | Epoch.STORE),
        invalidates=NOTHING),
    Row("privateStorePut", {"destroy": CALLBACK}, invalidates=Epoch.STORE),
    Row("privateStreamId", {"id": OUT}, client=Remembered(CONTEXT_STATE), invalidates=NOTHING),
    Row("privateStreamObject", {"object": OUT}, client=Remembered(CONTEXT_STATE),
        invalidates=NOTHING),
    Row("privateWalkModule", {"visit": CALLBACK}),

    # What the client asks of its worker for its own needs
    Row("cupatchAddConnections", invalidates=NOTHING, wrapped=Wrapped.WORKER),
    Row("cupatchBorrow", invalidates=NOTHING, wrapped=Wrapped.WORKER),
    Row("cupatchKernelLayout", {"count": OUT, "sizes": KERNEL_LAYOUT},
        client=Remembered(Epoch.MODULES), invalidates=NOTHING, wrapped=Wrapped.WORKER),
    Row("cupatchLabelWork", invalidates=NOTHING, wrapped=Wrapped.CLIENT | Wrapped.WORKER),
    Row("cupatchStartTiming", {"reason": Out("$size")}, invalidates=NOTHING,
        wrapped=Wrapped.WORKER),
    Row("cupatchTakeTimes", {"bytes": Out("$size"), "state": Out("$state_size")},
        invalidates=NOTHING, wrapped=Wrapped.WORKER),
    Row("cupatchNvidiaSmi", {"words": In("$size"), "status": OUT}, invalidates=NOTHING,
        effects=Effect.NEEDS_NO_INIT, wrapped=Wrapped.WORKER),
    Row("cupatchNoteSlowNetwork", {"compresses": OUT, "cache_limits": Out("CACHE_KIND_COUNT")},
        invalidates=NOTHING, wrapped=Wrapped.WORKER),
    Row("cupatchNvmlErrorString", {"text": RETURNED_TEXT}, invalidates=NOTHING,
        effects=Effect.NEEDS_NO_INIT, wrapped=Wrapped.WORKER),
    Row("cupatchPrivateTable", {"id": IN, "address": OUT, "words": Out("PRIVATE_TABLE_WORDS")},
        invalidates=NOTHING, effects=Effect.NEEDS_NO_INIT, wrapped=Wrapped.WORKER),
    Row("cupatchProbe", {"padding": In("$size")}, invalidates=NOTHING, wrapped=Wrapped.WORKER),
    Row("cupatchRuntimeCheck", {"answers": Out("(size_t)$count * CHECK_ANSWER_BYTES")},
        invalidates=NOTHING, wrapped=Wrapped.WORKER),
    Row("cupatchSetVariables", {"assignments": In("$size")}, invalidates=NOTHING,
        wrapped=Wrapped.WORKER),
)
