"""Starting the driver, and finding its functions."""

from cupatch.forwarder.api.passing import IN, OUT, TEXT
from cupatch.forwarder.api.row import (
    LOCAL, NO_HEADER, NOTHING, Effect, Epoch, FrequentQuery, Query, Remembered, Replay, Role, Row,
    Undeclared, Wrapped,
)
from cupatch.forwarder.api.visitors import RETURNED_TEXT

# A signal handler whose call has been refused can still print why.
_NAME_ERROR = "remote_name_error((int)error, pStr)"

ROWS = (
    Row("cuDriverGetGpuCodeIsaVersion", client=NO_HEADER, undeclared=Undeclared(13000)),
    FrequentQuery("cuDriverGetVersion", {"driverVersion": OUT}, client=Remembered(NOTHING),
        effects=Effect.NEEDS_NO_INIT),
    FrequentQuery("cuGetErrorName", {"pStr": RETURNED_TEXT}, client=Remembered(NOTHING),
        effects=Effect.NEEDS_NO_INIT, wrapped=Wrapped.CLIENT, when_interrupting=_NAME_ERROR),
    FrequentQuery("cuGetErrorString", {"pStr": RETURNED_TEXT}, client=Remembered(NOTHING),
        effects=Effect.NEEDS_NO_INIT, wrapped=Wrapped.CLIENT, when_interrupting=_NAME_ERROR),
    Query("cuGetExportTable", {"ppExportTable": OUT, "pExportTableId": IN}, client=LOCAL),
    Query("cuGetProcAddress", {"symbol": TEXT, "pfn": OUT}, client=LOCAL,
        flags="CUdriverProcAddress_flags"),
    Query("cuGetProcAddress_v2", {"symbol": TEXT, "pfn": OUT, "symbolStatus": OUT}, client=LOCAL,
        flags="CUdriverProcAddress_flags"),
    # A replay makes its own call first, and then reserves the recorded addresses.
    Row("cuInit", client=Remembered(Epoch.STATE), invalidates=NOTHING,
        wrapped=Wrapped.CLIENT | Wrapped.WORKER, role=Role.INITIALIZES, replay=Replay.SKIP),
)
