"""The typed ends of a remote call: the client's entries, and the worker's calls into the driver."""

from __future__ import annotations

from collections.abc import Sequence

from cupatch.forwarder.api.generate.calls import epoch_bits, parameter_list
from cupatch.forwarder.api.generate.description import Function
from cupatch.forwarder.api.passing import ADDRESS, OUT
from cupatch.forwarder.api.row import LOCAL, Check, Effect, Epoch, Remembered, Wrapped

# As in struct recent_answer.
_RECENT_WORDS = 2


def _signature(prefix: str, function: Function) -> str:
    return f"{function.prototype.result} {prefix}_{function.name}({parameter_list(function)})"


def _has_client_code(function: Function) -> bool:
    return function.row.client is LOCAL or Wrapped.CLIENT in function.row.wrapped


def client_header(functions: Sequence[Function]) -> str:
    lines = [
        "#pragma once",
        '#include "forwarder/api/api.h"',
        '#include "generated/function_table.h"',
    ]
    lines += [f"{_signature('remote', f)};" for f in functions if f.travels]
    lines += [f"{_signature('client', f)};" for f in functions if _has_client_code(f)]
    lines.append("/* NULL for a function that is unsupported. */")
    lines.append("extern void *const remote_entries[DESCRIBED_FUNCTION_COUNT];")
    lines.append("/* The same, for the backend's own use in the middle of a call. */")
    lines.append("extern void *const remote_inner_entries[DESCRIBED_FUNCTION_COUNT];")
    return "\n".join([*lines, ""])


def client_source(functions: Sequence[Function]) -> str:
    headers = (
        "forwarder/core/signal_handlers.h",
        "forwarder/remote/client/recent_answers.h",
        "forwarder/remote/client/remote.h",
        "generated/call_arguments.h",
        "generated/remote_entries.h",
    )
    lines = [f'#include "{header}"' for header in headers]
    outer, inner = [], []
    for function in functions:
        name = function.name
        if function.travels:
            lines += _entry(function)
        if not function.why_unsupported:
            callee = f"client_{name}" if _has_client_code(function) else f"remote_{name}"
            lines += _outer_entry(function, callee)
            outer.append(f"    [FUNCTION_{name}] = (void *)enter_{name},")
            inner.append(f"    [FUNCTION_{name}] = (void *){callee},")
    lines += ["void *const remote_entries[DESCRIBED_FUNCTION_COUNT] = {", *outer, "};"]
    lines += ["void *const remote_inner_entries[DESCRIBED_FUNCTION_COUNT] = {", *inner, "};"]
    return "\n".join([*lines, ""])


def _outer_entry(function: Function, callee: str) -> list[str]:
    result = function.prototype.result
    values = ", ".join(parameter.name for parameter in function.prototype.parameters)
    refusal = (
        function.row.when_interrupting or f"remote_refuse_interruption(FUNCTION_{function.name})"
    )
    return [
        f"static {_signature('enter', function)}",
        "{",
        "    if (backend_is_in_call) {",
        f"        return ({result}){refusal};",
        "    }",
        "    mark_for_handlers(&backend_is_in_call, true);",
        f"    {result} outcome = {callee}({values});",
        "    mark_for_handlers(&backend_is_in_call, false);",
        "    return outcome;",
        "}",
    ]


def _entry(function: Function) -> list[str]:
    values = ", ".join(parameter.name for parameter in function.prototype.parameters) or "0"
    carrier = "remote_copy" if Wrapped.IN_PIECES in function.row.wrapped else "remote_call"
    call = f"{carrier}(FUNCTION_{function.name}, &a)"
    making = [
        f"    struct arguments_{function.name} a = {{{values}}};",
        f"    {function.prototype.result} outcome = ({function.prototype.result}){call};",
    ]
    body = _through_recent_answers(function, making)
    return [_signature("remote", function), "{", *body, "    return outcome;", "}"]


def _through_recent_answers(function: Function, making: list[str]) -> list[str]:
    """For a remembered query that takes up to two words and gives up to two. For any other
    function, `making` stays as it is."""
    row, parameters = function.row, function.prototype.parameters
    outputs = [each.name for each in parameters if function.passing.get(each.name) == OUT]
    inputs = [
        each.name for each in parameters if function.passing.get(each.name, ADDRESS) == ADDRESS
    ]
    if (
        not isinstance(row.client, Remembered)
        or Epoch.ATTRIBUTES in row.client.until
        or Effect.SETS_THREAD_STATE in row.effects
        or row.check not in (Check.NONE, Check.DEVICE_ATTRIBUTE)
        or len(inputs) + len(outputs) != len(parameters)
        or len(inputs) > _RECENT_WORDS
        or not 0 < len(outputs) <= _RECENT_WORDS
    ):
        return making
    words = [*(f"(uint64_t){name}" for name in inputs), *["0"] * (_RECENT_WORDS - len(inputs))]
    asked = ", ".join([f"FUNCTION_{function.name}", epoch_bits(row.client.until), *words])
    fits = " && ".join(f"{name} && sizeof(*{name}) <= sizeof(uint64_t)" for name in outputs)
    sizes = [f"smaller(sizeof(*{name}), sizeof(uint64_t))" for name in outputs]
    return [
        f"    bool fits = {fits};",
        f"    struct recent_question question = recent_question_of({asked});",
        "    const uint64_t *known = fits ? recent_answer_to(&question) : NULL;",
        "    if (known) {",
        *(f"        memcpy({name}, known + {i}, {sizes[i]});" for i, name in enumerate(outputs)),
        "        return 0;",
        "    }",
        *making,
        "    uint64_t *room = fits && outcome == 0 ? recent_answer_room(&question) : NULL;",
        "    if (room) {",
        *(f"        memcpy(room + {i}, {name}, {sizes[i]});" for i, name in enumerate(outputs)),
        "    }",
    ]


def worker_header(functions: Sequence[Function]) -> str:
    lines = [
        "#pragma once",
        '#include "forwarder/api/api.h"',
        '#include "generated/function_table.h"',
    ]
    lines += [f"{_signature('worker', f)};" for f in functions if Wrapped.WORKER in f.row.wrapped]
    lines.append("/* Calls the driver, or the worker's own version, with decoded arguments. */")
    table = "extern int (*const worker_invokers[DESCRIBED_FUNCTION_COUNT])(void *arguments);"
    return "\n".join([*lines, table, ""])


def worker_source(functions: Sequence[Function]) -> str:
    lines = [
        '#include "generated/call_arguments.h"',
        '#include "forwarder/remote/worker/driver.h"',
        '#include "generated/worker_entries.h"',
    ]
    rows = []
    for function in functions:
        if function.travels:
            name = function.name
            wrapped = Wrapped.WORKER in function.row.wrapped
            values = ", ".join(
                f"a->{parameter.name}" for parameter in function.prototype.parameters
            )
            lines += [
                f"static int invoke_{name}(void *arguments)",
                "{",
                f"    const struct arguments_{name} *a = arguments;",
                "    (void)a;",
                f"    return (int){f'worker_{name}' if wrapped else f'DRIVER({name})'}({values});",
                "}",
            ]
            rows.append(f"    [FUNCTION_{name}] = invoke_{name},")
    table = ["int (*const worker_invokers[DESCRIBED_FUNCTION_COUNT])(void *) = {", *rows, "};"]
    return "\n".join([*lines, *table, ""])
