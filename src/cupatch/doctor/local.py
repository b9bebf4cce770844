"""Checks this machine's driver: which file loads, whether it works, and whether calls are seen."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress

from cupatch.analysis.driver import analyze, check_driver
from cupatch.analysis.locate import SONAME
from cupatch.audit.launcher import audit_variables
from cupatch.doctor.bundles import Bundle, bundle_around, examine_bundle, examine_unused_bundles
from cupatch.doctor.findings import Finding, Level, error, ok, warning
from cupatch.doctor.loader import CACHE, LIBRARY_PATH, Choice, choose, choose_without, is_compat
from cupatch.doctor.probe import Report
from cupatch.doctor.probes import examine_interception, run_probe
from cupatch.doctor.versions import is_older, module_version, version_in
from cupatch.errors import DriverError, PatchedDriverError
from cupatch.installed import SHIM_FOLDER, installed_file

_NO_DEVICE = 100
_MISMATCH = 803
_NO_FORWARD_COMPATIBILITY = 804
_GIVE_GPU = "In a container, add `--gpus all` or `--device nvidia.com/gpu=all`."
_MATCH_VERSIONS = "Reboot if the driver was upgraded; else install the module's version of it."
_INIT_REMEDIES = {
    _NO_DEVICE: f"Check CUDA_VISIBLE_DEVICES, and that you may open /dev/nvidia*. {_GIVE_GPU}",
    802: "Start nvidia-fabricmanager, in the driver's version.",
    _MISMATCH: _MATCH_VERSIONS,
    _NO_FORWARD_COMPATIBILITY: "This GPU takes no compat library: use the host's own driver.",
}


def examine_auditors() -> Iterator[Finding]:
    for path in os.environ.get("LD_AUDIT", "").split(":"):
        if "/" in path and not (os.path.isfile(path) and os.access(path, os.R_OK)):
            message = "LD_AUDIT names it, but it cannot be read, so programs run without it"
            yield error("no-auditor", path, message, "Set LD_AUDIT=$(cupatch path audit).")


def examine_machine(program: str | None) -> Iterator[Finding]:
    choice = choose(program, os.environ)
    for path in choice.passed_over:
        message = "the loader passes over it: it is a broken link, or cannot be read"
        if not (os.path.exists(path) and os.access(path, os.R_OK)):
            yield warning("passed-over", path, message, "Mend it, or remove it.")
    if choice.path is None:
        message = f"it is in neither {LIBRARY_PATH} nor the system's library folders"
        remedy = f"Install NVIDIA's driver, or use another machine's with --remote. {_GIVE_GPU}"
        yield error("no-driver", SONAME, message, remedy)
        return
    bundle = bundle_around(choice.path)
    if not bundle:
        yield from examine_unused_bundles(choice, module_version())
    yield from _examine_file(choice, choice.path, bundle)


def _examine_file(choice: Choice, path: str, bundle: Bundle | None) -> Iterator[Finding]:
    chosen = f"the loader picks it, by {choice.reason}"
    if os.path.dirname(os.path.realpath(path)) == os.path.realpath(installed_file(SHIM_FOLDER)):
        message = f"{chosen}, but it is cupatch's shim, and CUPATCH_REMOTE is not set"
        yield error("shim-without-server", path, message, f"Set it. Or else: {_get_past(choice)}")
        return
    version = None
    try:
        if bundle:
            check_driver(path)
        with suppress(PatchedDriverError):
            version = bundle.version if bundle else version_in(analyze(path).version)
    except DriverError as refusal:
        finding = _impostor(choice, refusal, f"{chosen}, but {refusal.cause}", bundle)
        yield finding
        if finding.level is Level.ERROR:
            return
    else:
        message = f"{chosen}; it is driver {version or 'of unknown version'}"
        yield ok("driver", path, message, version=version, reason=choice.reason)
    yield from _examine_driver(choice, path, version, bundle)


def _impostor(choice: Choice, refusal: DriverError, message: str, bundle: Bundle | None) -> Finding:
    if "WSL" in refusal.cause:
        return warning("wsl-loader", refusal.subject, message, refusal.next_step)
    kinds = {"it is empty": "empty-driver", "link stub": "stub-driver"}
    name = next((name for mark, name in kinds.items() if mark in refusal.cause), "not-a-driver")
    return error(name, refusal.subject, message, bundle.remedy if bundle else _get_past(choice))


def _get_past(choice: Choice) -> str:
    assert choice.path
    folder = os.path.dirname(choice.path)
    if choice.reason == LIBRARY_PATH:
        step = f"Take {folder} out of {LIBRARY_PATH}"
    elif choice.reason in ("CUPATCH_DRIVER", "LD_PRELOAD"):
        step = f"Unset {choice.reason}"
    elif choice.reason == CACHE:
        step = f"Remove the file, or take {folder} out of /etc/ld.so.conf.d, and run ldconfig"
    else:
        step = "Remove the file, or use `cupatch run --driver LIB`"
    if other := choose_without(choice.path, os.environ):
        return f"{step}; the next one is {other}."
    return f"{step}, and install NVIDIA's driver. {_GIVE_GPU}"


def _examine_driver(
    choice: Choice, path: str, version: str | None, bundle: Bundle | None
) -> Iterator[Finding]:
    module = module_version()
    if bundle:
        yield from examine_bundle(bundle, path, module)
    outcome = run_probe("initialise", path, {})
    if not outcome.report:
        remedy = bundle.remedy if bundle else "Install the driver again."
        yield error("load-failed", path, f"a program cannot use it: {outcome.complaint}", remedy)
        return
    works = "failed" not in outcome.report
    if not bundle and module != version and is_compat(path):
        yield _examine_compat(choice, path, version, module, works=works)
    elif not bundle and module and version not in (None, module) and not works:
        message = f"it is driver {version}, and the kernel module is {module}"
        yield error("kernel-mismatch", path, message, _MATCH_VERSIONS)
    elif module:
        yield ok("kernel-module", "nvidia", f"the kernel module is {module}", version=module)
    yield _examine_start(path, outcome.report, module)
    if bundle:
        yield examine_interception(path, path, "the bundle", {})
    else:
        tunables = {"GLIBC_TUNABLES": os.environ.get("GLIBC_TUNABLES", "")}
        yield examine_interception(path, path, "the auditor", audit_variables(tunables))


def _examine_compat(
    choice: Choice, path: str, version: str | None, module: str | None, *, works: bool
) -> Finding:
    message = "it is a compat library, which hides the host's driver"
    if works:
        return ok("compat-library", path, f"{message}, and works")
    if not module or not version:
        return warning("compat-library", path, message, _get_past(choice))
    fault = "is older than" if is_older(version, module) else "does not start on"
    message = f"{message}, and {fault} the kernel module, {module}"
    return error("compat-library", path, message, _get_past(choice))


def _examine_start(path: str, report: Report, module: str | None) -> Finding:
    if "failed" not in report:
        return ok("gpus", path, describe_gpus(report), cuda=report["cuda"], gpus=report["gpus"])
    message = f"{report['failed']} gives error {report['result']}"
    # Device files prove nothing: a driver that runs as root makes them, module or no module.
    if report["result"] == _NO_DEVICE and not module and not os.path.exists("/proc/driver/nvidia"):
        remedy = f"Run `modprobe nvidia`, or use another machine's GPU with --remote. {_GIVE_GPU}"
        return error("no-kernel-module", path, f"{message}: no kernel module is loaded", remedy)
    remedy = _INIT_REMEDIES.get(report["result"], "See what `nvidia-smi` and `dmesg` say.")
    return error("init-failed", path, message, remedy)


def describe_gpus(report: Report) -> str:
    return f"CUDA {report['cuda']} starts, with {report['gpus']} GPU{'s' * (report['gpus'] != 1)}"
