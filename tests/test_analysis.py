"""The analysis of real drivers, against objdump's and readelf's reading of them."""

import bisect
import hashlib
import json
import re
import subprocess
from collections import Counter, defaultdict

import pytest

import cupatch
from tests.support import tools

SHAPES = {
    "460": {"direct": 500},
    "470": {"tail-jump": 521, "direct": 3},
    "535": {"tail-jump": 589, "direct": 3},
    "535-arm64": {"tail-jump": 586, "indirect-call": 4, "direct": 3},
    "575": {"indirect-call": 653, "direct": 3},
    "595": {"indirect-call": 699, "direct": 3},
}


def x86_64_transfers(driver, addresses):
    """The first transfer in each export's text, and the word that it goes through."""
    span = f"--start-address={min(addresses)} --stop-address={max(addresses) + 512}"
    pipeline = f"objdump -d --no-show-raw-insn {span} '{driver}' | grep -E '\\s(call|jmp|ret)'"
    lines = subprocess.check_output(pipeline, shell=True, text=True).splitlines()
    positions = [int(line.partition(":")[0], 16) for line in lines]
    for address in addresses:
        first = lines[bisect.bisect_left(positions, address)]
        if found := re.search(r"(call|jmp)\w* +\*\w+\(%rip\) +# (?:0x)?(\w+)", first):
            yield (
                address,
                ("tail-jump" if found[1] == "jmp" else "indirect-call", int(found[2], 16)),
            )


def aarch64_transfers(driver, addresses):
    """The same, by reading back from the transfer to where its register was loaded."""
    span = f"--start-address={min(addresses)}", f"--stop-address={max(addresses) + 512}"
    text = tools.run(
        ["aarch64-linux-gnu-objdump", "-d", "--no-show-raw-insn", *span, driver]
    ).stdout
    starts = {int(label[1], 16): label.end() for label in re.finditer(r"\n(\w+) <", text)}
    any_transfer = re.compile(r"\t(b|br|bl|blr|ret)\s(\w*)")
    for address in addresses:
        transfer = any_transfer.search(text, starts[address])
        register, word = transfer[2], 0
        for line in reversed(text[starts[address] : transfer.start()].splitlines()):
            if found := re.search(rf"\tmov\t{register}, (x\d+)$", line):
                register = found[1]
            elif found := re.search(rf"\tldr\t{register}, \[(x\d+)(?:, #(\d+))?\]$", line):
                register, word = found[1], int(found[2] or 0)
            elif found := re.search(rf"\tadrp\t{register}, (\w+)", line):
                shape = {"br": "tail-jump", "blr": "indirect-call"}[transfer[1]]
                yield address, (shape, int(found[1], 16) + word)
                break


TRANSFERS = {"x86_64": x86_64_transfers, "aarch64": aarch64_transfers}


def binutils_entries(driver, architecture):
    exports = {}
    for line in tools.run(["readelf", "--dyn-syms", "-W", driver]).stdout.splitlines():
        if found := re.match(r"\s*\d+: (\w+) +\w+ FUNC +GLOBAL +\w+ +\d+ (cu[A-Z]\w+)", line):
            exports[found[2]] = int(found[1], 16)
    relocations = tools.run(["readelf", "-rW", driver]).stdout
    pointers = {
        int(word, 16): int(value, 16)
        for word, value in re.findall(r"^(\w+) +\w+ R_\w+_RELATIVE +(\w+)$", relocations, re.M)
    }
    holders = defaultdict(list)
    for word, value in sorted(pointers.items()):
        holders[value].append(word)

    transfers = dict(TRANSFERS[architecture](driver, list(exports.values())))
    for name, address in sorted(exports.items()):
        shape, slot = transfers.get(address, (None, None))
        if slot not in pointers:
            shape, slot = "direct", None
        yield {
            "name": name,
            "address": address,
            "shape": shape,
            "slot": slot,
            "target": pointers.get(slot),
            "lookup_pointers": holders[address],
        }


def check_against_binutils(driver, architecture="x86_64"):
    document = json.loads(tools.cupatch("analyze", driver, "--json").stdout)
    assert document["entries"] == list(binutils_entries(driver, architecture))
    assert document["schema"] == 1
    assert document["driver"]["path"] == str(driver)
    assert document["driver"]["arch"] == architecture
    assert document["driver"]["sha256"] == hashlib.sha256(driver.read_bytes()).hexdigest()
    assert document == cupatch.analyze(driver).to_json()
    if (name := driver.parent.name) in SHAPES:
        assert document["driver"]["version"].startswith(f"{name[:3]}.")
        assert Counter(entry["shape"] for entry in document["entries"]) == SHAPES[name]


def test_every_export_agrees_with_binutils(real_driver):
    check_against_binutils(real_driver)


def test_every_export_of_the_aarch64_driver_agrees_with_binutils(download):
    check_against_binutils(download("535-arm64"), "aarch64")
    arm, x86 = (cupatch.analyze(download(name)).entries for name in ("535-arm64", "535"))
    assert [e.name for e in arm if not e.slot] == [e.name for e in x86 if not e.slot]


def test_trampolines_with_a_loop_in_their_error_path(download):
    check_against_binutils(download("575"))


def test_summary_fits_a_screen_and_names_the_slotless(download):
    text = tools.cupatch("analyze", download("535")).stdout
    assert len(text.splitlines()) <= 24
    assert re.search(r"589 +tail-jump", text)
    assert "cuMemGetAttribute_v2" in text
    assert len(tools.cupatch("analyze", download("460")).stdout.splitlines()) <= 24


@pytest.mark.parametrize(("name", "jump"), [("470", "jmp"), ("535-arm64", "br")])
def test_one_symbol(download, name, jump):
    driver = download(name)
    entry = cupatch.analyze(driver).entry("cuLaunchKernel")
    text = tools.cupatch("analyze", driver, "--symbol", "cuLaunchKernel").stdout
    assert re.search(rf"slot +{entry.slot:#x}\n +target +{entry.target:#x}", text)
    assert re.search(rf"{jump} .*<- through the slot", text)
    as_json = tools.cupatch("analyze", driver, "--symbol", "cuLaunchKernel", "--json").stdout
    assert [found["slot"] for found in json.loads(as_json)["entries"]] == [entry.slot]


def test_wrong_symbol_suggests_near_names(download):
    done = tools.cupatch("analyze", download("470"), "--symbol", "culaunchkernal", status=1)
    tools.assert_refused(done, "culaunchkernal", "Did you mean cuLaunchKernel,")


def test_default_is_the_loaders_pick(download, sample_driver, tmp_path):
    folders = [tmp_path, download("535-arm64").parent, sample_driver.parent, download("470").parent]
    search_path = {"LD_LIBRARY_PATH": ":".join(map(str, folders))}
    document = json.loads(tools.cupatch("analyze", "--json", env=search_path).stdout)
    assert document["driver"]["path"] == str(sample_driver)


def test_model_is_immutable(sample_driver):
    with pytest.raises(AttributeError):
        cupatch.analyze(sample_driver).entry("cuInit").slot = 0
