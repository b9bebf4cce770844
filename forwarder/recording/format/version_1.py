"""Reads the calls of a version 1 recording, and gives them the images that later versions store.

Version 1 stored each request as that release sent it to a server, and did not describe it. This is
that encoding, frozen: it uses only the file's own table of types, and must never follow the codec
or the rows. Every item is padded to 8 bytes. First come the arguments that go by value, then the
pointers that have no rule here, and then the others, in their rules' order.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable
from fnmatch import fnmatchcase

from cupatch.forwarder.recording.format.image import WORD, Image, Leads, Pointers
from cupatch.forwarder.recording.format.version_1_request import Request, Value
from cupatch.forwarder.trace.schema import FunctionInfo, Schema

# A call's frame has the thread, whether the call is replayed, and the sizes of the four parts that
# follow: its record as in a trace, its request without the data, its outputs, and a list that the
# request makes needless.
CALL = struct.Struct("<6I")

_HOST, _UNIFIED = 1, 4
_KERNEL_NODE, _COPY_NODE, _HOST_NODE, _ALLOCATION_NODE, _BATCH_NODE = 0, 1, 3, 10, 12
_DEVICE_NODE_ATTRIBUTE = 13
_POINTER_OPERAND = 1
_BINARY_IS_PRESERVED = 1
_WIDE_POINTER_ATTRIBUTES = {1, 3, 4, 7, 11, 12, 14, 17, 18, 19, 20}
_TOKENS_ATTRIBUTE = 5
_WIDE_POOL_ATTRIBUTES = {4, 5, 6, 7, 8, 13}
# Compiler options that point at something, and the option that counts it.
_LOG_OPTIONS = {3: 4, 5: 6}
_NAME_OPTIONS = {17: 19, 25: 26, 27: 28}
_ADDRESSES_OPTION, _SYMBOL_COUNT_OPTION = 18, 19
_OUTPUT_OPTIONS = {1, 2, 4, 6}


# It takes the argument, and all the arguments.
_Rule = Callable[[Value, Value], object]


def _by_value(value: Value, _: Value) -> None:
    value.take_value()


def _late_value(value: Value, _: Value) -> None:
    """As `_by_value`, but in its rule's place in the request."""
    value.take_value()


def _nothing(*_: Value) -> None:
    """Another argument's rule takes care of it."""


def _array(count: int | str | Callable[[Value], int] = 1, is_output: bool = False) -> _Rule:
    """A name stands for that argument, and after a star for what it points at."""

    def length(arguments: Value) -> int:
        if isinstance(count, int):
            return count
        if not isinstance(count, str):
            return count(arguments)
        if count.startswith("*"):
            return sum(each.number for each in arguments[count[1:]].elements)
        return arguments[count].number

    return lambda value, arguments: value.take_bytes(length(arguments), is_output)


def _output(count: int | str | Callable[[Value], int] = 1) -> _Rule:
    return _array(count, is_output=True)


def _text(value: Value, _: Value) -> None:
    value.request.text(value.offset)


def _callback(value: Value, *_: Value) -> None:
    if value.request.number():
        value.request.point(value.offset, Leads.CALLBACK)


def _host_memory(value: Value, size: int, is_source: bool) -> None:
    if not value.request.carried(value.offset, size, is_source):
        value.take_value()


def _source(size: str) -> _Rule:
    return lambda value, arguments: _host_memory(value, arguments[size].number, True)


def _destination(size: str) -> _Rule:
    return lambda value, arguments: _host_memory(value, arguments[size].number, False)


def _wrapper(request: Request, slot: int) -> None:
    """What nvcc puts round a fatbin: a magic number, a version, the fatbin and a list of more."""
    if (start := request.block(slot, 3 * WORD.size)) is None:
        return
    version, _, has_list = struct.unpack_from("<4xIQQ", request.memory, start)
    request.sized_data(start + WORD.size)
    count = request.number()
    WORD.pack_into(request.memory, start + 2 * WORD.size, 0)
    if version == 2 and has_list:
        for each in request.add_list(start + 2 * WORD.size, count + 1)[:-1]:
            request.sized_data(each)


def _image(value: Value, _: Value) -> None:
    request = value.request
    (_wrapper if request.number() else Request.sized_data)(request, value.offset)


def _link_input(value: Value, arguments: Value) -> None:
    request = value.request
    if request.number():
        _wrapper(request, value.offset)
        return
    if request.is_present(value.offset):
        request.data(value.offset, arguments["size"].number)
    request.number()


def _input_file(value: Value, _: Value) -> None:
    if value.request.is_present(value.offset):
        value.request.sized_data(value.offset, Leads.FILE)


def _output_file(value: Value, _: Value) -> None:
    if value.request.is_present(value.offset):
        value.request.point(value.offset, Leads.FILE)


def _jit(count: str, options: str, values: str) -> dict[str, _Rule]:
    def take(value: Value, arguments: Value) -> None:
        request, length = value.request, arguments[count].number
        names = [name.number for name in value.take_array(length)]
        pairs = list(zip(names, arguments[values].take_array(length), strict=False))
        numbers = {name: each.number & 0xFFFFFFFF for name, each in pairs}
        for name, each in pairs:
            if name in _LOG_OPTIONS:
                request.block(each.offset, numbers.get(_LOG_OPTIONS[name], 0), is_output=True)
            elif name in _OUTPUT_OPTIONS:
                each.mark_output()
            elif name == _ADDRESSES_OPTION:
                request.block(each.offset, numbers.get(_SYMBOL_COUNT_OPTION, 0) * WORD.size)
            elif name in _NAME_OPTIONS:
                size = numbers.get(_NAME_OPTIONS[name], 0) * WORD.size
                if (start := request.block(each.offset, size)) is not None:
                    for slot in range(start, start + size, WORD.size):
                        request.text(slot)

    return {options: take, values: _nothing}


def _library_options(value: Value, arguments: Value) -> None:
    """A replay does not preserve the image, so that option is dropped."""
    count = arguments["numLibraryOptions"]
    names, values = (a.take_array(count.number) for a in (value, arguments["libraryOptionValues"]))
    pairs = [(name.number, each.number) for name, each in zip(names, values, strict=False)]
    kept = [pair for pair in pairs if pair[0] != _BINARY_IS_PRESERVED]
    for index, (name, each) in enumerate(kept):
        names[index].set(name)
        values[index].set(each)
    if pairs:
        count.set(len(kept))


def _pointer_attribute_size(attribute: int) -> int:
    wide = attribute in _WIDE_POINTER_ATTRIBUTES
    return 16 if attribute == _TOKENS_ATTRIBUTE else 8 if wide else 4


def _size_of_pointer_attribute(arguments: Value) -> int:
    return _pointer_attribute_size(arguments["attribute"].number)


def _size_of_pool_attribute(arguments: Value) -> int:
    return 8 if arguments["attr"].number in _WIDE_POOL_ATTRIBUTES else 4


def _attribute_values(listed: str, size_of: Callable[[int], int]) -> _Rule:
    def take(value: Value, arguments: Value) -> None:
        sizes = [size_of(each.number) for each in arguments[listed].elements]
        for index, each in enumerate(value.take_array(arguments["numAttributes"].number)):
            each.take_bytes(sizes[index] if sizes else 0, is_output=True)

    return take


def _kernel_arguments(holder: Value) -> None:
    request, listed = holder.request, holder["kernelParams"].offset
    for slot in request.add_list(listed, request.number()) if request.is_present(listed) else ():
        request.block(slot, request.number(), leads=Leads.KERNEL_ARGUMENT)
    if (extra := holder.get("extra")) and request.is_present(extra.offset):
        size = request.number()
        # The buffer's tag and pointer, the size's tag and pointer, the end, and the size.
        start = request.add_block(extra.offset, struct.pack("<6Q", 1, 0, 2, 0, 0, size))
        request.block(start + WORD.size, size, leads=Leads.KERNEL_ARGUMENT)
        request.point(start + 3 * WORD.size, Leads.PLAIN, start + 5 * WORD.size, WORD.size)


def _copy(copy: Value) -> None:
    """Pageable memory is kept packed, so the copy's offsets and pitches change."""
    width, height = copy["WidthInBytes"].number, copy["Height"].number
    depth = copy.get("Depth")
    for end in ("src", "dst"):
        member = {_HOST: "Host", _UNIFIED: "Device"}.get(copy[f"{end}MemoryType"].number)
        size = width * height * (depth.number if depth else 1)
        if member and copy.request.carried(copy[end + member].offset, size, end == "src"):
            packed = {"XInBytes": 0, "Y": 0, "Pitch": width}
            for name, number in (packed | ({"Z": 0, "Height": height} if depth else {})).items():
                copy[end + name].set(number)


def _batch(value: Value, arguments: Value) -> None:
    count = arguments["count"].number
    columns = (
        arguments["sizes"].elements,
        *(a.take_array(count) for a in (value, arguments["dsts"])),
    )
    for size, source, destination in zip(*columns, strict=False):
        _host_memory(source, size.number, True)
        _host_memory(destination, size.number, False)


def _batch_operand(copy: Value, end: str, element_bytes: int) -> None:
    width, height, depth = (copy["extent"][name].number for name in ("width", "height", "depth"))
    operand, size = copy[end]["op"]["ptr"], width * element_bytes * height * depth
    if copy.request.carried(operand["ptr"].offset, size, end == "src"):
        operand["rowLength"].set(width)
        operand["layerHeight"].set(height)


def _batch_3d(value: Value, arguments: Value) -> None:
    """Copies between an array and pageable memory end the request, each after its index."""
    request, count = value.request, arguments.get("numOps")
    copies = value.take_array(count.number if count else 1)

    def pointer_ends(copy: Value) -> list[str]:
        return [end for end in ("src", "dst") if copy[end]["type"].number == _POINTER_OPERAND]

    for copy in copies:
        for end in ends if len(ends := pointer_ends(copy)) == 2 else ():
            _batch_operand(copy, end, 1)
    while copies and request.position < len(request.content):
        copy, element_bytes = copies[request.number()], request.number()
        _batch_operand(copy, pointer_ends(copy)[0], element_bytes)


def _launch_config(config: Value) -> None:
    for attribute in config["attrs"].take_array(config["numAttrs"].number):
        _device_node(attribute["value"], attribute["id"])


def _device_node(value: Value, attribute: Value) -> None:
    if attribute.number == _DEVICE_NODE_ATTRIBUTE:
        value["deviceUpdatableKernelNode"]["devNode"].mark_output()


def _node_attribute(value: Value, arguments: Value) -> None:
    for each in value.take_array():
        _device_node(each, arguments["attr"])


def _launch_list(value: Value, arguments: Value) -> None:
    for launch in value.take_array(arguments["numDevices"].number):
        _kernel_arguments(launch)


def _context_parameters(parameters: Value) -> None:
    parameters["execAffinityParams"].take_bytes(parameters["numExecAffinityParams"].number)


def _host_node(node: Value) -> None:
    node["fn"].set(0)
    _callback(node["fn"])


def _batch_node(node: Value) -> None:
    node["paramArray"].take_bytes(node["count"].number)


def _allocation_node(node: Value) -> None:
    node["accessDescs"].take_bytes(node["accessDescCount"].number)
    node["dptr"].mark_output()


def _any_node(node: Value) -> None:
    kind = node["type"].number
    if kind == _KERNEL_NODE:
        _kernel_arguments(node["kernel"])
    elif kind == _COPY_NODE:
        _copy(node["memcpy"]["copyParams"])
    elif kind == _HOST_NODE:
        _host_node(node["host"])
    elif kind == _BATCH_NODE:
        _batch_node(node["memOp"])
    elif kind == _ALLOCATION_NODE:
        _allocation_node(node["alloc"])


def _structure(take_members: Callable[[Value], None]) -> _Rule:
    def take(value: Value, _: Value) -> None:
        for each in value.take_array():
            take_members(each)

    return take


def _dependencies(value: Value, arguments: Value) -> None:
    """The driver gives no list without its length."""
    value.take_bytes(is_output=True)
    if value.is_set and not (count := arguments["numDependencies_out"]).is_set:
        value.request.add_block(count.offset, bytes(WORD.size))


def _each(names: str, rule: _Rule) -> dict[str, _Rule]:
    return dict.fromkeys(names.split(), rule)


def _rank(less: int) -> _Rule:
    return _array(lambda arguments: max(arguments["tensorRank"].number - less, 0))


_BY_TYPE = {
    "CUctxCreateParams": _structure(_context_parameters),
    "CUlaunchConfig": _structure(_launch_config),
    **_each("CUDA_MEMCPY2D CUDA_MEMCPY3D CUDA_MEMCPY3D_PEER", _structure(_copy)),
    **_each("CUDA_KERNEL_NODE_PARAMS_v1 CUDA_KERNEL_NODE_PARAMS", _structure(_kernel_arguments)),
    "CUDA_HOST_NODE_PARAMS": _structure(_host_node),
    "CUDA_BATCH_MEM_OP_NODE_PARAMS": _structure(_batch_node),
    "CUDA_MEM_ALLOC_NODE_PARAMS": _structure(_allocation_node),
    "CUgraphNodeParams": _structure(_any_node),
}
_LAUNCH: dict[str, _Rule] = {"kernelParams": lambda _, arguments: _kernel_arguments(arguments)}
_CALLBACK: dict[str, _Rule] = {"callback": _callback, "userData": _by_value}
# Patterns over names without the per-thread suffix. Each that matches applies.
_BY_FUNCTION: tuple[tuple[str, dict[str, _Rule]], ...] = (
    ("cuDeviceGetName", {"name": _output("len")}),
    ("cuDeviceGetPCIBusId", {"pciBusId": _output("len")}),
    ("cuDeviceGetLuid", {"luid": _output(8)}),
    (
        "cuDeviceGet*AtomicCapabilities",
        {"capabilities": _output("count"), "operations": _array("count")},
    ),
    ("cuCtxCreate_v3", {"paramsArray": _output("numParams")}),
    ("cuDevSmResourceSplitByCount", {"result": _output("*nbGroups")}),
    ("cuDevSmResourceSplit", _each("result groupParams", _output("nbGroups"))),
    ("cuDevResourceGenerateDesc", {"resources": _output("nbResources")}),
    ("cuModuleLoad", {"fname": _input_file}),
    ("cuModuleLoadData cuModuleLoadDataEx", {"image": _image}),
    ("cuModuleLoadFatBinary", {"fatCubin": _image}),
    ("cuModuleLoadDataEx cuLinkCreate* cuLinkAdd*", _jit("numOptions", "options", "optionValues")),
    ("cuModuleEnumerateFunctions", {"functions": _output("numFunctions")}),
    ("cuLibraryLoadData", {"code": _image}),
    ("cuLibraryLoadFromFile", {"fileName": _input_file}),
    ("cuLibraryLoad*", _jit("numJitOptions", "jitOptions", "jitOptionsValues")),
    ("cuLibraryLoadData", {"libraryOptions": _library_options, "libraryOptionValues": _nothing}),
    (
        "cuLibraryLoadFromFile",
        _each("libraryOptions libraryOptionValues", _array("numLibraryOptions")),
    ),
    ("cuLibraryEnumerateKernels", {"kernels": _output("numKernels")}),
    ("cuLibraryGetUnifiedFunction", {"fptr": _output()}),
    ("cuLinkCreate*", {"stateOut": _output()}),
    ("cuLinkAddData*", {"data": _link_input}),
    ("cuLinkAddFile*", {"path": _input_file}),
    ("cuLinkComplete", {"cubinOut": _output()}),
    ("cuParamSetv", {"ptr": _array("numbytes")}),
    ("cuOccupancyMaxPotentialBlockSize*", {"blockSizeToDynamicSMemSize": _callback}),
    ("cuMemFreeHost cuMemHost*egister* cuMemHostGet*", {"p": _by_value}),
    ("cuMemRetainAllocationHandle", {"addr": _by_value}),
    ("cuMemSetAccess", {"desc": _array("count")}),
    ("cuMemPoolSetAccess", {"map": _array("count")}),
    ("cuMemMapArrayAsync", {"mapInfoList": _array("count")}),
    ("cuMemPool?etAttribute", {"value": _output(_size_of_pool_attribute)}),
    ("cuDevice?etGraphMemAttribute", {"value": _output(8)}),
    ("cuMemRangeGetAttribute", {"data": _output("dataSize")}),
    ("cuMemRangeGetAttributes", _each("dataSizes attributes", _array("numAttributes"))),
    ("cuMemRangeGetAttributes", {"data": _attribute_values("dataSizes", int)}),
    ("cuPointerGetAttribute", {"data": _output(_size_of_pointer_attribute)}),
    ("cuPointerSetAttribute", {"value": _array(_size_of_pointer_attribute)}),
    ("cuPointerGetAttributes", {"attributes": _array("numAttributes")}),
    ("cuPointerGetAttributes", {"data": _attribute_values("attributes", _pointer_attribute_size)}),
    ("cuMemPrefetchBatchAsync cuMemDiscard*BatchAsync", _each("dptrs sizes", _array("count"))),
    ("cuMem*PrefetchBatchAsync", _each("prefetchLocs prefetchLocIdxs", _array("numPrefetchLocs"))),
    ("cuMemBatchDecompressAsync", {"paramsArray": _array("count")}),
    ("cuTensorMap*", {"globalAddress": _by_value}),
    ("cuTensorMapEncode*", _each("globalDim elementStrides", _rank(0))),
    ("cuTensorMapEncode*", {"globalStrides": _rank(1)}),
    ("cuTensorMapEncodeTiled", {"boxDim": _rank(0)}),
    ("cuTensorMapEncodeIm2col", _each("pixelBoxLowerCorner pixelBoxUpperCorner", _rank(2))),
    ("cuTexRef?etBorderColor", {"pBorderColor": _output(4)}),
    ("cuMemcpyHto*", {"srcHost": _source("ByteCount")}),
    ("cuMemcpy?toH*", {"dstHost": _destination("ByteCount")}),
    ("cuMemcpy cuMemcpyAsync", {"src": _source("ByteCount"), "dst": _destination("ByteCount")}),
    (
        "cuMemcpyWithAttributesAsync",
        {"attr": _output(), "src": _source("size"), "dst": _destination("size")},
    ),
    ("cuMemcpyBatchAsync*", {"sizes": _array("count")}),
    ("cuMemcpyBatchAsync*", _each("attrs attrsIdxs", _array("numAttrs"))),
    ("cuMemcpyBatchAsync*", {"srcs": _batch, "dsts": _nothing}),
    ("cuMemcpy3DBatchAsync*", {"opList": _batch_3d}),
    ("cuMemcpy3DWithAttributesAsync", {"op": _batch_3d}),
    ("cuLaunchKernel cuLaunchKernelEx", _LAUNCH | {"extra": _nothing}),
    ("cuLaunchKernel", _each("gridDimX gridDimY gridDimZ", _late_value)),
    ("cuLaunchCooperativeKernel", _LAUNCH),
    ("cuLaunchCooperativeKernelMultiDevice", {"launchParamsList": _launch_list}),
    ("cuLaunchHostFunc*", {"fn": _callback, "userData": _by_value}),
    ("cuStreamAddCallback cuCoredumpRegister*", _CALLBACK),
    ("cuStreamBatchMemOp*", {"paramArray": _array("count")}),
    ("cuStreamGetCaptureInfo_v3", {"edgeData_out": _output()}),
    ("cuStreamGetCaptureInfo_v[23]", {"dependencies_out": _dependencies}),
    (
        "cuGraphAdd*Node cuGraphAdd*Node_v2 cuStreamUpdateCaptureDep* cuStreamBeginCaptureToGraph",
        {"dependencies": _array("numDependencies")},
    ),
    (
        "cuGraphAddNode_v2 cuStreamUpdateCaptureDependencies_v2 cuStreamBeginCaptureToGraph",
        {"dependencyData": _array("numDependencies")},
    ),
    ("cuGraphAddDependencies* cuGraphRemoveDep*", _each("from to", _array("numDependencies"))),
    ("cuGraphAddDependencies_v2 cuGraphRemoveDep*_v2", {"edgeData": _array("numDependencies")}),
    ("cuGraphGetNodes", {"nodes": _output("*numNodes")}),
    ("cuGraphGetRootNodes", {"rootNodes": _output("*numRootNodes")}),
    ("cuGraphGetEdges*", _each("from to", _output("*numEdges"))),
    ("cuGraphGetEdges_v2", {"edgeData": _output("*numEdges")}),
    ("cuGraphNodeGetDependencies*", {"dependencies": _output("*numDependencies")}),
    ("cuGraphNodeGetDependencies_v2", {"edgeData": _output("*numDependencies")}),
    ("cuGraphNodeGetDependentNodes*", {"dependentNodes": _output("*numDependentNodes")}),
    ("cuGraphNodeGetDependentNodes_v2", {"edgeData": _output("*numDependentNodes")}),
    ("cuGraphAddMemcpyNode cuGraphExecMemcpyNodeSetParams", {"copyParams": _structure(_copy)}),
    ("cuGraphKernelNodeSetAttribute", {"value": _node_attribute}),
    (
        "cuGraphMemcpyNodeGetParams cuGraphKernelNodeGetParams* cuGraphHostNodeGetParams "
        "cuGraphNodeGetParams",
        {"nodeParams": _output()},
    ),
    ("cuGraphBatchMemOpNodeGetParams", {"nodeParams_out": _output()}),
    ("cuGraphMemAllocNodeGetParams", {"params_out": _output()}),
    ("cuGraphAddNode*", {"nodeParams": _structure(_any_node)}),
    ("cuGraphInstantiate cuGraphInstantiate_v2", {"logBuffer": _output("bufferSize")}),
    ("cuGraphDebugDotPrint", {"path": _output_file}),
    ("cuUserObjectCreate", {"ptr": _by_value, "destroy": _callback}),
    (
        "cuDeviceRegisterAsyncNotification cuLogsRegisterCallback",
        {"callbackFunc": _callback, "userData": _by_value},
    ),
    ("cuLogsDumpToFile", {"pathToFile": _output_file}),
    ("cuLogsDumpToMemory", {"buffer": _output("*size")}),
    ("cuCoredump?etAttribute*", {"value": _output("*size")}),
    ("cuMemAllocHost_v2 cuMemHostAlloc", {"pp": _output()}),
)


@functools.lru_cache(maxsize=4096)
def _rules_of(function: FunctionInfo) -> list[tuple[str, _Rule]]:
    assert function.layout
    ruled: dict[str, _Rule] = {}
    for patterns, rules in _BY_FUNCTION:
        if any(fnmatchcase(function.plain_name, pattern) for pattern in patterns.split()):
            ruled |= rules
    captures = {each["argument"]: each for each in function.captures}
    values, pointers = [], []
    for field in function.layout["fields"]:
        name, type_ = field["name"], field["type"]
        if ruled.get(name) is _by_value or (name not in ruled and isinstance(type_, str)):
            values.append((name, _by_value))
        elif name in ruled:
            continue
        elif isinstance(type_["to"], str) and type_["to"] in _BY_TYPE:
            pointers.append((name, _BY_TYPE[type_["to"]]))
        elif type_["to"] == "char":
            pointers.append((name, _text))
        else:
            pointers.append((name, _array(is_output=captures[name]["output"])))
    return [*values, *pointers, *(each for each in ruled.items() if each[1] is not _by_value)]


def image_of(schema: Schema, function: FunctionInfo, content: bytes, outputs: bytes) -> Image:
    """Raises one of SCHEMA_FAULTS if the request is malformed."""
    if function.layout is None:
        raise ValueError("a function of unknown arguments has no request")
    request = Request(schema, function.layout, content)
    for name, rule in _rules_of(function):
        rule(request.arguments[name], request.arguments)
    if request.position != len(content):
        raise ValueError("the request goes on")
    request.content, request.position = outputs, 0
    places = (each for each in request.outputs if each and each[1])
    written = [(offset, request.take(size)) for offset, size in places]
    image = Image(bytes(request.memory), Pointers(request.pointers), written, b"")
    if request.position == len(outputs):
        return image
    # The driver's list of handles follows, after its address and whether it is there.
    request.memory = image.memory_afterwards()
    if count := request.arguments.get("numDependencies_out"):
        length = count.elements[0].number
    else:
        length = request.arguments["nodeParams"].elements[0]["conditional"]["size"].number
    request.number()
    image.handle_list = request.take(length * WORD.size * request.number())
    return image
