"""Devices and their properties."""

from cupatch.forwarder.api.passing import ADDRESS, FLAT_OUT, OUT, TEXT, Callback, In, Out, signed
from cupatch.forwarder.api.row import (
    NOTHING, Check, FrequentQuery, Query, Remembered, Replay, Row, Wrapped,
)

ROWS = (
    # Questions
    Query("cuDeviceCanAccessPeer", {"canAccessPeer": OUT}),
    Query("cuDeviceComputeCapability", {"major": OUT, "minor": OUT}),
    FrequentQuery("cuDeviceGet", {"device": OUT}, client=Remembered(NOTHING)),
    FrequentQuery("cuDeviceGetAttribute", {"pi": OUT}, client=Remembered(NOTHING),
        wrapped=Wrapped.WORKER, check=Check.DEVICE_ATTRIBUTE),
    Query("cuDeviceGetByPCIBusId", {"dev": OUT, "pciBusId": TEXT}),
    FrequentQuery("cuDeviceGetCount", {"count": OUT}, client=Remembered(NOTHING)),
    Query("cuDeviceGetDevResource", {"resource": FLAT_OUT}),
    Query("cuDeviceGetExecAffinitySupport", {"pi": OUT}),
    Query("cuDeviceGetHostAtomicCapabilities",
        {"capabilities": Out("$count"), "operations": In("$count")}),
    Query("cuDeviceGetLuid", {"deviceNodeMask": OUT, "luid": Out("8")}),
    Query("cuDeviceGetName", {"name": Out(signed("len"))}, client=Remembered(NOTHING)),
    Query("cuDeviceGetP2PAtomicCapabilities",
        {"capabilities": Out("$count"), "operations": In("$count")}),
    Query("cuDeviceGetP2PAttribute", {"value": OUT}),
    Query("cuDeviceGetPCIBusId", {"pciBusId": Out(signed("len"))}),
    Query("cuDeviceGetProperties", {"prop": OUT}),
    Query("cuDeviceGetTexture1DLinearMaxWidth", {"maxWidthInElements": OUT}),
    FrequentQuery("cuDeviceGetUuid", {"uuid": OUT}, client=Remembered(NOTHING)),
    FrequentQuery("cuDeviceGetUuid_v2", {"uuid": OUT}, client=Remembered(NOTHING)),
    # ctypes programs call this form by accident, so it works under a memory limit too.
    Query("cuDeviceTotalMem", {"bytes": OUT}, accounting="total_memory_32"),
    FrequentQuery("cuDeviceTotalMem_v2", {"bytes": OUT}, client=Remembered(NOTHING),
        accounting="total_memory"),

    # Notifications are for the program's own code, which a replay does not have.
    Row("cuDeviceRegisterAsyncNotification",
        {"callback": OUT, "callbackFunc": Callback("CALLBACK_NOTIFICATION"), "userData": ADDRESS},
        replay=Replay.SKIP),
    Row("cuDeviceUnregisterAsyncNotification", replay=Replay.SKIP),
)
