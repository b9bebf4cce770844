"""A server's URL, and the socket that listens on it."""

from __future__ import annotations

import errno
import ipaddress
import os
import re
import socket
import stat
from dataclasses import dataclass

from cupatch.errors import ServerError, os_cause

_BACKLOG = 512
_MAX_SOCKET_PATH_BYTES = 107
_NETWORK_URL = re.compile(r"(tcp|tls)://(?:\[([^\]]+)\]|([^:/\[\]@\s]+)):(\d{1,5})", re.ASCII)


@dataclass(frozen=True)
class Address:
    scheme: str
    path: str = ""
    host: str = ""
    port: int = 0

    def __str__(self) -> str:
        if self.scheme == "unix":
            return f"unix:{self.path}"
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}"


def _default_socket_path() -> str:
    """remote/connect.c has the same default."""
    if folder := os.environ.get("XDG_RUNTIME_DIR"):
        return f"{folder}/cupatch.sock"
    return f"/tmp/cupatch-{os.geteuid()}.sock"


def parse_url(url: str) -> Address:
    if url.startswith("unix:"):
        path = os.path.abspath(url.removeprefix("unix:") or _default_socket_path())
        if len(os.fsencode(path)) > _MAX_SOCKET_PATH_BYTES:
            cause = f"a socket's path may have {_MAX_SOCKET_PATH_BYTES} bytes at most"
            raise ServerError(url, cause, "Use a shorter one.")
        return Address("unix", path=path)
    found = _NETWORK_URL.fullmatch(url)
    if not found or int(found[4]) > 65535:
        forms = "Use unix:, unix:PATH, tcp://HOST:PORT or tls://HOST:PORT."
        raise ServerError(url, "it is not a server's URL", forms)
    return Address(found[1], host=found[2] or found[3], port=int(found[4]))


def listen(address: Address, *, insecure: bool) -> socket.socket:
    try:
        if address.scheme == "unix":
            return _listen_on_path(address.path)
        family, *_, place = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)[
            0
        ]
        if (
            address.scheme == "tcp"
            and not insecure
            and not ipaddress.ip_address(place[0]).is_loopback
        ):
            raise ServerError(
                address,
                "off loopback, tcp:// would take the token and all data in the clear",
                "Use tls://, or add --insecure on a network that you trust.",
            )
        return socket.create_server(place, family=family, backlog=_BACKLOG)
    except (OSError, UnicodeError) as error:
        reason = (
            os_cause(error).partition(" (while")[0] if isinstance(error, OSError) else "bad name"
        )
        next_step = "Stop what listens there, or choose another address with --listen."
        raise ServerError(address, f"cannot listen there: {reason}", next_step) from None


def _listen_on_path(path: str) -> socket.socket:
    _remove_if_abandoned(path)
    listener = socket.socket(socket.AF_UNIX)
    mask = os.umask(0o177)
    try:
        listener.bind(path)
    finally:
        os.umask(mask)
    listener.listen(_BACKLOG)
    return listener


def _remove_if_abandoned(path: str) -> None:
    """A server that was killed leaves its socket behind. Any other file stays."""
    if os.path.lexists(path) and stat.S_ISSOCK(os.lstat(path).st_mode):
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            if probe.connect_ex(path) == errno.ECONNREFUSED:
                os.unlink(path)
