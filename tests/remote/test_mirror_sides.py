"""How a block's changes are found and applied, apart from any connection."""

import pytest

from tests.support import tools

_USED = ("differences", "lone_words", "mirror", "units", "wide_lines", "windows")


@pytest.fixture(scope="session")
def mirror_sides(program):
    sources = [tools.ROOT / f"forwarder/memory/{name}.c" for name in _USED]
    flags = ["-O2", "-D_GNU_SOURCE", f"-I{tools.ROOT}", "-Wno-missing-field-initializers"]
    return program("codec/mirror_sides.c", *sources, tools.ROOT / "common/buffer.c", *flags)


@pytest.mark.parametrize("earlier_offset", [0, 1])
def test_word_that_was_found_twice_is_sent_once(earlier_offset, mirror_sides):
    assert tools.run([mirror_sides, earlier_offset]).stdout == "no conflict, 1\n"
