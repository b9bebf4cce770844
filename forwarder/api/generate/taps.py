"""For each driver function, what the hooks and the tracer need; and the header for hooks."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from cupatch.forwarder.api.generate import tracing
from cupatch.forwarder.api.generate.calls import parameter_list
from cupatch.forwarder.api.generate.description import Function
from cupatch.forwarder.api.generate.tracing import Capture
from cupatch.forwarder.api.row import FrequentQuery

_HOOK_HEADER = Path(__file__).parents[2] / "hooks/cupatch.h"
_LIST_PLACE = "/* The build lists each function's arguments here. */"


def _typed(functions: Sequence[Function]) -> list[Function]:
    return [function for function in functions if function.in_driver_api and function.is_declared]


def source(functions: Sequence[Function]) -> str:
    lines = [
        '#include "forwarder/library/launches.h"',
        '#include "forwarder/library/queries.h"',
        '#include "generated/call_arguments.h"',
        '#include "forwarder/trace/capture.h"',
    ]
    rows = []
    for function in _typed(functions):
        name = function.name
        inputs = [capture for capture in tracing.captures(function) if not capture.is_output]
        outputs = [capture for capture in tracing.captures(function) if capture.is_output]
        lines += [
            *_entry(function, "tap", f"tap_call(tap_route_of(FUNCTION_{name}), &a)"),
            *_capturer("inputs", name, inputs),
        ]
        lines += _capturer("outputs", name, outputs)
        lines.append(f'_Static_assert({len(inputs) + len(outputs)} <= MAX_CAPTURES, "");')
        size = f"sizeof(struct arguments_{name})" if function.prototype.parameters else "0"
        launches = function.row.launches
        kernel = f"offsetof(struct arguments_{name}, {launches})" if launches else "-1"
        capturers = (
            f"inputs_{name}" if inputs else "NULL",
            f"outputs_{name}" if outputs else "NULL",
        )
        members = (
            f"(void *)tap_{name}, {', '.join(capturers)}, {size}, {len(inputs) + len(outputs)}, "
            f"{kernel}, FUNCTION_{function.plain_name}"
        )
        short_entry = "NULL"
        description = f"(struct tap_description){{{members}, NULL}}"
        if isinstance(function.row, FrequentQuery):
            call = f"tap_query(FUNCTION_{name}, &a, {description}, invoke_{name}, recorded)"
            room = f"QUERY_RECORD_BYTES({size}, {len(inputs) + len(outputs)})"
            local = f"    _Alignas(TRACE_WORD_BYTES) char recorded[{room}];"
            lines += [*_invoker(function), *_entry(function, "query", call, local)]
            short_entry = f"(void *)query_{name}"
        elif launches and not outputs:
            call = f"tap_launch(FUNCTION_{name}, &a, {description}, invoke_{name})"
            lines += [*_invoker(function), "HOT", *_entry(function, "launch", call)]
            short_entry = f"(void *)launch_{name}"
        rows.append(f"    [FUNCTION_{name}] = {{{members}, {short_entry}}},")
    table = ["const struct tap_description tap_table[DESCRIBED_FUNCTION_COUNT] = {", *rows, "};"]
    return "\n".join([*lines, *table, ""])


def _entry(function: Function, prefix: str, call: str, *declarations: str) -> list[str]:
    name = function.name
    names = [parameter.name for parameter in function.prototype.parameters]
    return [
        f"static CUresult {prefix}_{name}({parameter_list(function)})",
        "{",
        f"    struct arguments_{name} a = {{{', '.join(names) or '0'}}};",
        *declarations,
        f"    return {call};",
        "}",
    ]


def invokers(functions: Sequence[Function]) -> str:
    lines = ['#include "generated/call_arguments.h"', '#include "forwarder/codec/calls.h"']
    lines += [line for function in _typed(functions) for line in _invoker(function)]
    lines.append(
        "CUresult (*const call_invokers[DESCRIBED_FUNCTION_COUNT])(void *, const void *) = {"
    )
    lines += [f"    [FUNCTION_{f.name}] = invoke_{f.name}," for f in _typed(functions)]
    return "\n".join([*lines, "};", ""])


def _invoker(function: Function) -> list[str]:
    name = function.name
    names = [parameter.name for parameter in function.prototype.parameters]
    return [
        f"static CUresult invoke_{name}(void *code, const void *arguments)",
        "{",
        f"    const struct arguments_{name} *a = arguments;",
        "    (void)a;",
        f"    return ((__typeof__(&{name}))code)({', '.join(f'a->{n}' for n in names)});",
        "}",
    ]


def _capturer(phase: str, name: str, captures: Sequence[Capture]) -> list[str]:
    if not captures:
        return []
    return [
        f"static char *{phase}_{name}(char *next, const void *arguments)",
        "{",
        f"    const struct arguments_{name} *a = arguments;",
        *(f"    next = {_capturing(capture)};" for capture in captures),
        "    return next;",
        "}",
    ]


def _capturing(capture: Capture) -> str:
    assert capture.parameter.pointee
    pointer = f"a->{capture.parameter.name}"
    if capture.count is None:
        return f"capture_text(next, {f'PEEK({pointer})' if capture.is_indirect else pointer})"
    if capture.member:
        whole = f"PEEK({pointer})"
        elements, count = f"{whole}.{capture.member}", f"{whole}.{capture.count}"
        return f"capture_array(next, {elements}, {count}, sizeof(*{pointer}->{capture.member}))"
    count = re.sub(r"(?<!sizeof\()\*\$(\w+)", r"PEEK($\1)", capture.count).replace("$", "a->")
    size = "1" if capture.parameter.pointee.name == "void" else f"sizeof(*{pointer})"
    if count == "1":
        return f"capture_one(next, {pointer}, {size})"
    return f"capture_array(next, {pointer}, (size_t)({count}), {size})"


def hook_header(functions: Sequence[Function]) -> str:
    """Macros, so that a hook needs only the types of the functions that it names."""
    lines = []
    for function in _typed(functions):
        members = "".join(f"{p.declaration}; " for p in function.prototype.parameters)
        lines.append(f"#define CUPATCH_ARGUMENTS_{function.name} {members or 'char none;'}".strip())
    return _HOOK_HEADER.read_text().replace(_LIST_PLACE, "\n".join(lines))
