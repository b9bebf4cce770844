"""The class of each driver function: what users filter and summarise by."""

from __future__ import annotations

from enum import StrEnum
from fnmatch import fnmatchcase


class Category(StrEnum):
    INIT = "init"
    DEVICE = "device"
    CONTEXT = "context"
    MODULE = "module"
    MEMORY = "memory"
    COPY = "copy"
    STREAM = "stream"
    EVENT = "event"
    SYNC = "sync"
    LAUNCH = "launch"
    GRAPH = "graph"
    TEXTURE = "texture"
    INTEROP = "interop"
    DEBUG = "debug"
    NVML = "nvml"
    INTERNAL = "internal"


# The first match wins.
_PATTERNS = (
    (Category.NVML, "nvml*"),
    (Category.INTERNAL, "cupatch* private*"),
    (Category.SYNC, "cu*Synchronize cuStreamQuery cuEventQuery"),
    (Category.LAUNCH, "cuLaunch* cuGraphLaunch"),
    (Category.INIT, "cuInit cuDriverGet* cuGetError* cuGetProcAddress cuGetExportTable"),
    (Category.INTEROP, "cuGraphics* cuGL* cuEGL* cuVDPAU* cu*External* cu*NvSci* cu*Cig"),
    (Category.GRAPH, "cuGraph* cuUserObject* cu*Capture* cuStreamIsCapturing cuDevice*GraphMem*"),
    (Category.COPY, "cuMemcpy* cuMemset* cuMemBatchDecompressAsync"),
    (Category.EVENT, "cuEvent* cuIpc*Event* cu*Ctx*Event"),
    (Category.MEMORY, "cuMem* cuIpc* cuPointer* cuArray* cuMipmapped* cuMulticast* cuTensorMap*"),
    (Category.MEMORY, "cuDevice*MemPool cuFlushGPUDirectRDMAWrites"),
    (Category.CONTEXT, "cuCtx* cuDevicePrimaryCtx* cuGreenCtx* cuDevSmResource* cuDevResource*"),
    (Category.DEVICE, "cuDevice*"),
    (Category.MODULE, "cuModule* cuLibrary* cuLink* cuKernel* cuFunc* cuParam* cuOccupancy*"),
    (Category.STREAM, "cuStream*"),
    (Category.TEXTURE, "cuTex* cuSurf*"),
    (Category.DEBUG, "cuCoredump* cuLogs* cuCheckpoint* cuProfiler*"),
)


def matches(name: str, patterns: str) -> bool:
    """Whether a name fits one of several globs, which are separated by spaces."""
    return any(fnmatchcase(name, pattern) for pattern in patterns.split())


def category_of(base_name: str) -> Category | None:
    return next((category for category, globs in _PATTERNS if matches(base_name, globs)), None)
