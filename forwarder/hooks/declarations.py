"""The API's types as C declarations, for cffi."""

from __future__ import annotations

from typing import Any

_KNOWN_TO_CFFI = ("size_t", "uint32_t", "uint64_t", "void")


def declare(type_: Any, declarator: str = "") -> str:
    if isinstance(type_, str):
        return f"{type_} {declarator}"
    match type_["kind"]:
        case "pointer":
            return declare(type_["to"], f"*{declarator}")
        case "array":
            return declare(type_["of"], f"{declarator}[{type_['length']}]")
        case "enum":
            is_signed = min(type_["values"].values()) < 0
            return f"{'int' if is_signed else 'unsigned int'} {declarator}"
        case "struct" | "union":
            return f"{type_['kind']} {body(type_)} {declarator}"
    return f"void {declarator}"


def body(aggregate: dict[str, Any]) -> str:
    members = (f"{declare(field['type'], field['name'] or '')}; " for field in aggregate["fields"])
    return f"{{ {''.join(members) or 'char none; '}}}"


def declare_all(types: dict[str, Any]) -> str:
    """Each typedef comes after those that it uses, and the bodies of structures come last."""
    typedefs: dict[str, str] = {}
    bodies = []

    def visit(type_: Any) -> None:
        if isinstance(type_, dict):
            members = (field["type"] for field in type_.get("fields", ()))
            for inner in (type_.get("to"), type_.get("of"), *members):
                visit(inner)
        elif type_ and type_ not in typedefs and _is_typedef(type_, types[type_]):
            visit(types[type_])
            typedefs[type_] = f"typedef {declare(types[type_], type_)};"

    for name, type_ in types.items():
        visit(name)
        if name.startswith(("struct ", "union ")) and "fields" in type_:
            bodies.append(f"{name} {body(type_)};")
    return "\n".join([*typedefs.values(), *bodies])


def _is_typedef(name: str, type_: Any) -> bool:
    is_primitive = isinstance(type_, dict) and type_["kind"] in ("integer", "float")
    return not (is_primitive or name in _KNOWN_TO_CFFI or name.startswith(("struct ", "union ")))
