"""The encoders and decoders alone, under AddressSanitizer and UndefinedBehaviorSanitizer."""

import re
import sys

import pytest

from cupatch.forwarder.api import description
from cupatch.forwarder.api.passing import Address, Array, Callback, Direction, HostMemory, Text
from tests.support import tools

SANITIZERS = ["-O0", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
# What a hand-written visitor needs of an argument that otherwise travels plainly.
SMALL = re.compile(r"num\w*Options")


def expression(template):
    return re.sub(r"\$(\w+)", r"a.\1", template)


def check_for(function):
    """Fills the arguments, and compares them in the worker and again after the reply."""
    lengths = " ".join(
        getattr(p, "count", getattr(p, "size", "")) for p in function.passing.values()
    )
    counts = set(re.findall(r"\$(\w+)", lengths))
    parameters = {parameter.name: parameter for parameter in function.prototype.parameters}
    before, in_worker, after = [], [], []
    for name, parameter in parameters.items():
        passing = function.passing.get(name)
        if isinstance(passing, Address | Callback) or not (
            parameter.pointee or isinstance(passing, HostMemory)
        ):
            small = name in counts or SMALL.fullmatch(name)
            before.append(
                f"a.{name} = 1 + random() % 5"
                if small
                else f"scramble(&a.{name}, sizeof(a.{name}))"
            )
            received = f"unwrap(b->{name})" if isinstance(passing, Callback) else None
            same = (
                f"{received} == a.{name}"
                if received
                else f"same_bytes(&a.{name}, &b->{name}, sizeof(a.{name}))"
            )
            in_worker.append(f"CHECK({same})")
    for name, passing in function.passing.items():
        sent, received, pointee = (
            f"(void *)a.{name}",
            f"(void *)b->{name}",
            parameters[name].pointee,
        )
        if isinstance(passing, Text):
            before.append(f"a.{name} = perhaps(random_text())")
            in_worker.append(
                f"CHECK(same_bytes({sent}, {received}, a.{name} ? strlen(a.{name}) + 1 : 0))"
            )
        if not isinstance(passing, Array | HostMemory):
            continue
        if isinstance(passing, HostMemory):
            size, direction = expression(passing.size), passing.direction
        else:
            element = "1" if pointee.name == "void" else f"sizeof(*a.{name})"
            size = f"({expression(passing.count)}) * {element}"
            direction = passing.direction or (Direction.IN if pointee.const else Direction.IN_OUT)
        before += [
            f"size_t {name}_size = {size}",
            f"a.{name} = (__typeof__(a.{name}))perhaps(random_bytes({name}_size))",
        ]
        if f"*${name}" in lengths and f"sizeof(*${name})" not in lengths:
            before.append(f"if (a.{name}) *a.{name} = random() % 6")
        if direction is not Direction.OUT:
            in_worker.append(f"CHECK(same_bytes({sent}, {received}, {name}_size))")
        if direction is not Direction.IN:
            in_worker.append(f"scramble({received}, {name}_size)")
            after.append(f"CHECK(same_bytes({sent}, {received}, {name}_size))")
    structure = f"struct arguments_{function.name}"
    send = f"{structure} *b = to_worker(FUNCTION_{function.name}, &a); (void)b"
    statements = [f"{structure} a = {{0}}", *before, send, *in_worker, "to_client(&a)", *after]
    return (
        f"static void check_{function.name}(void) {{\n"
        + "".join(f"{s};\n" for s in statements)
        + "}\n"
    )


@pytest.fixture(scope="session")
def travelling():
    return [f for f in description.describe(description.read_header(["gcc"])) if f.travels]


@pytest.fixture(scope="session")
def build(made_once, travelling):
    def generate(folder):
        tools.run([sys.executable, tools.ROOT / "cmake/generate.py", folder, "gcc"])
        names = ", ".join(f"check_{function.name}" for function in travelling)
        table = f"static void (*const generated_checks[])(void) = {{{names}}};\n"
        (folder / "generated_checks.h").write_text("".join(map(check_for, travelling)) + table)

    def build(source, output):
        generated = made_once("codec", "generated", generate)
        folders = [
            generated,
            *(tools.ROOT / f for f in ("common", "forwarder/api", "forwarder/wire")),
        ]
        flags = [
            *(f"-I{f}" for f in folders),
            *(f"-isystem{f}" for f in description.include_folders()),
        ]
        wire = sorted((tools.ROOT / "forwarder/wire").glob("*.c"))
        shared = [
            *wire,
            tools.ROOT / "common/util.c",
            *(generated / f"{kind}_table.c" for kind in ("call", "function")),
        ]
        return tools.compile_c(output, f"codec/{source}", *shared, *flags, *SANITIZERS, "-ldl")

    return build


def test_every_function_round_trips(build, travelling, tmp_path):
    done = tools.run([build("round_trips.c", tmp_path / "round_trips"), 2026])
    assert (done.stdout, done.stderr) == (f"{len(travelling)} functions\n", "")


def test_decoder_survives_seeded_garbage(build, tmp_path):
    done = tools.run([build("fuzz.c", tmp_path / "fuzz"), 2026, 400_000])
    assert done.stderr == ""
    assert int(done.stdout.split()[0]) > 100_000
