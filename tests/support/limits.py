"""The checks in tests/programs/limits/client.c."""

import re

from tests.support import cases, tools

LIMIT = "128M"
SOURCE = tools.PROGRAMS / "limits/client.c"
CHECKS = re.findall(r"^(?:CHECK|WAY)\((\w+)", SOURCE.read_text(), re.M)


def build_client(program):
    return program(SOURCE, *cases.cuda_flags())
