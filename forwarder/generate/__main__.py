"""The build's step: python -m cupatch.forwarder.generate FOLDER COMPILER..."""

from __future__ import annotations

import sys
from pathlib import Path

from cupatch.forwarder.api.description import describe
from cupatch.forwarder.generate import function_table


def main(folder: Path, compiler: list[str]) -> None:
    functions = describe(compiler)
    files = {
        "function_table.h": function_table.header(functions),
        "function_table.c": function_table.source(functions),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(f"/* Generated from the API description. */\n{text}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
