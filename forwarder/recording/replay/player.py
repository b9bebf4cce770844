"""Makes a recording's calls again, and compares what comes back."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from cupatch.forwarder.api.row import Effect, Memory, Replay
from cupatch.forwarder.api.row import Role as CallRole
from cupatch.forwarder.recording.format.data import Data
from cupatch.forwarder.recording.format.framing import Role
from cupatch.forwarder.recording.format.recorded_call import RecordedCall
from cupatch.forwarder.recording.format.signatures import Signature
from cupatch.forwarder.recording.format.writer import checksum
from cupatch.forwarder.recording.inspect.allocations import Allocation
from cupatch.forwarder.recording.inspect.graphs import PER_THREAD_STREAM, stream_of
from cupatch.forwarder.recording.inspect.model import Model, Step
from cupatch.forwarder.recording.inspect.operands import operands_of
from cupatch.forwarder.recording.replay.driver import CallFailedError, CannotReplayError, Driver
from cupatch.forwarder.recording.replay.invocation import Invoker, OuterBlocks, bind, invoke
from cupatch.forwarder.recording.replay.memory import ReplayMemory
from cupatch.forwarder.recording.replay.plan import EMULATED, Plan
from cupatch.forwarder.recording.replay.translation import Translation
from cupatch.forwarder.trace.schema import installed_schema

_RELAXED_CAPTURE = 2
_MAX_KEPT_DIFFERENCES = 10
_MAX_UNWANTED_OBJECTS = 4096


@dataclass(frozen=True)
class Difference:
    """Between the replay and the recording."""

    call: RecordedCall
    what: str
    bytes_at: tuple[int, int] | None = None
    """The address and size of the bytes that differ."""


def _may_preserve_image(call: RecordedCall) -> bool:
    """Some stored recordings still have the option that lets the driver read an image later.
    The count is that of the request, since the listed one includes an option that was dropped."""
    start, size = call.signature.places.get("numLibraryOptions", (0, 0))
    return any(call.image.memory[start : start + size]) and not call.word("libraryOptionValues")


class Player:
    def __init__(self, plan: Plan, driver: Driver, keeps_going: bool = False) -> None:
        self.plan, self.model = plan, Model()
        self.launches = self.compared_bytes = self.differing_calls = 0
        self.remarks: dict[str, None] = {}
        self.differences: list[Difference] = []
        """The first few."""
        self._driver, self._keeps_going = driver, keeps_going
        self._memory = ReplayMemory(driver)
        self._translation = Translation(self.model.allocations)
        self._primary_contexts = plan.model.primary_contexts
        self._retained_early: set[int] = set()
        self._invokers: dict[Signature, Invoker] = {}
        self._preserved: list[OuterBlocks] = []
        self._last_differing = 0

    def start(self) -> None:
        if self.plan.needs_gpu:
            self._memory.reserve_on_host(self.plan.programs_own_ranges())
            self._driver.call("cuInit", 0)
            self._memory.reserve(self.plan.device_ranges())

    def start_thread(self) -> None:
        """A capture must not refuse the calls that the replay adds."""
        if self.plan.needs_gpu:
            mode = ctypes.c_int(_RELAXED_CAPTURE)
            self._driver.call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))

    def play(self, step: Step) -> bool:
        """False if the replay is to stop here."""
        call = step.call
        for note in call.notes:
            if note.stops:
                raise CannotReplayError(f"{note.function} was not recorded, since {note.reason}")
            self.remarks[str(note)] = None
        try:
            self._play(step)
            # The failed call that spoiled a capture is not replayed.
            if call.failed and self._is_made(call) and Effect.ENDS_CAPTURE not in call.row.effects:
                self._differ(Difference(call, f"it succeeded, and was recorded with {call.result}"))
        except CallFailedError as failure:
            self._judge_failure(call, failure)
        except CannotReplayError:
            # A fault that has come sooner here has failed the calls that were to give handles.
            faults = self.plan.faults
            if not faults or faults.get(self._driver.attempt("cuCtxSynchronize"), 0) < call.number:
                raise
        return self._keeps_going or not self.differing_calls

    def _differ(self, difference: Difference) -> None:
        if difference.call.number != self._last_differing:
            self._last_differing = difference.call.number
            self.differing_calls += 1
            if len(self.differences) < _MAX_KEPT_DIFFERENCES:
                self.differences.append(difference)

    def _judge_failure(self, call: RecordedCall, failure: CallFailedError) -> None:
        name = installed_schema().result(failure.result).name
        # When a kernel's fault first shows depends on timing.
        is_known_fault = self.plan.faults.get(failure.result, 0) >= call.number
        if failure.result != call.result and not is_known_fault:
            self._differ(Difference(call, f"{failure}, and the recorded call gave {call.result}"))
        elif not any(name in remark for remark in self.remarks):
            self.remarks[f"the recorded {name} came again at {call.mention}"] = None

    def _is_made(self, call: RecordedCall) -> bool:
        """A copy that failed matters only if it reported a kernel's fault. And one that ran off its
        buffer would succeed here, where whole pages are mapped."""
        is_refused = call.failed and call.category == "copy"
        return call.is_replayed and (not is_refused or call.result in self.plan.faults)

    def _play(self, step: Step) -> None:
        call, row = step.call, step.call.row
        for allocation in step.made:
            if allocation.kind in EMULATED or allocation.kind.is_on_host:
                self._allocate(allocation)
        for data in call.data:
            if data.role is Role.HOST_WRITE:
                self._write_host(data)
        if row.replay is Replay.EMULATE:
            if row.frees and step.ended:
                self._wait_to_free(call, step.ended[0])
        elif not row.is_query and row.replay is not Replay.SKIP and self._is_made(call):
            self._make_call(step)
        for allocation in step.ended:
            self._release(allocation, call)

    def _allocate(self, allocation: Allocation) -> None:
        self._memory.make(allocation)

    def _release(self, allocation: Allocation, by: RecordedCall) -> None:
        self._translation.forget(allocation)
        self._memory.end(allocation)

    def _wait_to_free(self, call: RecordedCall, allocation: Allocation) -> None:
        if Effect.FREES_LATER in call.row.effects:
            self._wait_for_stream_of(call)
            return
        with self._inside(allocation.context):
            self._wait_for_context()
            if allocation.kind.is_on_host:
                self._memory.unregister(allocation)

    def _wait_for_context(self) -> None:
        """During a capture the usual call would fail, and spoil the capture. A free waits too."""
        if self.model.graphs.is_capturing:
            self._driver.call("cuMemFree_v2", self._driver.ask("cuMemAlloc_v2", 1))
        else:
            self._driver.call("cuCtxSynchronize")

    @contextmanager
    def _inside(self, recorded_context: int) -> Iterator[None]:
        """A program may free memory on a thread that has another context, or none."""
        current = self._driver.ask("cuCtxGetCurrent")
        wanted = self._translation.handles.get(recorded_context, current)
        if wanted != current:
            self._driver.call("cuCtxPushCurrent_v2", wanted)
        try:
            yield
        finally:
            if wanted != current:
                self._driver.ask("cuCtxPopCurrent_v2")

    def _wait_for_stream_of(self, call: RecordedCall) -> None:
        stream = stream_of(call) or -call.signature.has_own_default_stream
        live = PER_THREAD_STREAM if stream < 0 else self._translation.handle(stream)
        self._driver.call("cuStreamSynchronize", live)

    def _make_call(self, step: Step) -> None:
        call = step.call
        if self._take_primary_context(call):
            return
        memory = self._translation.memory_of(call)
        if not (call.data or call.image.pointers.outer):
            self._invoke(step, memory)
            return
        with OuterBlocks(call, self._translation.check_data) as blocks:
            blocks.fill_in(memory)
            self._invoke(step, memory)
            if call.data_of(Role.IMAGE) and _may_preserve_image(call):
                self._preserved.append(blocks)
            for data in call.data_of(Role.COPY_RESULT):
                self._compare(call, data, blocks.result(data.place))
        for data in call.data_of(Role.DEVICE_WRITE):
            region, address = self._host_region(data), self._translation.address(data.place)
            self._compare(call, data, self._memory.read(region, address, data.size))

    def _invoke(self, step: Step, memory: bytearray) -> None:
        call, signature = step.call, step.call.signature
        if signature not in self._invokers:
            code = self._driver.code_of(_function_to_call(call))
            self._invokers[signature] = bind(call.function, code)
        if result := invoke(self._invokers[signature], call, memory):
            raise CallFailedError(_function_to_call(call), result)
        if call.row.undone_by and call.image.outputs:
            self._seek_recorded_value(call, memory)
        self.launches += signature.is_launch
        if call.has_outputs:
            self._learn(step, memory)
        if self._must_wait(call) and self.model.graphs.capture_of(call) is None:
            self._wait_for_stream_of(call)

    def _seek_recorded_value(self, call: RecordedCall, memory: bytearray) -> None:
        """The driver numbers such objects, and uses a number again once the GPU is done with it.
        So which one comes next depends on timing. Others are held until the right one has come."""
        offset, recorded = call.image.outputs[0]
        unwanted: list[int] = []
        while (given := memory[offset : offset + len(recorded)]) != recorded:
            if len(unwanted) == _MAX_UNWANTED_OBJECTS:
                break
            if not unwanted:
                self._wait_for_context()
            unwanted.append(int.from_bytes(given, "little"))
            if invoke(self._invokers[call.signature], call, memory):
                break
        for each in unwanted:
            self._driver.call(call.row.undone_by, each)

    def _must_wait(self, call: RecordedCall) -> bool:
        # So that a recorded fault shows at the kernel that causes it.
        if call.number in self.plan.suspects and call.signature.is_launch:
            return True
        # The program may have learnt from a callback that its stream had come so far.
        if call.row.replay is Replay.CALL_AND_WAIT:
            return True
        # The replay's copy of pageable memory does not outlive the call.
        return bool(call.data) and (
            call.row.replay is Replay.WAIT_IF_DATA
            or bool(call.data_of(Role.COPY_RESULT, Role.DEVICE_WRITE))
        )

    def _take_primary_context(self, call: RecordedCall) -> bool:
        """The runtime has its context from a private table, and only retains it after first using
        it. True if the call is that retain."""
        handles = self._translation.handles
        if call.row.role is CallRole.RETAINS_PRIMARY:
            was_early = call.word("dev") in self._retained_early
            self._retained_early.discard(call.word("dev"))
            return was_early
        if self._primary_contexts.keys() <= handles.keys():
            return False
        for handle in map(call.word, call.signature.handles):
            if handle not in handles and handle in self._primary_contexts:
                device = self._primary_contexts[handle]
                handles[handle] = self._driver.ask("cuDevicePrimaryCtxRetain", device)
                self._retained_early.add(device)
        return False

    def _learn(self, step: Step, memory: bytearray) -> None:
        call, row = step.call, step.call.row
        if not call.image.outputs:
            return
        offset, content = call.image.outputs[0]
        recorded = int.from_bytes(content, "little")
        first = int.from_bytes(memory[offset : offset + len(content)], "little")
        if row.replay is Replay.SAME_VALUE and first != recorded:
            raise CannotReplayError("the driver answers with another value than the recorded one")
        if row.replay is Replay.DEVICE_VALUE:
            self._translation.add_device_value(recorded, first)
        elif row.allocates and row.allocates.kind is Memory.GLOBAL and step.made:
            self._translation.move(step.made[0], first)
        self._translation.learn_handles(call, memory)

    def _host_region(self, data: Data) -> Allocation:
        found = self.model.allocations.live_at(data.place)
        is_reached = found and (found.kind.is_on_host or found.kind == Memory.MANAGED)
        if not found or not is_reached or data.place + data.size > found.end:
            raise CannotReplayError(f"its data at {data.place:#x} lies in no host allocation")
        return found

    def _write_host(self, data: Data) -> None:
        region, address = self._host_region(data), self._translation.address(data.place)
        for piece in data.read_pieces():
            self._translation.check_data(piece)
            self._memory.write(region, address, piece)
            address += len(piece)

    def _compare(self, call: RecordedCall, data: Data, content: memoryview) -> None:
        for start, size, digest in data.checksums():
            if checksum(content[start : start + size]) == digest:
                self.compared_bytes += size
                continue
            address = source_of(call, data) + start
            if found := self.model.allocations.live_at(address):
                what = f"the {size} bytes at {found.place(address)} are not as recorded"
                self._differ(Difference(call, what, (address, size)))
            else:
                self._differ(Difference(call, "other bytes came back than were recorded"))
            return

    def read(self, allocation: Allocation, address: int, size: int) -> memoryview:
        """For a dump. All work must be over."""
        with self._inside(allocation.context):
            self._wait_for_context()
            return self._memory.read(allocation, self._translation.address(address), size)


def _function_to_call(call: RecordedCall) -> str:
    """What the program polled for must be over here too, so a poll becomes a wait."""
    return call.function.replace(call.row.name, call.row.replayed_as or call.row.name)


def source_of(call: RecordedCall, data: Data) -> int:
    """The address from which bytes that came back were copied, or at which a kernel wrote them."""
    source = destination = None
    for operand in operands_of(call) or ():
        source, destination = (source, operand) if operand.is_written else (operand, destination)
    if not source:
        return data.place
    if destination and data.role is Role.DEVICE_WRITE:
        return source.address + data.place - destination.address
    return source.address
