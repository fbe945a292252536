"""The table of forms. Each gives what its node does for every input that the node accepts, or declines."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import pkgutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import onnx_ir as ir

from modeleditor._building.building import Builder
from modeleditor._editing.forms.site import rewrite
from modeleditor._graph.graphs import operator_name

Function = TypeVar("Function", bound=Callable[..., Any])

COSTLY = 50
"""For a form that takes many times the node's time or memory."""


@dataclasses.dataclass(frozen=True)
class Form:
    name: str
    description: str
    operators: frozenset[str]
    """Empty for a form of any operator."""
    cost: int
    """In nodes, beyond those that it writes."""
    apply: Callable[[Builder, ir.Node], object]


_FORMS: dict[str, Form] = {}


def edit(operators: str = "", *, cost: int = 0, ways: Sequence[Any] = ()) -> Callable[[Function], Function]:
    """A form that edits a small model of the node alone. The first line of its docstring is for users.

    With `ways` there is a form for each, which the function gets as its last argument.
    """

    def register(function: Function) -> Function:
        description = (function.__doc__ or "").partition("\n")[0].rstrip(".")
        for way in [(way,) for way in ways] or [()]:
            name = function.__name__ + "".join(f"[{item}]" for item in way)
            assert name not in _FORMS, name
            apply = functools.partial(_with_last, function, way)
            _FORMS[name] = Form(name, description, frozenset(operators.split()), cost, apply)
        return function

    return register


def _with_last(function: Callable[..., Any], last: tuple[Any, ...], *first: Any) -> Any:
    return function(*first, *last)


def form(
    operators: str = "", *, cost: int = 0, ways: Sequence[Any] = (), widens: bool = False
) -> Callable[[Function], Function]:
    """A form that takes a `Site` and returns a term, or one for each output.

    With `widens` it sees float32 in place of half types, and its results are cast back.
    """

    def register(write: Function) -> Function:
        @functools.wraps(write)
        def apply(builder: Builder, node: ir.Node, *way: Any) -> None:
            rewrite(builder, node, lambda site: write(site, *way), widens=widens)

        edit(operators, cost=cost, ways=ways)(apply)
        return write

    return register


@functools.cache
def all_forms() -> dict[str, Form]:
    for family in pkgutil.iter_modules([str(Path(__file__).with_name("library"))]):
        importlib.import_module(f"{__package__}.library.{family.name}")
    return dict(sorted(_FORMS.items()))


def forms_for(node: ir.Node) -> list[Form]:
    """Those of its own operator, and then those of any."""
    own = [form for form in all_forms().values() if operator_name(node) in form.operators]
    return own + [form for form in all_forms().values() if not form.operators]
