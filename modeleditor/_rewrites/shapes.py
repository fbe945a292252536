"""Follows the contents of shape vectors, of which some entries are known and others are symbols.

Two dimensions share a symbol only if they are equal in every run. The model's own dimension names promise
no such thing, as feeds are not checked against each other.
"""

from __future__ import annotations

import itertools
import math

import numpy as np
import onnx_ir as ir

from modeleditor._graph.specs import Spec, refine, set_spec, spec_of
from modeleditor._inference.constants import Elements
from modeleditor._rewrites.rewriter import Rewriter, remove_if_unused

Entry = int | str | None
_MARK = "#"


def entries_of(shape: ir.Shape) -> list[Entry]:
    return [dim if type(dim) is int else dim.value for dim in shape.dims]  # type: ignore[union-attr]


def user_dimension(entry: Entry) -> Entry:
    """A symbol under the name that the model gave it, if any."""
    return entry.rpartition(_MARK)[0] or None if isinstance(entry, str) else entry


def _is_sequence(value: ir.Value) -> bool:
    kind = value.type
    return type(kind.elem_type if type(kind) is ir.OptionalType else kind) is ir.SequenceType


class _Vectors(Elements):
    """The editor's rules, for a whole graph. They hold here because equal names are equal symbols."""

    most_followed = math.inf

    def follow(self, value: ir.Value, depth: int) -> tuple[Entry, ...] | None:
        # A narrower type may not hold the size that a symbol stands for.
        is_exact = value.dtype == ir.DataType.INT64 or value.const_value is not None
        return super().follow(value, depth) if is_exact else None


class ShapeTracker:
    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter = rewriter
        self._vectors = _Vectors()
        self._counter = itertools.count()

    def name_input_dimensions(self, value: ir.Value) -> None:
        if _is_sequence(value):
            value.shape = None  # the shapes of a fed sequence's items are not checked
        elif value.shape is not None:
            dims = entries_of(value.shape)
            value.shape = ir.Shape([d if isinstance(d, int) and d >= 0 else self.symbol(d) for d in dims])

    def name_unknown_dimensions(self, value: ir.Value) -> None:
        # One symbol would say that all the items of a sequence have one size.
        if value.shape is not None and not _is_sequence(value):
            dims = entries_of(value.shape)
            named = [d if type(d) is int or (type(d) is str and _MARK in d) else self.symbol() for d in dims]
            if named != dims:
                value.shape = ir.Shape(named)

    def symbol(self, name: Entry = None) -> str:
        return f"{name if isinstance(name, str) else ''}{_MARK}{next(self._counter)}"

    def follow(self, node: ir.Node) -> np.ndarray | None:
        """Note what the node does to shape vectors. Returns its result if that proves to be constant."""
        output = node.outputs[0]
        entries = self._vectors.of(output) if output.dtype == ir.DataType.INT64 else None
        if not entries or not all(isinstance(entry, int) for entry in entries):
            return None
        return np.array(entries, np.int64).reshape(spec_of(output).dims or ())  # type: ignore[arg-type]

    def refine_reshape(self, node: ir.Node, *, rewrite: bool) -> None:
        """Learn a Reshape's result from its computed shape, and spell that as a constant if it can be."""
        data, target = node.inputs[0], node.inputs[-1]
        if data is None or target is None or target.const_value is not None or target is data:
            return
        entries = self._vectors.of(target)
        if entries is None:
            return
        old = [] if data.shape is None else entries_of(data.shape)
        kept = [isinstance(e, str) and old[axis : axis + 1] == [e] for axis, e in enumerate(entries)]
        known = [isinstance(entry, int) and entry > 0 for entry in entries]
        dims = zip(entries, kept, known, strict=True)
        followed = Spec(None, tuple(entry if same or fixed else None for entry, same, fixed in dims))
        set_spec(node.outputs[0], refine(spec_of(node.outputs[0]), followed))
        spelled = [0 if same else entry for entry, same in zip(entries, kept, strict=True)]
        if rewrite and not node.attributes.get_int("allowzero") and all(isinstance(e, int) for e in spelled):
            node.replace_input_with(1, self._rewriter.constant(np.array(spelled, np.int64), target.name))
            remove_if_unused(target.producer())
