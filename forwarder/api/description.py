"""Joins the headers and the overlay into the list of functions that the generators work from."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from cupatch.forwarder.api.categories import Category, category_of
from cupatch.forwarder.api.header import Header, Prototype

_HEADER_WHEEL = "nvidia-cuda-runtime"
# The internal switch declares every version of each function under the name that is exported.
_SOURCE = "#define __CUDA_API_VERSION_INTERNAL\n#include <cudaTypedefs.h>"
_SUFFIXES = re.compile(r"(_v\d+)?(_pt[sd][sz])?$")


class DescriptionError(Exception):
    """The overlay does not cover the headers."""


@dataclass(frozen=True)
class Function:
    prototype: Prototype
    category: Category

    @property
    def name(self) -> str:
        return self.prototype.name


def base_name(name: str) -> str:
    """The name that `cuGetProcAddress` takes: no version, and no per-thread-stream suffix."""
    return _SUFFIXES.sub("", name, count=1)


def cuda_include_folder() -> Path:
    """Where the pinned wheel keeps NVIDIA's headers."""
    header = next(file for file in metadata.files(_HEADER_WHEEL) or () if file.name == "cuda.h")
    return Path(header.locate()).parent


def describe(compiler: Sequence[str]) -> list[Function]:
    """Every function of the driver API, by name. `compiler` runs the C preprocessor."""
    functions = []
    for name, prototype in sorted(
        Header(_SOURCE, compiler, [cuda_include_folder()]).prototypes().items()
    ):
        category = category_of(base_name(name))
        if category is None:
            raise DescriptionError(f"{name} has no class: add it to forwarder/api/categories.py")
        functions.append(Function(prototype, category))
    return functions
