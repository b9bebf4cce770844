"""For each call that travels: a structure of its arguments, and the code that encodes them.

One visitor serves both sides. It encodes in the client and decodes in the worker, so the two
cannot disagree.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from cupatch.forwarder.api.generate.description import Function
from cupatch.forwarder.api.generate.header import Parameter
from cupatch.forwarder.api.passing import (
    Address,
    Array,
    Callback,
    Custom,
    GridExtent,
    HostMemory,
    Passing,
    Text,
)
from cupatch.forwarder.api.row import (
    NOTHING,
    Category,
    Effect,
    Epoch,
    FrequentQuery,
    Queued,
    Remembered,
    Wrapped,
)
from cupatch.forwarder.api.visitors import LAUNCH_CONFIG


def parameter_list(function: Function) -> str:
    return ", ".join(parameter.declaration for parameter in function.prototype.parameters) or "void"


def header(functions: Sequence[Function]) -> str:
    lines = ["#pragma once", '#include "forwarder/api/api.h"']
    for function in functions:
        if function.travels or function.in_driver_api:
            members = [p.declaration for p in function.prototype.parameters] or ["char none"]
            lines.append(f"struct arguments_{function.name} {{ {'; '.join(members)}; }};")
    return "\n".join([*lines, ""])


def source(functions: Sequence[Function]) -> str:
    lines = [
        '#include "generated/call_arguments.h"',
        '#include "forwarder/codec/calls.h"',
        '#include "forwarder/codec/families.h"',
    ]
    rows = []
    for function in functions:
        if not function.travels:
            continue
        name, row = function.name, function.row
        depends_on = row.client.until if isinstance(row.client, Remembered | Queued) else NOTHING
        replies = [
            _expand(p.reply, n) for n, p in function.passing.items() if isinstance(p, Custom)
        ]
        replies = [statement for statement in replies if statement]
        lines += _visitor("request", function, _request(function))
        lines += _visitor("reply", function, replies) if replies else []
        lines.append(f'_Static_assert(sizeof(struct arguments_{name}) <= MAX_ARGUMENTS_BYTES, "");')
        rows.append(
            f"    [FUNCTION_{name}] = {{sizeof(struct arguments_{name}), request_{name}, "
            f"{f'reply_{name}' if replies else 'NULL'}, "
            f"{_effects(function)}, {epoch_bits(depends_on)}, {epoch_bits(row.invalidates)}}},"
        )
    table = ["const struct call_description call_table[DESCRIBED_FUNCTION_COUNT] = {", *rows, "};"]
    return "\n".join([*lines, *table, ""])


def _effects(function: Function) -> str:
    row = function.row
    implied = {
        "REPEATABLE": isinstance(row.client, Remembered),
        "QUEUEABLE": isinstance(row.client, Queued),
        "FREQUENT_QUERY": isinstance(row, FrequentQuery),
        "LINEAR_COPY": Wrapped.IN_PIECES in row.wrapped,
        "NEEDS_NO_INIT": function.category is Category.NVML,
    }
    names = [*(name for name, holds in implied.items() if holds), *(e.name for e in row.effects)]
    return " | ".join(f"EFFECT_{name}" for name in names) or "0"


def epoch_bits(epochs: Epoch) -> str:
    return " | ".join(f"EPOCH_{epoch.name}" for epoch in epochs) or "0"


def _visitor(phase: str, function: Function, statements: list[str]) -> list[str]:
    return [
        f"static void {phase}_{function.name}(struct codec *c, void *arguments)",
        "{",
        f"    struct arguments_{function.name} *a = arguments;",
        *(f"    {statement};" for statement in ["(void)a, (void)c", *statements]),
        "}",
    ]


def _expand(template: str, name: str) -> str:
    return re.sub(r"\$(\w+)", r"a->\1", template.replace("$$", f"${name}"))


def _goes_by_value(parameter: Parameter, passing: Passing | None) -> bool:
    if isinstance(passing, Address | HostMemory | GridExtent):
        return isinstance(passing, Address)
    return not (parameter.pointee or parameter.is_callback)


def _request(function: Function) -> list[str]:
    parameters = {parameter.name: parameter for parameter in function.prototype.parameters}
    statements = [
        f"codec_value(c, &a->{name}, sizeof(a->{name}))"
        for name, parameter in parameters.items()
        if _goes_by_value(parameter, function.passing.get(name))
    ]
    effects = function.row.effects
    streams = [name for name, parameter in parameters.items() if parameter.type_name == "CUstream"]
    default = "CU_STREAM_PER_THREAD" if function.per_thread else "CU_STREAM_LEGACY"
    if streams or function.passing.get("config") is LAUNCH_CONFIG:
        stream = f"a->{streams[0]}" if streams else "(a->config ? a->config->hStream : NULL)"
        work_stream = f"{stream} ? {stream} : {default}"
    else:
        is_blocking = function.category is Category.COPY or Effect.DRAINS_STREAM in effects
        work_stream = default if is_blocking else "NULL"
    if function.category is Category.COPY and streams:
        statements.append(f"c->stream = {work_stream}")
    if effects & (Effect.WRITES_HOST | Effect.DRAINS_STREAM):
        statements.append(f"c->work_stream = {work_stream}")
    if isinstance(function.row.client, Queued):
        statements += [
            f"c->event = a->{name}" for name, p in parameters.items() if p.type_name == "CUevent"
        ]
    for name, passing in function.passing.items():
        if template := _template(passing, parameters[name]):
            statements.append(_expand(template, name))
    return statements


def _template(passing: Passing, parameter: Parameter) -> str:
    match passing:
        case Array(count):
            assert parameter.pointee
            size = "1" if parameter.pointee.name == "void" else "sizeof(*$$)"
            return f"codec_array(c, &$$, (size_t)({count}), {size}, {passing.direction})"
        case Text():
            return "codec_text(c, &$$)"
        case HostMemory(size, direction):
            return f"codec_host_memory(c, &$$, {size}, {direction})"
        case Callback(kind):
            return f"codec_callback(c, &$$, {kind})"
        case GridExtent(limit):
            return f"codec_grid_extent(c, &$$, {limit})"
        case Custom(request):
            return request
    return ""
