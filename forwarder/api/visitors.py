"""Names for the hand-written visitors in codec/, for arguments that are more than an array."""

from __future__ import annotations

from cupatch.forwarder.api.passing import Custom, Traced

_ONE_VALUE = "codec_array(c, &$$, 1, sizeof(*$$), CODEC_IN_OUT)"


def _structure(visitor: str) -> Custom:
    """One structure for the driver to read, which holds pointers."""
    return Custom(f"{visitor}(c, &$$)", traced=Traced.INPUT)


def _output_then(reply: str) -> Custom:
    """One output, of which the reply has more to say."""
    return Custom(_ONE_VALUE, reply, Traced.OUTPUT)


def _input_as_output(request: str) -> Custom:
    """The driver only reads it, but released traces have it among the outputs."""
    return Custom(request, traced=Traced.OUTPUT)


RETURNED_TEXT = Custom(_ONE_VALUE, "codec_returned_text(c, $$)", Traced.RETURNED_TEXT)
INPUT_FILE = Custom("codec_input_file(c, &$$)", traced=Traced.TEXT)


def output_file(failure: str) -> Custom:
    """`failure` is the driver's result for a file that cannot be written."""
    reply = f"codec_output_file_reply(c, $$, {failure})"
    return Custom("codec_output_file(c, &$$)", reply, Traced.TEXT)


CONTEXT_PARAMETERS = _input_as_output("codec_context_parameters(c, &$$)")
NVML_STRUCTURE = Custom("codec_nvml_structure(c, &$$, sizeof(*$$))")
"""Its first member is a version, which gives its size."""

# Modules
IMAGE = Custom("codec_image(c, &$$)")
LASTING_IMAGE = Custom("codec_lasting_image(c, &$$)")
IMAGE_WITH_OPTIONS = Custom("codec_note_jit_target(c, $numOptions, $options), codec_image(c, &$$)")
_LIBRARY_TARGET = "codec_note_jit_target(c, $numJitOptions, $jitOptions)"
LIBRARY_IMAGE = Custom(f"{_LIBRARY_TARGET}, codec_image(c, &$$)")
LIBRARY_FILE = Custom(f"{_LIBRARY_TARGET}, codec_input_file(c, &$$)", traced=Traced.TEXT)
JIT_OPTIONS = Custom("codec_jit_options(c, $numOptions, &$options, &$optionValues)")
LIBRARY_JIT_OPTIONS = Custom(
    "codec_jit_options(c, $numJitOptions, &$jitOptions, &$jitOptionsValues)"
)
_LIBRARY_OPTIONS = "codec_library_options(c, &$numLibraryOptions, &$$, &$libraryOptionValues"
LIBRARY_OPTIONS = Custom(f"{_LIBRARY_OPTIONS}, true)")
LIBRARY_FILE_OPTIONS = Custom(f"{_LIBRARY_OPTIONS}, false)")
NEW_LINKER = _output_then("codec_link_create_reply(c, $$)")
LINKER = Custom("codec_link_logs(c, $$)")
ENDED_LINKER = Custom(reply="codec_link_destroy_reply(c, $$)")
LINKER_INPUT = Custom("codec_link_input(c, &$$, $size)")
LINKER_OUTPUT = _output_then("codec_link_complete_reply(c, $state, $$, $sizeOut)")
KERNEL_LAYOUT = _output_then("codec_layout_reply(c, $count, $$)")

# Memory
SHAREABLE_HANDLE = Custom("codec_shareable_handle(c, &$$)")
"""The client's wrappers put a buffer of a fixed size in the place of the program's argument."""
RANGE_ATTRIBUTES = Custom("codec_range_attributes(c, &$$, $dataSizes, $numAttributes)")
POINTER_ATTRIBUTES = Custom("codec_pointer_attributes(c, &$$, $attributes, $numAttributes)")

# Copies
DEVICE_SOURCE = Custom("codec_device_operand(c, $$, CODEC_IN)")
DEVICE_DESTINATION = Custom("codec_device_operand(c, $$, CODEC_OUT)")
COPY_2D = _structure("codec_copy_2d")
COPY_3D = _structure("codec_copy_3d")
COPY_3D_PEER = _structure("codec_copy_3d_peer")
COPY_ATTRIBUTES = _input_as_output(f"{_ONE_VALUE}; codec_begin_batched_copy(c, $$, $dst)")
COPY_BATCH = Custom(
    "codec_copy_batch(c, &$$, &$dsts, $sizes, $count, "
    "(struct batch_attributes){$attrs, $attrsIdxs, $numAttrs})"
)
COPY_3D_BATCH = Custom("codec_copy_3d_batch(c, &$$, $numOps)")
COPY_3D_OPERATION = _input_as_output("codec_copy_3d_batch(c, &$$, 1)")

# Launches
LAUNCH_CONFIG = _structure("codec_launch_config")
LAUNCH_LIST = Custom("codec_launch_list(c, &$$, $numDevices)")
KERNEL_ARGUMENTS = Custom("codec_kernel_arguments(c, $f, &$kernelParams, NULL)")
KERNEL_ARGUMENTS_OR_EXTRA = Custom("codec_kernel_arguments(c, $f, &$kernelParams, &$extra)")

# Graphs
ALLOC_NODE = _structure("codec_alloc_node")
ANY_NODE = _input_as_output("codec_any_node(c, &$$)")
BATCH_NODE = _structure("codec_batch_node")
COPY_NODE = _structure("codec_copy_node")
HOST_NODE = _structure("codec_host_node")
KERNEL_NODE = _structure("codec_kernel_node")
KERNEL_NODE_V1 = _structure("codec_kernel_node_v1")
ADDED_NODE = Custom("codec_any_node(c, &$$)", "codec_added_node_reply(c, $$)", Traced.INPUT)
NODE_ATTRIBUTE = Custom("codec_node_attribute(c, &$$, $attr)")
ALLOC_NODE_OUT = _output_then("codec_alloc_node_reply(c, $$)")
ANY_NODE_OUT = _output_then("codec_any_node_reply(c, $$)")
BATCH_NODE_OUT = _output_then("codec_batch_node_reply(c, $$)")
HOST_NODE_OUT = _output_then("codec_host_node_reply(c, $$)")
KERNEL_NODE_OUT = _output_then("codec_kernel_node_reply(c, $$)")
KERNEL_NODE_V1_OUT = _output_then("codec_kernel_node_v1_reply(c, $$)")


def returned_dependencies(edges: str) -> Custom:
    """A pointer to the driver's own list. `edges` is the argument for the edges' data, or NULL."""
    return Custom(
        f"{_ONE_VALUE}; codec_dependency_count(c, &$numDependencies_out, $$ != NULL)",
        f"codec_dependencies_reply(c, $captureStatus_out, $$, {edges}, $numDependencies_out)",
        Traced.OUTPUT,
    )
