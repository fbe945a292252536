"""The table of formulas. A function's signature gives the schema, and calling it writes the body."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

MICROSOFT = "com.microsoft"
FLOATS = "float float16 bfloat16"
ALL_FLOATS = f"{FLOATS} double"

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclasses.dataclass(frozen=True)
class Formula:
    write: Callable[..., Any]
    inputs: str = ""
    outputs: str = ""
    types: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def keywords(self) -> dict[str, inspect.Parameter]:
        parameters = inspect.signature(self.write).parameters.values()
        return {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}


_FORMULAS: dict[tuple[str, str], Formula] = {}


def formula(
    op_type: str, inputs: str, outputs: str, *, domain: str = MICROSOFT, **types: str
) -> Callable[[Function], Function]:
    """Define an operator. Inputs and outputs are "name:T" items: a final ? is optional, and * variadic.

    The function takes `Ops` and then every input, with None for an omitted one. Its keyword-only parameters
    are the attributes, apart from `outputs`, which gets a flag for each output that says if it is wanted.
    It returns a term, or one for each output. Its docstring describes the operator.
    """

    def register(function: Function) -> Function:
        _FORMULAS[domain, op_type] = Formula(function, inputs, outputs, types)
        return function

    return register


def plain_form(op_type: str, *, domain: str = MICROSOFT) -> Callable[[Function], Function]:
    """A formula that only writes an operator out, as its schema and its kernels are elsewhere."""

    def register(function: Function) -> Function:
        _FORMULAS[domain, op_type] = Formula(function)
        return function

    return register


@functools.cache
def formulas() -> dict[tuple[str, str], Formula]:
    """Those that define their operator."""
    return {key: entry for key, entry in plain_forms().items() if entry.outputs}


@functools.cache
def plain_forms() -> dict[tuple[str, str], Formula]:
    """Every formula."""
    for family in pkgutil.iter_modules([str(Path(__file__).with_name("families"))]):
        importlib.import_module(f"{__package__}.families.{family.name}")
    return _FORMULAS
