"""The client's table of the functions that the description knows."""

from __future__ import annotations

from collections.abc import Sequence

from cupatch.forwarder.api.categories import Category
from cupatch.forwarder.api.description import Function


def header(functions: Sequence[Function]) -> str:
    categories = "".join(f"    CATEGORY_{category.name},\n" for category in Category)
    numbers = "".join(f"    FUNCTION_{function.name},\n" for function in functions)
    return f"""#pragma once

enum function_category {{
{categories}}};

enum {{
{numbers}    DESCRIBED_FUNCTION_COUNT
}};

struct function_description {{
    const char *name;
    enum function_category category;
}};

/* Sorted by name. */
extern const struct function_description function_table[DESCRIBED_FUNCTION_COUNT];
"""


def source(functions: Sequence[Function]) -> str:
    rows = "".join(f'    {{"{f.name}", CATEGORY_{f.category.name}}},\n' for f in functions)
    return f"""#include "function_table.h"

const struct function_description function_table[DESCRIBED_FUNCTION_COUNT] = {{
{rows}}};
"""
