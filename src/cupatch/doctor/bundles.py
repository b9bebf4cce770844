"""Checks that a bundle is used, and still suits this machine."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import cupatch
from cupatch.analysis.driver import analyze
from cupatch.doctor.findings import Finding, error, ok, warning
from cupatch.doctor.loader import Choice, choose_without, is_compat, library_folders
from cupatch.doctor.versions import is_older, version_in
from cupatch.errors import DriverError
from cupatch.patcher.bundle import read_manifest


@dataclass(frozen=True)
class Bundle:
    folder: str
    release: object
    version: str | None
    sha256: object

    @property
    def remedy(self) -> str:
        """In a container, only the host knows where the bundle is."""
        own_command = f"cupatch patch -o {shlex.quote(self.folder)}"
        return f"Rebuild it with: {os.environ.get('CUPATCH_REBUILD') or own_command}"


def bundle_around(file: str) -> Bundle | None:
    folder = os.path.dirname(os.path.realpath(file))
    manifest = read_manifest(folder)
    if manifest is None or not isinstance(driver := manifest.get("driver"), dict):
        return None
    version = version_in(driver.get("version"))
    return Bundle(folder, manifest.get("cupatch"), version, driver.get("sha256"))


def examine_bundle(bundle: Bundle, path: str, module: str | None) -> Iterator[Finding]:
    system = None
    with suppress(DriverError):
        if behind := choose_without(path, os.environ):
            system = analyze(behind)
    is_copy_of_system = system is not None and system.sha256 == bundle.sha256
    holds = f"it holds driver {bundle.version or 'of unknown version'}"
    # A compat library is newer than the module by design.
    if (
        module
        and bundle.version not in (None, module)
        and not (is_copy_of_system and is_older(module, bundle.version or ""))
    ):
        message = f"{holds}, and the kernel module is {module}"
        yield error("stale-bundle", bundle.folder, message, bundle.remedy)
    elif system and not is_copy_of_system and not is_compat(system.path):
        message = f"{holds}, and {system.path} is another ({system.version or 'unknown version'})"
        yield warning("stale-bundle", bundle.folder, message, bundle.remedy)
    elif bundle.release != cupatch.__version__:
        message = f"cupatch {bundle.release} wrote it, so it may ignore this release's options"
        yield warning("stale-bundle", bundle.folder, message, bundle.remedy)
    else:
        yield ok("bundle", bundle.folder, holds, version=bundle.version)


def examine_unused_bundles(choice: Choice, module: str | None) -> Iterator[Finding]:
    # A bundle's auditor gives way to a newer driver, which may be the host's after an upgrade.
    for auditor in os.environ.get("LD_AUDIT", "").split(":"):
        if "/" in auditor and (bundle := bundle_around(auditor)):
            yield from examine_bundle(bundle, auditor, module)
    for folder in library_folders(os.environ):
        if read_manifest(folder) is not None:
            yield error(
                "bypassed-bundle",
                folder,
                f"it is in LD_LIBRARY_PATH, but {choice.reason} leads to {choice.path} first",
                "Put it first in LD_LIBRARY_PATH, or use `cupatch run`, which sees any driver.",
            )
