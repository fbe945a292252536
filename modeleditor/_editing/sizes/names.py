"""Giving a named dimension another name, or a size."""

from __future__ import annotations

import re
from collections.abc import Collection

import onnx_ir as ir

from modeleditor._building.propagation import Propagation
from modeleditor._building.state import State
from modeleditor._editing.interface import require_default_fits
from modeleditor._errors import ModelError
from modeleditor._graph.graphs import all_values, root_graphs
from modeleditor._graph.specs import Dim, Spec, spec_of
from modeleditor._inference.validation import suggestion

# Exporters write sizes such as "4*s18" and "floor(s0/2) + 1". A word before a bracket is a function.
_SYMBOL = re.compile(r"\b[^\W\d]\w*\b(?!\()")
_OPERAND = r"[-(\s]*(?:\w+\([-(\s]*)*[\w.]+[)\s]*"
_EXPRESSION = re.compile(rf"{_OPERAND}(?:(?:\*\*|//|[-+*/%,]){_OPERAND})*")


def _symbols(dim: str) -> list[str]:
    return _SYMBOL.findall(dim) if _EXPRESSION.fullmatch(dim) else []


def _require_known(name: str, names: Collection[str]) -> None:
    if name not in names:
        hint = suggestion(str(name), names)
        raise ModelError(f"The model has no dimension named {name!r}{hint} (it has {sorted(names)[:20]})")


def rename_dimension(state: State, old: str, new: str) -> None:
    def renamed(dim: Dim) -> Dim:
        if not isinstance(dim, str) or old not in _symbols(dim) or dim == old:
            return new if dim == old else dim
        operand = new if new.isidentifier() else f"({new})"
        return _SYMBOL.sub(lambda found: operand if found[0] == old else found[0], dim)

    holders: list[ir.Value | ir.TypeAndShape] = [
        *(value for graph in root_graphs(state.model) for value in all_values(graph)),
        *filter(None, state.declared.values()),
    ]
    shapes = [(holder, spec_of(holder).dims or ()) for holder in holders]
    names = {dim for _, dims in shapes for dim in dims if isinstance(dim, str)}
    if old not in names:
        _require_known(old, {symbol for name in names for symbol in _symbols(name) or [name]})
    for holder, dims in shapes:
        if (after := tuple(map(renamed, dims))) != dims:
            assert holder.shape is not None
            denotations = [holder.shape.get_denotation(axis) for axis in range(len(dims))]
            state.journal.set(holder, "shape", ir.Shape(after, denotations=denotations))


def fix_dimension(state: State, changes: Propagation, name: str, size: int) -> None:
    values = [(value, spec_of(value)) for value in all_values(state.graph)]
    _require_known(name, {dim for _, spec in values for dim in spec.dims or () if isinstance(dim, str)})
    changes.only_refines = True
    for value, spec in values:
        if spec.dims is not None and name in spec.dims:
            fixed = Spec(spec.kind, tuple(size if dim == name else dim for dim in spec.dims))
            require_default_fits(value, fixed)
            changes.retype(value, fixed, stale=False)
            if (producer := value.producer()) is not None:
                changes.mark(producer, stale=False)
