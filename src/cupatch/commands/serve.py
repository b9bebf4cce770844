"""cupatch serve"""

from __future__ import annotations

import argparse
import os
import shlex
import socket
import sys
from dataclasses import replace

from cupatch.analysis.driver import check_driver
from cupatch.analysis.locate import find_driver
from cupatch.errors import ServerError, os_cause, printable
from cupatch.forwarder.server.address import Address, listen, parse_url
from cupatch.forwarder.server.credentials import Certificate, Token, load_certificate, load_token
from cupatch.forwarder.server.gpus import Gpu, list_gpus
from cupatch.installed import SERVER, installed_file

_EVERY_INTERFACE = ("0.0.0.0", "::")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "A client can run any code as this account. CUDA_VISIBLE_DEVICES chooses the GPUs."
    )
    parser.add_argument(
        "--listen",
        metavar="URL",
        default="unix:",
        help="unix:PATH, tcp://HOST:PORT or tls://HOST:PORT (default: unix:, a socket of your own)",
    )
    parser.add_argument(
        "--driver", metavar="LIB", help="default: the one that the loader would pick"
    )
    parser.add_argument(
        "--certificate", metavar="PEM", help="for tls:// (default: a self-signed one)"
    )
    parser.add_argument("--key", metavar="PEM", help="its key, if that is in a file of its own")
    parser.add_argument("--insecure", action="store_true", help="allow tcp:// off loopback")


def run(arguments: argparse.Namespace) -> None:
    address = parse_url(arguments.listen)
    if arguments.key and not arguments.certificate:
        arguments.parser.error("--key needs --certificate")
    if arguments.certificate and address.scheme != "tls":
        arguments.parser.error("--certificate needs --listen tls://HOST:PORT")
    driver = os.path.abspath(arguments.driver or find_driver())
    check_driver(driver)
    server = installed_file(SERVER)
    # With it, a worker under the auditor would forward its calls in turn.
    os.environ.pop("CUPATCH_REMOTE", None)
    token = None if address.scheme == "unix" else load_token()
    certificate = None
    if address.scheme == "tls":
        certificate = load_certificate(arguments.certificate, arguments.key)
    gpus = list_gpus(driver)

    listener = listen(address, insecure=arguments.insecure)
    listener.set_inheritable(True)
    if address.scheme != "unix":
        address = replace(address, port=listener.getsockname()[1])
    lines = [
        *_offer(address, gpus),
        *_instructions(address, token, certificate, arguments.insecure),
    ]
    print(*map(printable, lines), sep="\n", flush=True)

    if token:
        os.environ["CUPATCH_TOKEN"] = token.text
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        offered = [] if isinstance(gpus, str) else gpus
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.uuid for gpu in offered)
    files = [str(certificate.file), str(certificate.key_file)] if certificate else ["", ""]
    try:
        os.execv(server, [server, str(listener.fileno()), driver, address.path, *files])
    except OSError as error:
        raise ServerError(server, os_cause(error), "Install cupatch again.") from None


def _offer(address: Address, gpus: list[Gpu] | str) -> list[str]:
    if isinstance(gpus, str):
        return [
            f"Listening on {address}",
            f"  No GPU ({gpus}): clients get the driver's own errors.",
        ]
    return [f"Listening on {address}", *(f"  GPU {i}: {gpu.name}" for i, gpu in enumerate(gpus))]


def _instructions(
    address: Address, token: Token | None, certificate: Certificate | None, insecure: bool
) -> list[str]:
    lines = ["On the client:"]
    if token and sys.stdout.isatty():
        lines.append(f"  export CUPATCH_TOKEN={shlex.quote(token.text)}")
    elif token:
        source = f"in {token.file}" if token.file else "this server's CUPATCH_TOKEN"
        lines.append(f"  export CUPATCH_TOKEN=...    # {source}; shown on a terminal only")
    if certificate:
        lines.append(f"  export CUPATCH_FINGERPRINT={certificate.fingerprint}")
    if address.host in _EVERY_INTERFACE:
        address = replace(address, host=socket.gethostname())
    flag = " --insecure" if insecure and address.scheme == "tcp" else ""
    return [*lines, f"  cupatch run --remote {shlex.quote(str(address))}{flag} -- python train.py"]
