"""Loads the package's own C libraries. Apart from installed.py, since ctypes is slow to import."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

from cupatch.installed import installed_file


def load_library(name: str, prefix: str, prototypes: Mapping[str, Sequence[Any]]) -> ctypes.CDLL:
    """A prototype is the result's type and then the parameters', by the name after the prefix."""
    loaded = ctypes.CDLL(installed_file(name))
    for suffix, (result, *parameters) in prototypes.items():
        function = getattr(loaded, prefix + suffix)
        function.restype, function.argtypes = result, parameters
    return loaded
