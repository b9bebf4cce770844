"""Which line of the user's program a stack stands for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from cupatch.forwarder.trace.symbols import Frame

# Packages, the standard library, and code that Python or PyTorch generates.
_INSTALLED_PYTHON = re.compile(
    r"/(site|dist)-packages/|/lib(64)?/python3\.\d+/|/torchinductor_[^/]*/"
    r"|/[a-z2-7]{2}/c[a-z2-7]{51}\.py$|^<(?!string>|stdin>|ipython-input|python-input)"
)
_INSTALLED_LIBRARY = re.compile(r"^(/usr)?/lib(64)?/|^/usr/local/cuda|/(site|dist)-packages/")
# Their inline functions are compiled into the user's own program.
_INSTALLED_HEADER = re.compile(
    r"^/usr/(local/)?(include|lib)/|/cuda[^/]*/(bin|include|targets)/|/(site|dist)-packages/"
    r"|/include/c\+\+/|(^|/)tmpxft_"
)


class Line(NamedTuple):
    """Both are None for work that has no frame of the user's."""

    file: str | None
    line: int | None


NO_LINE = Line(None, None)


def _is_launch_stub(stack: Sequence[Frame], depth: int) -> bool:
    """A compiler makes host functions that launch a kernel, and gives them the line of its
    definition. nvcc's outermost one has the kernel's own name, which its callee's name holds."""
    function = stack[depth].function or ""
    callee = (stack[depth + 1].function or "") if depth + 1 < len(stack) else ""
    if "__device_stub_" in function:
        return True
    if "__device_stub_" not in callee:
        return False
    name = match[1] if (match := re.search(r"(\w+)(?:[<(]|$)", function)) else ""
    inner_stub = rf"__device_stub__Z.*{len(name)}{name}|__wrapper__device_stub_{name}\b"
    return bool(name and re.search(inner_stub, callee))


def is_users(stack: Sequence[Frame], depth: int) -> bool:
    frame = stack[depth]
    # Code that is made with `exec`, as Triton's launchers are, is its caller's.
    while frame.file == "<string>" and depth > 0:
        depth -= 1
        frame = stack[depth]
    if not frame.file or not frame.line:
        return False
    if frame.library is None:
        return not _INSTALLED_PYTHON.search(frame.file)
    is_installed = _INSTALLED_LIBRARY.search(frame.library) or _INSTALLED_HEADER.search(frame.file)
    return not is_installed and not _is_launch_stub(stack, depth)


def split_at_users_line(stack: Sequence[Frame]) -> tuple[Line, tuple[Frame, ...]]:
    """The innermost line that is the user's own, and the frames from there inwards."""
    for depth in reversed(range(len(stack))):
        if is_users(stack, depth):
            return Line(stack[depth].file, stack[depth].line), tuple(stack[depth:])
    return NO_LINE, tuple(stack)
