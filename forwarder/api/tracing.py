"""The overlay for traces: what is kept of the memory behind a pointer, and what flags mean."""

from __future__ import annotations

import re
from dataclasses import dataclass

from cupatch.forwarder.api import arguments
from cupatch.forwarder.api.categories import Category, matches
from cupatch.forwarder.api.description import Function
from cupatch.forwarder.api.header import Parameter
from cupatch.forwarder.api.passing import Array, Custom, Direction, Passing, Text

# Numbers that the headers declare as plain integers, and the names of their bits.
_FLAGS = (
    ("cuCtxCreate* cuCtx?etFlags cuDevicePrimaryCtx*", "CUctx_flags"),
    ("cuEventCreate", "CUevent_flags"),
    ("cuEventRecordWithFlags", "CUevent_record_flags"),
    ("cuStreamWaitEvent", "CUevent_wait_flags"),
    ("cuStreamCreate* cuStreamGetFlags cuGreenCtxStreamCreate", "CUstream_flags"),
    ("cuStreamWaitValue*", "CUstreamWaitValue_flags"),
    ("cuStreamWriteValue*", "CUstreamWriteValue_flags"),
    ("cuStreamUpdateCaptureDependencies*", "CUstreamUpdateCaptureDependencies_flags"),
    ("cuGetProcAddress*", "CUdriverProcAddress_flags"),
    ("cuGraphDebugDotPrint", "CUgraphDebugDot_flags"),
    ("cuGraphInstantiateWithFlags cuGraphExecGetFlags", "CUgraphInstantiate_flags"),
    ("cuGraphRetainUserObject", "CUuserObjectRetain_flags"),
    ("cuUserObjectCreate", "CUuserObject_flags"),
    ("cuGraphicsResourceSetMapFlags*", "CUgraphicsMapResourceFlags"),
    ("cuGreenCtxCreate", "CUgreenCtxCreate_flags"),
    ("cuDevSmResourceSplitByCount", "CUdevSmResourceSplitByCount_flags"),
    ("cuIpcOpenMemHandle*", "CUipcMem_flags"),
    ("cuMemAllocManaged cuStreamAttachMemAsync", "CUmemAttach_flags"),
    ("cuMemGetAccess", "CUmemAccess_flags"),
    ("cuOccupancy*WithFlags", "CUoccupancy_flags"),
    # These are macros, which share a prefix.
    ("cuMemHostAlloc cuMemHostGetFlags", "CU_MEMHOSTALLOC_"),
    ("cuMemHostRegister*", "CU_MEMHOSTREGISTER_"),
    ("cuTexRef?etFlags", "CU_TRSF_"),
    ("cuTexRefSet*Array", "CU_TRSA_"),
    ("cuLaunchCooperativeKernelMultiDevice", "CUDA_COOPERATIVE_LAUNCH_MULTI_DEVICE_"),
)


@dataclass(frozen=True)
class Capture:
    """Memory that a trace keeps: `count` elements, or a string if there is no count."""

    parameter: Parameter
    is_output: bool
    count: str | None
    """As in api/passing.py."""
    member: str | None = None
    """The pointer is in the structure that the parameter points at, and `count` is its length."""
    is_indirect: bool = False
    """The parameter points at the string's address."""


def flags_of(function: Function, parameter: Parameter) -> str | None:
    if parameter.name.lower() not in ("flags", "pflags"):
        return None
    return next((names for globs, names in _FLAGS if function.is_in(globs)), None)


def names_kernel(function: Function) -> bool:
    names = [parameter.name for parameter in function.prototype.parameters]
    return function.category is Category.LAUNCH and "f" in names


def captures(function: Function) -> list[Capture]:
    """Inputs first, as they are stored."""
    found = []
    for parameter in function.prototype.parameters:
        if parameter.pointee and (capture := _capture(function, parameter)):
            found.append(capture)
            if parameter.pointee.name == "CUlaunchConfig":
                found.append(Capture(parameter, False, "numAttrs", member="attrs"))
    return sorted(found, key=lambda capture: capture.is_output)


def _capture(function: Function, parameter: Parameter) -> Capture | None:
    pointee = parameter.pointee
    assert pointee
    passing = function.passing.get(parameter.name) or _local_passing(function, parameter)
    if pointee.name == "char *" and matches(function.name, "cuGetError* cu*GetName"):
        return Capture(parameter, True, None, is_indirect=True)
    if pointee.name == "char" and pointee.const:
        return Capture(parameter, False, None)
    match passing:
        case Array(count, direction):
            is_input = direction is Direction.IN or pointee.const
            is_input |= pointee.name == "void" and "SetAttribute" in function.name
            return Capture(parameter, not is_input, count)
        case Custom(request) if _is_one_value(parameter, request):
            return Capture(parameter, not pointee.const and "Add" not in function.name, "1")
    return None


def _is_one_value(parameter: Parameter, request: str) -> bool:
    """A structure whose visitor needs no other argument, or a single output."""
    assert parameter.pointee
    is_structure = parameter.pointee.first_member is not None
    return request.startswith("codec_array") or (is_structure and not re.search(r"\$\w", request))


def _local_passing(function: Function, parameter: Parameter) -> Passing | None:
    """For a function that does not travel, and so has no rules. An array's length is not known."""
    assert parameter.pointee
    names = " ".join(parameter.name for parameter in function.prototype.parameters)
    if parameter.pointee.name == "void" or re.search(r"\b(num[A-Z]|count\b)", names):
        return None
    if parameter.pointee.name == "char":
        return Text()
    return arguments.BY_TYPE.get(parameter.pointee.name, Array())
