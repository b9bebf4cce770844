"""A `cupatch serve` for a test, on a socket of its own or on loopback."""

import os
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from cupatch.installed import SHIM_FOLDER, installed_file
from tests.support import tools

TRANSPORTS = ("unix", "tcp", "tls")


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)


class Server:
    def __init__(
        self, transport, driver, *options, env=None, cupatch=tools.CUPATCH, host="127.0.0.1"
    ):
        self._folder = tempfile.TemporaryDirectory(prefix="cupatch-")
        self.folder = Path(self._folder.name)
        listen = f"unix:{self.folder}/socket" if transport == "unix" else f"{transport}://{host}:0"
        command = [
            *cupatch,
            "serve",
            "--listen",
            listen,
            "--driver",
            driver,
            *options,
        ]
        environment = (
            tools.clean_environment() | {"XDG_CONFIG_HOME": str(self.folder)} | (env or {})
        )
        with (self.folder / "messages").open("w") as messages:
            self.process = subprocess.Popen(
                command, env=environment, stdout=subprocess.PIPE, stderr=messages, text=True
            )
        self.banner = ""
        while "cupatch run" not in self.banner:
            line = self.process.stdout.readline()
            assert line, self.messages()
            self.banner += line
        self.url = re.search(r"--remote (\S+)", self.banner)[1]
        self.port = 0 if transport == "unix" else int(self.url.rpartition(":")[2])
        self.credentials = dict(re.findall(r"export (CUPATCH_FINGERPRINT)=(\w+)", self.banner))
        if (token := self.folder / "cupatch/token").exists():
            self.credentials["CUPATCH_TOKEN"] = token.read_text().strip()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGINT)
        self.process.wait(20)
        self.process.stdout.close()
        self._folder.cleanup()

    def messages(self):
        return (self.folder / "messages").read_text()

    def workers(self):
        started = set(re.findall(r"worker (\d+) serves", self.messages()))
        return sorted(int(pid) for pid in started if os.path.exists(f"/proc/{pid}"))

    def variables(self):
        """For the shim alone: no auditor, and no Python in front."""
        shim = {"LD_LIBRARY_PATH": installed_file(SHIM_FOLDER), "CUPATCH_REMOTE": self.url}
        return self.credentials | shim

    def run(self, command, env=None, **options):
        return tools.run(command, self.variables() | (env or {}), **options)

    def start(self, command, env=None):
        environment = tools.clean_environment() | self.variables() | (env or {})
        pipe = subprocess.PIPE
        words = [str(word) for word in command]
        return subprocess.Popen(
            words, env=environment, stdin=pipe, stdout=pipe, stderr=pipe, text=True
        )
