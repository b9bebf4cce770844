"""Loads a file that CUPATCH_HOOK names. The client calls this."""

from __future__ import annotations

import atexit
import os
import sys
import traceback
import types
from contextlib import suppress

from cupatch.errors import CupatchError, HookError, os_cause
from cupatch.forwarder.hooks import dispatch, hook

_WRAPPERS_OWN_FAILURE = 125


def load(path: str) -> None:
    """If it cannot be loaded, the program ends."""
    try:
        for defined in _run(path):
            dispatch.install(defined)
    except CupatchError as error:
        print(f"cupatch: {error}", file=sys.stderr)
        _flush()
        os._exit(_WRAPPERS_OWN_FAILURE)


def _run(path: str) -> list[hook.Hook]:
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        raise HookError(path, os_cause(error), "Check the hook's name.") from None
    module = types.ModuleType(f"cupatch_hook_{len(sys.modules)}")
    module.__file__ = path
    sys.modules[module.__name__] = module
    hook.defined.append([])
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except CupatchError:
        raise
    except (Exception, SystemExit):
        traceback.print_exc()
        raise HookError(path, "the hook cannot be loaded", "Mend the error above.") from None
    if not (hooks := hook.defined.pop()):
        raise HookError(path, "it has no hooks", "Decorate a function with @cupatch.hook.")
    return hooks


def finish() -> None:
    """In a Python that the client has started, and does not shut down."""
    atexit._run_exitfuncs()
    _flush()


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()
