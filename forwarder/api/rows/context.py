"""Contexts: primary, created and green."""

from cupatch.forwarder.api.passing import (
    FLAT_IN, FLAT_OUT, IN_OUT, OUT, InAsOut, InOut, Out, at, signed,
)
from cupatch.forwarder.api.row import (
    BLOCKING_FREE, CONTEXT_STATE, NOTHING, Check, Effect, Epoch, FrequentQuery, Query, Remembered,
    Role, Row, Wrapped,
)
from cupatch.forwarder.api.visitors import CONTEXT_PARAMETERS

ROWS = (
    # Primary contexts
    FrequentQuery("cuDevicePrimaryCtxGetState", {"flags": OUT, "active": OUT},
        client=Remembered(Epoch.STATE), flags="CUctx_flags"),
    Row("cuDevicePrimaryCtxRelease", invalidates=Epoch.STATE | Epoch.MODULES,
        effects=BLOCKING_FREE | Effect.ENDS_CONTEXT, accounting="primary_release",
        role=Role.RELEASES_PRIMARY),
    Row("cuDevicePrimaryCtxRelease_v2", invalidates=Epoch.STATE | Epoch.MODULES,
        effects=BLOCKING_FREE | Effect.ENDS_CONTEXT, accounting="primary_release",
        role=Role.RELEASES_PRIMARY),
    Row("cuDevicePrimaryCtxReset", invalidates=Epoch.STATE | Epoch.MODULES,
        effects=BLOCKING_FREE | Effect.ENDS_CONTEXT, accounting="primary_reset",
        role=Role.RESETS_PRIMARY),
    Row("cuDevicePrimaryCtxReset_v2", invalidates=Epoch.STATE | Epoch.MODULES,
        effects=BLOCKING_FREE | Effect.ENDS_CONTEXT, accounting="primary_reset",
        role=Role.RESETS_PRIMARY),
    # Its wrapper advances the epoch, unless the context is running already.
    Row("cuDevicePrimaryCtxRetain", {"pctx": OUT}, invalidates=NOTHING, wrapped=Wrapped.CLIENT,
        role=Role.RETAINS_PRIMARY),
    Row("cuDevicePrimaryCtxSetFlags", flags="CUctx_flags"),
    Row("cuDevicePrimaryCtxSetFlags_v2", flags="CUctx_flags"),

    # Created contexts
    Row("cuCtxAttach", {"pctx": OUT}, accounting="context_attach", role=Role.ATTACHES_CONTEXT),
    Row("cuCtxCreate", {"pctx": OUT}, effects=Effect.SETS_THREAD_STATE,
        accounting="context_create", role=Role.CREATES_CONTEXT, flags="CUctx_flags"),
    Row("cuCtxCreate_v2", {"pctx": OUT}, effects=Effect.SETS_THREAD_STATE,
        accounting="context_create", role=Role.CREATES_CONTEXT, flags="CUctx_flags"),
    Row("cuCtxCreate_v3", {"pctx": OUT, "paramsArray": InAsOut(signed("numParams"))},
        effects=Effect.SETS_THREAD_STATE, accounting="context_create", role=Role.CREATES_CONTEXT,
        flags="CUctx_flags"),
    Row("cuCtxCreate_v4", {"pctx": OUT, "ctxCreateParams": CONTEXT_PARAMETERS},
        effects=Effect.SETS_THREAD_STATE, accounting="context_create", role=Role.CREATES_CONTEXT,
        flags="CUctx_flags"),
    Row("cuCtxDestroy", invalidates=Epoch.STATE | Epoch.MODULES,
        effects=BLOCKING_FREE | Effect.ENDS_CONTEXT | Effect.SETS_THREAD_STATE,
        accounting="context_destroy", role=Role.DESTROYS_CONTEXT),
    Row("cuCtxDestroy_v2", invalidates=Epoch.STATE | Epoch.MODULES,
        effects=BLOCKING_FREE | Effect.ENDS_CONTEXT | Effect.SETS_THREAD_STATE,
        accounting="context_destroy", role=Role.DESTROYS_CONTEXT),
    Row("cuCtxDetach", invalidates=Epoch.STATE | Epoch.MODULES,
        effects=BLOCKING_FREE | Effect.ENDS_CONTEXT, accounting="context_detach",
        role=Role.DETACHES_CONTEXT),

    # The thread's current context
    Row("cuCtxGetCurrent", {"pctx": OUT}, client=Remembered(CONTEXT_STATE), invalidates=NOTHING,
        effects=Effect.POLLS),
    Row("cuCtxPopCurrent", {"pctx": OUT}, invalidates=NOTHING, effects=Effect.SETS_THREAD_STATE,
        role=Role.POPS_CONTEXT),
    Row("cuCtxPopCurrent_v2", {"pctx": OUT}, invalidates=NOTHING, effects=Effect.SETS_THREAD_STATE,
        role=Role.POPS_CONTEXT),
    Row("cuCtxPushCurrent", invalidates=NOTHING, effects=Effect.SETS_THREAD_STATE,
        role=Role.PUSHES_CONTEXT),
    Row("cuCtxPushCurrent_v2", invalidates=NOTHING, effects=Effect.SETS_THREAD_STATE,
        role=Role.PUSHES_CONTEXT),
    Row("cuCtxSetCurrent", client=Remembered(CONTEXT_STATE), invalidates=NOTHING,
        effects=Effect.SETS_THREAD_STATE, role=Role.SETS_CONTEXT),

    # Green contexts and their resources
    Row("cuCtxFromGreenCtx", {"pContext": OUT}),
    Query("cuCtxGetDevResource", {"resource": FLAT_OUT}),
    Row("cuDevResourceGenerateDesc",
        {"phDesc": OUT, "resources": InAsOut("$nbResources", is_flat=True)}),
    Row("cuDevSmResourceSplit", {"input": FLAT_IN, "remainder": FLAT_OUT,
        "result": Out("$nbGroups", is_flat=True), "groupParams": InOut("$nbGroups")}),
    Row("cuDevSmResourceSplitByCount", {"nbGroups": IN_OUT, "input": FLAT_IN,
        "remainder": FLAT_OUT, "result": Out(at("nbGroups"), is_flat=True)},
        flags="CUdevSmResourceSplitByCount_flags"),
    Row("cuGreenCtxCreate", {"phCtx": OUT}, flags="CUgreenCtxCreate_flags"),
    # A green context counts as a user of the primary one.
    Row("cuGreenCtxDestroy", invalidates=Epoch.STATE | Epoch.MODULES,
        effects=BLOCKING_FREE | Effect.ENDS_CONTEXT, accounting="primary_release"),
    Query("cuGreenCtxGetDevResource", {"resource": FLAT_OUT}),
    Query("cuGreenCtxGetId", {"greenCtxId": OUT}),
    Row("cuGreenCtxStreamCreate", {"phStream": OUT}, invalidates=NOTHING, flags="CUstream_flags"),

    # Properties
    Row("cuCtxDisablePeerAccess"),
    Row("cuCtxEnablePeerAccess",
        not_recorded="a replay gives each GPU access to its own memory only"),
    Query("cuCtxGetApiVersion", {"version": OUT}, client=Remembered(CONTEXT_STATE)),
    Query("cuCtxGetCacheConfig", {"pconfig": OUT}),
    FrequentQuery("cuCtxGetDevice", {"device": OUT}, client=Remembered(CONTEXT_STATE)),
    FrequentQuery("cuCtxGetDevice_v2", {"device": OUT}, client=Remembered(CONTEXT_STATE)),
    Query("cuCtxGetExecAffinity", {"pExecAffinity": OUT}),
    Query("cuCtxGetFlags", {"flags": OUT}, flags="CUctx_flags"),
    FrequentQuery("cuCtxGetId", {"ctxId": OUT}, client=Remembered(CONTEXT_STATE)),
    Query("cuCtxGetLimit", {"pvalue": OUT}, check=Check.GET_LIMIT),
    Query("cuCtxGetSharedMemConfig", {"pConfig": OUT}),
    Query("cuCtxGetStreamPriorityRange", {"leastPriority": OUT, "greatestPriority": OUT},
        client=Remembered(CONTEXT_STATE)),
    Row("cuCtxResetPersistingL2Cache"),
    Row("cuCtxSetCacheConfig"),
    Row("cuCtxSetFlags", flags="CUctx_flags"),
    Row("cuCtxSetLimit", accounting="heap_size", check=Check.SET_LIMIT),
    Row("cuCtxSetSharedMemConfig"),
)
