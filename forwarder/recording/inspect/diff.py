"""Finds where two recordings first part, whatever their addresses and handles.

Threads take turns differently in each run, so each is compared with its counterpart alone.
"""

from __future__ import annotations

import functools
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from operator import itemgetter
from typing import NamedTuple
from weakref import WeakKeyDictionary

from cupatch.forwarder.api.row import Check, Effect
from cupatch.forwarder.api.row import Role as CallRole
from cupatch.forwarder.api.rows import row_of
from cupatch.forwarder.recording.format.data import Data
from cupatch.forwarder.recording.format.framing import STORED_ROLES, Role
from cupatch.forwarder.recording.format.image import WORD
from cupatch.forwarder.recording.format.reader import Recording
from cupatch.forwarder.recording.format.recorded_call import Mention, RecordedCall
from cupatch.forwarder.recording.format.scanning import Skip
from cupatch.forwarder.recording.format.signatures import LOWEST_POINTER, Signature
from cupatch.forwarder.recording.inspect.allocations import Allocation
from cupatch.forwarder.recording.inspect.kernel_arguments import parameter_types
from cupatch.forwarder.recording.inspect.model import Model
from cupatch.forwarder.recording.inspect.operands import operands_of
from cupatch.forwarder.recording.inspect.resolution import last_users
from cupatch.forwarder.trace.schema import FunctionInfo
from cupatch.forwarder.trace.values import Address, Value

# Where Linux and the driver put things. Few other numbers are in this range.
_ADDRESSES = range(1 << 44, 1 << 48)
_MAX_REMEMBERED = 1 << 12
_SCALAR_WORDS = "unsigned|signed|const|char|short|int|long|float|double|bool|__half|__nv_bfloat16"
_PLAIN_TYPE = re.compile(rf"({_SCALAR_WORDS}| )+$|.*\*[a-z_ ]*$")
_CONTEXT_CHOICES = CallRole.SETS_CONTEXT, CallRole.PUSHES_CONTEXT, CallRole.POPS_CONTEXT
_DATA_NAMES = {
    Role.IMAGE: "the module image",
    Role.COPY_SOURCE: "the data sent",
    Role.HOST_WRITE: "the data sent",
    Role.COPY_RESULT: "the data that came back",
    Role.DEVICE_WRITE: "the data that came back",
}


@dataclass
class Parting:
    calls: tuple[RecordedCall | None, RecordedCall | None]
    what: str


@dataclass
class Outcome:
    compared: int = 0
    parting: Parting | None = None
    doubt: Parting | None = None
    """The first difference that may mean nothing."""


class _Place(NamedTuple):
    allocation: object
    """Its name."""
    offset: int


def _differ_surely(ours: object, theirs: object) -> bool:
    """Frameworks carve buffers out of large allocations, and some free them when the GPU happens
    to be done. So two equal runs may have a buffer in different places. If that matters, the data
    that comes back differs too."""
    if isinstance(ours, _Place) and isinstance(theirs, _Place):
        return ours.allocation != theirs.allocation and ours.offset == theirs.offset == 0
    if isinstance(ours, dict) and isinstance(theirs, dict) and ours.keys() == theirs.keys():
        return any(_differ_surely(ours[key], theirs[key]) for key in ours)
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        return any(map(_differ_surely, ours, theirs))
    return ours != theirs


class _Meanings(dict[int, object]):
    """A word that lies in an allocation means that allocation's name and an offset. Any other means
    itself. Names are the same in both recordings, which addresses are not."""

    def __init__(self, model: Model) -> None:
        self._allocations = model.allocations
        self.names: WeakKeyDictionary[Allocation, object] = WeakKeyDictionary()

    def __missing__(self, word: int) -> object:
        if len(self) > _MAX_REMEMBERED:
            self.clear()
        found = self._allocations.live_at(word)
        self[word] = meaning = _Place(self.names.get(found), word - found.start) if found else word
        return meaning


def _plain(value: Value, meaning_of: Callable[[int], object]) -> object:
    match value:
        case Address():
            return meaning if isinstance(meaning := meaning_of(value), tuple) else bool(value)
        case list():
            return [_plain(element, meaning_of) for element in value]
        case dict():
            return {name: _plain(member, meaning_of) for name, member in value.items()}
        case bytes():
            # A union whose member is not known; the rest of it is never set.
            return None
    return repr(value)


class _Entry:
    """A call, with what its words meant at the time."""

    __slots__ = ("_arguments", "call", "has_all_in_words", "identity", "words")

    def __init__(self, call: RecordedCall, meanings: _Meanings) -> None:
        self.call, image = call, call.image
        self.words = words = [w if w < LOWEST_POINTER else meanings[w] for w in image.words()]
        for offset, _, _ in call.places().handles:
            words[offset // WORD.size] = bool(words[offset // WORD.size])
        self.has_all_in_words = call.is_replayed and not call.has_outputs
        self._arguments = (
            None if self.has_all_in_words else self._plain_arguments(meanings.__getitem__)
        )
        self.identity = None
        """If it has one, a call with an equal one is the same."""
        if self.has_all_in_words and not call.data:
            self.identity = call.function, call.mangled_kernel, call.result, image.pointers, words

    def _plain_arguments(self, meaning_of: Callable[[int], object]) -> dict[str, object]:
        return {name: _plain(value, meaning_of) for name, value in self.call.arguments.items()}

    def arguments(self) -> dict[str, object]:
        if self._arguments is not None:
            return self._arguments
        return self._plain_arguments(
            dict(zip(self.call.image.words(), self.words, strict=True)).get
        )

    def settings(self) -> object:
        """The words that are not the kernel's arguments."""
        pointers = self.call.image.pointers
        if (key := (_Entry, len(self.words))) not in pointers.derived:
            theirs = {at for place in pointers.kernel_arguments for at in range(*place, WORD.size)}
            others = (i for i in range(len(self.words)) if i * WORD.size not in theirs)
            pointers.derived[key] = itemgetter(0, *others)
        return pointers.derived[key](self.words)

    def kernel_argument(self, start: int, end: int) -> tuple[bytes, dict[int, object]]:
        """With the pointers in it zeroed, and listed by offset."""
        rest = bytearray(self.call.image.memory[start:end])
        pointers: dict[int, object] = {}
        for offset in range(0, end - start - WORD.size + 1, WORD.size):
            if isinstance(meaning := self.words[(start + offset) // WORD.size], tuple):
                pointers[offset] = meaning
                WORD.pack_into(rest, offset, 0)
        return bytes(rest), pointers


def _skip_timing(function: FunctionInfo) -> Skip:
    return Skip.ALWAYS if row_of(function.name).depends_on_timing else Skip.NEVER


def _is_housekeeping(signature: Signature) -> bool:
    """A framework lets go of a handle on whichever thread used it last, which first has to choose
    its context. Neither call changes any data."""
    row = signature.row
    return (
        row.role in _CONTEXT_CHOICES
        or row.check is Check.DESTROY_EVENT
        or row.role is CallRole.DESTROYS_GRAPH
        or bool(row.effects & (Effect.UNLOADS | Effect.ENDS_STREAM))
    )


def _entries(recording: Recording) -> Iterator[tuple[int, _Entry] | None]:
    """Each after its thread, numbered in the order of their first calls. None for housekeeping."""
    model, made = Model(), Counter[int]()
    meanings = _Meanings(model)
    threads: dict[int, int] = {}
    depends_on_timing = functools.cache(lambda signature: signature.row.depends_on_timing)
    is_housekeeping = functools.cache(_is_housekeeping)
    for step in model.steps(recording, skip=_skip_timing):
        call = step.call
        if step.made or step.ended:
            meanings.clear()
        if depends_on_timing(call.signature):
            continue
        if is_housekeeping(call.signature) and not call.result:
            yield None
            continue
        thread = threads.setdefault(call.thread, len(threads))
        for allocation in step.made:
            made[thread] += 1
            meanings.names[allocation] = allocation.variable or (thread, made[thread])
        yield thread, _Entry(call, meanings)


def compare(first: Recording, second: Recording) -> Outcome:
    judge = _Judge(first)
    outcome = judge.outcome
    waiting: defaultdict[int, tuple[deque[_Entry], deque[_Entry]]]
    waiting = defaultdict(lambda: (deque(), deque()))
    for pair in zip_longest(_entries(first), _entries(second), fillvalue=()):
        outcome.compared += pair[0] is None
        for side, item in enumerate(pair):
            if item:
                ours, theirs = queues = waiting[item[0]]
                queues[side].append(item[1])
                if ours and theirs and not judge.agree(ours.popleft(), theirs.popleft()):
                    return outcome
    ours_left, theirs_left = (
        min(
            (q[side][0].call for q in waiting.values() if q[side]),
            key=lambda c: c.number,
            default=None,
        )
        for side in (0, 1)
    )
    if ours_left or theirs_left:
        calls = (ours_left, None) if ours_left else (None, theirs_left)
        outcome.parting = Parting(calls, "only one of them makes this call")
    return outcome


class _Judge:
    def __init__(self, first: Recording) -> None:
        self.outcome, self._first = Outcome(), first
        self._alike: set[object] = set()
        """Settings that were found to differ only in padding or in a buffer's place."""

    def agree(self, a: _Entry, b: _Entry) -> bool:
        outcome = self.outcome
        is_same = a.identity and a.identity == b.identity
        for what, is_certain in () if is_same else self._differences(a, b):
            parting = Parting((a.call, b.call), what)
            if is_certain:
                outcome.parting = parting
                return False
            outcome.doubt = outcome.doubt or parting
        outcome.compared += 1
        return True

    def _differences(self, a: _Entry, b: _Entry) -> Iterator[tuple[str, bool]]:
        """Each with whether it is certain to be one."""
        if a.call.function != b.call.function:
            yield "the function differs", True
        if a.call.mangled_kernel != b.call.mangled_kernel:
            yield "the kernel differs", True
        if a.call.result != b.call.result:
            yield "the result differs", True
        yield from self._setting_differences(a, b)
        yield from _argument_differences(a, b, wants_doubts=not self.outcome.doubt)
        if a.call.data or b.call.data:
            if [(d.role, d.size) for d in a.call.data] != [(d.role, d.size) for d in b.call.data]:
                yield "other parts of host memory have changed", True
            for pair in zip(a.call.data, b.call.data, strict=False):
                yield from _data_differences(pair, lambda: self._last_user(a.call))

    def _setting_differences(self, a: _Entry, b: _Entry) -> Iterator[tuple[str, bool]]:
        key = None
        if a.has_all_in_words and b.has_all_in_words:
            key = a.call.function, a.settings(), b.settings()
            if key[1] == key[2] or key in self._alike:
                return
        ours, theirs = a.arguments(), b.arguments()
        for name in ours:
            if ours[name] != theirs.get(name):
                yield f"{name} differs", _differ_surely(ours[name], theirs.get(name))
        if len(self._alike) > _MAX_REMEMBERED:
            self._alike.clear()
        self._alike.add(key)

    def _last_user(self, call: RecordedCall) -> Mention | None:
        if not (reads := [each for each in operands_of(call) or () if not each.is_written]):
            return None
        source = reads[-1].address, reads[-1].size
        return dict(last_users(self._first, {call.number: source})).get(call.number)


@functools.lru_cache(maxsize=4096)
def _plain_parameters(kernel: str) -> list[bool]:
    return [bool(_PLAIN_TYPE.match(type_)) for type_ in parameter_types(kernel)]


def _argument_differences(a: _Entry, b: _Entry, wants_doubts: bool) -> Iterator[tuple[str, bool]]:
    """One in a structure may always be padding."""
    places, other_places = (each.call.image.pointers.kernel_arguments for each in (a, b))
    if places != other_places and [e - s for s, e in places] != [e - s for s, e in other_places]:
        yield "the sizes of the kernel's arguments differ", True
    plain = _plain_parameters(a.call.kernel or "")
    for index, ((start, end), other) in enumerate(zip(places, other_places, strict=False)):
        is_plain = plain[index] if len(plain) == len(places) else end - start <= WORD.size
        is_word = end - start <= WORD.size and end > start
        if not (is_plain or wants_doubts) or (
            is_word and a.words[start // WORD.size] == b.words[other[0] // WORD.size]
        ):
            continue
        ours, theirs = a.kernel_argument(start, end), b.kernel_argument(*other)
        if ours[1] != theirs[1]:
            is_sure = is_plain and _differ_surely(ours[1], theirs[1])
            yield f"the kernel's argument {index} points elsewhere", is_sure
        elif (found := _first_difference(ours[0], theirs[0])) is not None:
            values = f"{ours[0].hex()} and {theirs[0].hex()}" if is_plain else f"at byte {found[0]}"
            yield f"the kernel's argument {index} differs: {values}", is_plain and found[1]


def _first_difference(ours: bytes, theirs: bytes) -> tuple[int, bool] | None:
    """Its offset, and whether it is certain. Words that look like addresses on both sides are not,
    and give way to any that is."""
    first = None
    for start in range(0, len(ours), 8) if ours != theirs else ():
        words = ours[start : start + 8], theirs[start : start + 8]
        if words[0] != words[1]:
            offset = start + next(i for i, (x, y) in enumerate(zip(*words, strict=True)) if x != y)
            if not all(int.from_bytes(word, "little") in _ADDRESSES for word in words):
                return offset, True
            first = first or (offset, False)
    return first


def _data_differences(
    pair: tuple[Data, Data], find_last_user: Callable[[], Mention | None]
) -> Iterator[tuple[str, bool]]:
    name = _DATA_NAMES[pair[0].role]
    pieces = zip(pair[0].checksums(), pair[1].checksums(), strict=True)
    for index, ((start, size, ours), (_, _, theirs)) in enumerate(pieces):
        if ours == theirs:
            continue
        if pair[0].role not in STORED_ROLES:
            user = f", last used by {last_user}" if (last_user := find_last_user()) else ""
            yield f"{name} differs within bytes {start} to {start + size - 1}{user}", True
            continue
        contents = (replace(data, size=size, pieces=[data.pieces[index]]).read() for data in pair)
        if found := _first_difference(*contents):
            yield f"{name} differs at byte {start + found[0]}", found[1]
