"""What a row can say of a function. `passing.py` has the words for its arguments.

The enumerations reach C under the same names: `Effect.FREES` is `EFFECT_FREES` there.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, Flag, StrEnum, auto
from typing import ClassVar

from cupatch.forwarder.api.passing import Array, Passing


class Category(StrEnum):
    """A function's class, which users filter and summarise by. Each has a file in `rows/`."""

    INIT = "init"
    DEVICE = "device"
    CONTEXT = "context"
    MODULE = "module"
    MEMORY = "memory"
    COPY = "copy"
    STREAM = "stream"
    EVENT = "event"
    SYNC = "sync"
    LAUNCH = "launch"
    GRAPH = "graph"
    TEXTURE = "texture"
    INTEROP = "interop"
    DEBUG = "debug"
    NVML = "nvml"
    INTERNAL = "internal"

    @property
    def in_driver_api(self) -> bool:
        """Only these are counted, traced, hooked and recorded."""
        return self not in (Category.INTERNAL, Category.NVML)


class Effect(Flag):
    """What a call does, as far as the client, the worker or the recorder must follow it."""

    READS_HOST = auto()
    """The GPU may read pinned memory from here on."""
    WRITES_HOST = auto()
    """The GPU may write pinned memory from here on."""
    SHOWS_DEVICE_WRITES = auto()
    """The program may read what the GPU wrote from here on."""
    DRAINS_STREAM = auto()
    """When it has succeeded, its stream has no work left."""
    REPORTS_FAULTS = auto()
    """Its failure is the outcome of the work before it, which a replay should meet too."""
    FREES = auto()
    """Memory may be gone when it returns."""
    FREES_LATER = auto()
    """The memory at its first argument goes when the stream gets there."""
    UNLOADS = auto()
    """It unloads the module or library in its first argument."""
    ENDS_CONTEXT = auto()
    """It may end a context, with its modules and its memory."""
    ENDS_STREAM = auto()
    SETS_THREAD_STATE = auto()
    """It changes which context is current."""
    BEGINS_CAPTURE = auto()
    ENDS_CAPTURE = auto()
    """Even if it fails."""
    RUNS_GRAPH = auto()
    MAY_ADD_GRAPH_MEMORY = auto()
    """It may give a graph a node that allocates or frees."""
    MAY_NEST_GRAPH = auto()
    """It may make one graph a part of another."""
    POINTS_AT_HANDLES = auto()
    """It hands out a pointer to the driver's own list of handles."""
    HARMLESS_CALLBACK = auto()
    """Its callback cannot change what the GPU computes, so a replay loses nothing without it."""
    POLLS = auto()
    """It is no query, as a replay must make it. But how often it is made depends on timing."""
    NEEDS_NO_INIT = auto()
    """It also works in a child that was forked after cuInit."""
    SHARES = auto()
    """Another process may use its memory or event from here on, which rules out a checkpoint."""
    SPARES_DORMANT = auto()
    """It gives the GPU no address, and its wrapper in the worker knows dormant pinned memory."""


GPU_WORK = Effect.READS_HOST | Effect.WRITES_HOST
WAIT = Effect.READS_HOST | Effect.SHOWS_DEVICE_WRITES
BLOCKING_COPY = GPU_WORK | WAIT
# The driver waits for the GPU before it lets go of memory.
BLOCKING_FREE = Effect.FREES | WAIT


class Epoch(Flag):
    """What the client has learnt from a call holds until an epoch that it depends on moves on."""

    STATE = auto()
    """Anything that has no epoch of its own."""
    MODULES = auto()
    EVENTS = auto()
    MEMORY = auto()
    STORE = auto()
    """What runtimes keep with a context, through a private table."""
    ATTRIBUTES = auto()
    """Kernels' attributes, which can return to an earlier state."""
    THREAD = auto()
    """Each thread has its own, for its current context."""


NOTHING = Epoch(0)
CONTEXT_STATE = Epoch.STATE | Epoch.THREAD
KERNEL_STATE = CONTEXT_STATE | Epoch.MODULES


class Plain(Enum):
    AWAITED = auto()
    """It is sent, and its reply is waited for."""
    LOCAL = auto()
    """The client's `client_NAME` answers it. It never reaches the worker under its own name."""


@dataclass(frozen=True)
class Remembered:
    """Once it has succeeded, the client gives the same answer itself."""

    until: Epoch


@dataclass(frozen=True)
class Queued:
    """Once it has succeeded it will again, with other kernel arguments too, so nobody waits."""

    until: Epoch


@dataclass(frozen=True)
class Unsupported:
    """It is neither forwarded nor recorded."""

    why: str


Handling = Plain | Remembered | Queued | Unsupported

AWAITED, LOCAL = Plain.AWAITED, Plain.LOCAL
GRAPHICS = Unsupported("graphics interop needs the GPU on this machine")
LOCAL_HANDLE = Unsupported("it passes a file descriptor or another handle of the local system")
OLD_FORM = Unsupported("it is the 32-bit form that CUDA 3.2 replaced")
NO_HEADER = Unsupported("no header declares it")
# A reason for `not_recorded`.
SHARED_MEMORY = "it uses memory that belongs to another process too"


class Check(Enum):
    """How the client's model of the device judges a call, or follows it (remote/client/model/).

    Each value stands for one order of arguments. It is a claim about the driver, and
    tests/programs/contract/predicted_*.c has its case.
    """

    NONE = auto()
    LAUNCH = auto()
    LAUNCH_WITH_CONFIG = auto()
    HOST_FUNCTION = auto()
    GRAPH_LAUNCH = auto()
    KERNEL_NODE_UPDATE = auto()
    COPY = auto()
    """The driver tells the direction from the addresses."""
    COPY_TO_DEVICE = auto()
    COPY_FROM_DEVICE = auto()
    COPY_ON_DEVICE = auto()
    FILL_8 = auto()
    FILL_16 = auto()
    FILL_32 = auto()
    SET_ACCESS = auto()
    DEVICE_ATTRIBUTE = auto()
    CLUSTER_OCCUPANCY = auto()
    GET_LIMIT = auto()
    SET_LIMIT = auto()
    CAPTURE_MODE = auto()
    CAPTURE_INFO = auto()
    """Its arguments after the fourth ask for what each captured call changes."""
    LOAD_MODULE = auto()
    LOAD_LIBRARY = auto()
    GET_FUNCTION_ATTRIBUTE = auto()
    GET_KERNEL_ATTRIBUTE = auto()
    SET_FUNCTION_ATTRIBUTE = auto()
    SET_KERNEL_ATTRIBUTE = auto()
    CREATE_STREAM = auto()
    CREATE_STREAM_WITH_PRIORITY = auto()
    CREATE_EVENT = auto()
    RECORD_EVENT = auto()
    RECORD_EVENT_WITH_FLAGS = auto()
    STREAM_WAITS_FOR_EVENT = auto()
    AWAIT_EVENT = auto()
    """A wait or a poll. If it succeeds, the event has finished."""
    TIME_EVENTS = auto()
    DESTROY_EVENT = auto()


class Wrapped(Flag):
    """Where hand-written code stands between the program and the driver."""

    CLIENT = auto()
    """The remote client defines `client_NAME`."""
    WORKER = auto()
    """The worker defines `worker_NAME`."""
    IN_PIECES = auto()
    """A copy that is sent in pieces. Its arguments begin with the destination, source and size."""


class Memory(StrEnum):
    DEVICE = "device"
    POOLED = "pooled"
    """Allocated and freed in a stream's order."""
    MANAGED = "managed"
    MAPPED = "mapped"
    """By the program, with the virtual memory API."""
    GLOBAL = "global"
    """A module's variable. The call only looks it up, and may give the same one again."""
    PINNED = "pinned"
    REGISTERED = "registered"
    BORROWED = "pageable"
    """That a graph copies to or from. No call allocates it."""

    @property
    def is_on_host(self) -> bool:
        return self in (Memory.PINNED, Memory.REGISTERED, Memory.BORROWED)


@dataclass(frozen=True)
class Allocates:
    """Each name is that of an argument, which holds the number or is an output for it."""

    kind: Memory
    address: str
    size: str
    pitch: str = ""
    """If there is one, `size` counts rows of this many bytes."""


@dataclass(frozen=True)
class Frees:
    kind: Memory
    """That of its own allocator. DEVICE and POOLED also free each other's, and MANAGED memory."""
    address: str
    size: str = ""
    """If there is one, all that lies in the range goes."""


@dataclass(frozen=True)
class FindsKernel:
    """It hands out a kernel by its name."""

    handle: str
    name: str


@dataclass(frozen=True)
class CopiesGraph:
    """From here on, the second graph uses what the first does. Either may be executable."""

    source: str
    destination: str


class Role(Enum):
    """A call's part in the contexts and graphs that a recording is followed through."""

    NONE = auto()
    INITIALIZES = auto()
    RESERVES_ADDRESSES = auto()
    CREATES_CONTEXT = auto()
    """And makes it current."""
    DESTROYS_CONTEXT = auto()
    ATTACHES_CONTEXT = auto()
    DETACHES_CONTEXT = auto()
    """It destroys a created context, unless it undoes an attachment."""
    SETS_CONTEXT = auto()
    PUSHES_CONTEXT = auto()
    POPS_CONTEXT = auto()
    RETAINS_PRIMARY = auto()
    RELEASES_PRIMARY = auto()
    RESETS_PRIMARY = auto()
    RECORDS_EVENT = auto()
    """In a stream, so that a capture can spread through the event."""
    WAITS_FOR_EVENT = auto()
    CAPTURES_INTO_GRAPH = auto()
    """Into one that exists already."""
    ADDS_CHILD_GRAPH = auto()
    SETS_NODE = auto()
    """It replaces a node's parameters."""
    DESTROYS_GRAPH = auto()
    """The graph or executable graph in its first argument."""


class Operands(Enum):
    """Where a copy or a fill says which memory it touches."""

    NONE = auto()
    LINEAR = auto()
    """In its arguments: a source, a destination and a size."""
    STRUCTURE = auto()
    BATCH = auto()
    """In arrays of sources, destinations and sizes."""
    FILL_8 = auto()
    FILL_16 = auto()
    FILL_32 = auto()
    """In its arguments, which count elements of so many bits."""
    UNCHECKED = auto()
    """In a form that the dry run does not work out."""


class Replay(Enum):
    """What a replay does with a call that is no query."""

    CALL = auto()
    SKIP = auto()
    EMULATE = auto()
    """The replay maps or unmaps the memory itself, at its recorded address."""
    CALL_AND_WAIT = auto()
    """The program may have learnt from its callback that the stream had come so far."""
    WAIT_IF_DATA = auto()
    """The driver may read its data after it has returned, so a call with data is waited for."""
    SAME_VALUE = auto()
    """Kernels take its first output as it is, so the replay must get the recorded value."""
    DEVICE_VALUE = auto()
    """Its first output is translated in kernels' arguments too."""


@dataclass(frozen=True)
class Undeclared:
    """Drivers export it, but the headers that the build reads do not declare it."""

    since: int
    """The CUDA version from which cuGetProcAddress gives it. Zero stands for never."""
    per_thread_suffix: str = ""
    """That of its form for the per-thread default stream, if it has one."""


_NO_EFFECTS, _UNWRAPPED = Effect(0), Wrapped(0)


@dataclass(frozen=True)
class Row:
    """All that is known of a function, and of its `_ptsz` or `_ptds` form.

    The defaults claim nothing: the call is awaited, may change anything, and is replayed.
    """

    name: str
    arguments: Mapping[str, Passing] = field(default_factory=dict)
    """Every pointer, and any number that needs care. They travel in this order, after the rest."""
    _: KW_ONLY
    client: Handling = AWAITED
    check: Check = Check.NONE
    invalidates: Epoch = Epoch.STATE
    effects: Effect = _NO_EFFECTS
    wrapped: Wrapped = _UNWRAPPED
    allocates: Allocates | None = None
    frees: Frees | None = None
    accounting: str = ""
    """The memory limit's `account_NAME`, if it needs more than `allocates` and `frees`."""
    launches: str = ""
    """The argument that holds its kernel."""
    finds_kernel: FindsKernel | None = None
    copies_graph: CopiesGraph | None = None
    role: Role = Role.NONE
    operands: Operands = Operands.NONE
    replay: Replay = Replay.CALL
    replayed_as: str = ""
    """For a poll, the wait that a replay makes instead: the work must be over there too."""
    undone_by: str = ""
    """With SAME_VALUE: what destroys the object, so that a replay can try again for its value."""
    not_recorded: str = ""
    """Why a replay stops at it, although it is forwarded."""
    flags: str = ""
    """For a trace: the enumeration, or the macros' prefix, that names the bits of its flags."""
    when_interrupting: str = ""
    """C for its result in a signal handler that has interrupted a remote call, if not a refusal."""
    undeclared: Undeclared | None = None

    is_query: ClassVar[bool] = False

    @property
    def why_unsupported(self) -> str | None:
        return self.client.why if isinstance(self.client, Unsupported) else None

    @property
    def travels(self) -> bool:
        return self.client is not LOCAL and not self.why_unsupported

    @property
    def depends_on_timing(self) -> bool:
        """Whether two runs that do the same work may differ in making it."""
        return self.is_query or Effect.POLLS in self.effects

    def is_output(self, argument: str) -> bool:
        passing = self.arguments.get(argument)
        return isinstance(passing, Array) and passing.is_output


@dataclass(frozen=True, kw_only=True)
class Query(Row):
    """It changes nothing, and gives no handle or address that a replay needs. A replay leaves it
    out, since the program's later calls show what it made of the answer."""

    invalidates: Epoch = NOTHING

    is_query: ClassVar[bool] = True


class FrequentQuery(Query):
    """Programs make it so often that it has a shorter way through the trace and the recorder, which
    keep its arguments and no request. Its outputs must be small."""
