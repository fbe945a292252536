"""The edits that give a node the batch's size."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from modeleditor._building.building import Builder
from modeleditor._building.handles import Value
from modeleditor._building.literals import make_attribute
from modeleditor._building.propagation import Propagation
from modeleditor._editing import grafting, wiring
from modeleditor._editing.sizes.batching.sample import (
    BATCH,
    ONE,
    Arithmetic,
    Blocked,
    Place,
    Sample,
    Size,
    Sizes,
)
from modeleditor._editing.sizes.search import Axis
from modeleditor._graph.graphs import is_used, subgraphs
from modeleditor._inference.constants import constant_of

_BESIDE_FREE = "has the old size in a shape that also depends on other free dimensions"


class InFunction(Exception):
    """A node of a function needs an edit, which would reach the function's other calls too."""


class Kept(NamedTuple):
    """An entry of a shape that the model computes."""

    shape: ir.Value
    position: int


# A number, a fixed multiple of BATCH, or an entry that stays.
Entry = int | Size | Kept


def entry_for(size: Size) -> Entry | None:
    """None for a size that depends on another free dimension."""
    if size.fixed is not None:
        return size.fixed
    return size if (size.over(BATCH) or size).fixed else None


class Writer:
    def __init__(
        self, builder: Builder, changes: Propagation, arithmetic: Sequence[Arithmetic], source: Axis
    ) -> None:
        self.sample: Sample = arithmetic[0].sample
        self.arithmetic = arithmetic
        self.edited: set[ir.Node] = set()
        self.settled: set[tuple[ir.Node, int]] = set()  # the inputs that are right for any batch
        self.overrides = False  # whether the model would have done something else along the axis
        self.node: ir.Node  # the one being edited
        self._builder, self._changes, self._source = builder, changes, source
        self._replaced: list[ir.Value] = []
        self._entry = functools.cache(self._make_entry)
        self._vector = functools.cache(self._make_vector)
        self._made: dict[tuple[Any, ...], ir.Value] = {}

    def _require_editable(self) -> None:
        if self.node not in self._builder.state.ranks:
            raise InFunction
        self.edited.add(self.node)

    def op(self, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        self._require_editable()
        key = (op_type, *(i if isinstance(i, ir.Value) else repr(i) for i in inputs), repr(attributes))
        if key not in self._made:
            given = [Value(self._builder, i) if isinstance(i, ir.Value) else i for i in inputs]
            self._made[key] = self._builder.op(op_type, *given, **attributes)._ir
        return self._made[key]

    def constant(self, array: np.ndarray) -> ir.Value:
        self._require_editable()
        return self._builder.operand(array)

    def _make_entry(self, entry: Entry) -> ir.Value:
        if isinstance(entry, Kept):
            return self.op("Gather", entry.shape, [entry.position])
        if isinstance(entry, int):
            return self.constant(np.array([entry], np.int64))
        if entry == BATCH:
            return self.op("Gather", self.op("Shape", self._source[0]), [self._source[1]])
        return self.op("Mul", self._entry(BATCH), self._entry(entry.first // BATCH.first))

    def _make_vector(self, *entries: Entry) -> ir.Value:
        if all(isinstance(entry, int) for entry in entries):
            return self.constant(np.array(entries, np.int64))
        parts = [self._entry(entry) for entry in entries]
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=0)

    def vector(self, entries: Sequence[Entry | None]) -> ir.Value:
        if None in entries:
            raise Blocked(self.node, _BESIDE_FREE)
        return self._vector(*entries)

    def target(self, sizes: Sizes) -> ir.Value:
        """A Reshape's shape. It is a constant if a -1 can stand for all that is not fixed."""
        entries = [entry_for(size) for size in sizes]
        if 0 in entries:
            raise Blocked(self.node, "reshapes an empty tensor")
        free = [axis for axis, size in enumerate(sizes) if size.fixed is None]
        entries[entries.index(None) if None in entries else free[0]] = -1
        return self.vector(entries)

    def reshape(self, value: ir.Value, sizes: Sizes) -> ir.Value:
        return self.op("Reshape", value, self.target(sizes))

    def spread(self, value: ir.Value, place: Place, size: Size, *, batched: bool = False) -> ir.Value:
        """Repeat a value so that an axis, whose old size was `size`, has the batch at this place."""
        sample, axis = self.sample, place.axis
        sizes = sample.sizes(value)
        inner = size.over(place.outer.times(sample.old))
        assert inner is not None
        if sample.old != ONE:
            if (count := place.outer.fixed) is None or size.fixed is None:
                raise Blocked(self.node, _BESIDE_FREE)
            positions = np.arange(size.fixed).reshape(count, sample.old.first, -1)[:, 0].ravel()
            value = self.op("Gather", value, positions.tolist(), axis=axis)
        before, after = sizes[:axis], sizes[axis + 1 :]
        if size == sample.old:
            return self.op("Expand", value, self.vector([BATCH, *[1] * len(after)]))
        if place.outer == ONE and not batched:
            return self.op("Tile", value, self.vector([*[1] * axis, BATCH, *[1] * len(after)]))
        if batched:
            parts, wanted = (ONE, BATCH, ONE), [entry_for(place.outer), 1, entry_for(inner)]
        else:
            parts, wanted = (place.outer, ONE, inner), [1, BATCH, 1]
        apart = [entry_for(size) or -1 for size in (*before, *parts, *after)]
        if apart.count(-1) > 1:
            raise Blocked(self.node, _BESIDE_FREE)
        value = self.op("Reshape", value, self.vector(apart))
        value = self.op("Expand", value, self.vector([*wanted, *[1] * len(after)]))
        return self.reshape(value, (*before, place.outer.times(BATCH).times(inner), *after))

    def set_input(self, index: int, value: ir.Value) -> None:
        self._require_editable()
        if index < len(self.node.inputs) and (previous := self.node.inputs[index]) is not None:
            self._replaced.append(previous)
        self._builder.state.set_input(self.node, index, value)
        self.settled.add((self.node, index))
        self._changes.mark(self.node, stale=False)

    def set_attribute(self, name: str, content: Any) -> None:
        self._require_editable()
        self._builder.state.journal.put(self.node.attributes, name, make_attribute(name, content, None))

    def set_result(self, body: ir.Graph, index: int, value: ir.Value) -> None:
        with self._builder.setting(graph=body):
            own = value if value.graph is body and not is_used(value) else self._builder.identity(value)
        self._builder.state.journal.replace(body.outputs, index, own)
        self._changes.output_changed(body, stale=False)

    def replace_node(self, result: ir.Value) -> None:
        """`result` is the last value that was made."""
        self._made = {key: value for key, value in self._made.items() if value is not result}
        self._replaced += filter(None, self.node.inputs)
        grafting.substitute(self._builder, self._changes, self.node, [result])

    def is_changed(self, value: ir.Value | None) -> bool:
        return any(value in arithmetic.changed for arithmetic in self.arithmetic)

    def set_entries(self, index: int, wanted: Mapping[int, Sequence[Entry | None]]) -> None:
        """Give some entries of a shape one of their acceptable values, and the others their old ones."""
        given = self.node.inputs[index]
        assert given is not None
        olds = [fact.elements for fact in self.sample.facts(given)]
        if olds[0] is None or olds[1] is None:
            raise Blocked(self.node, f"takes its sizes from {given.name!r}, which only a run shows")
        entries: list[Entry | None] = []
        is_right = True
        for position, old in enumerate(map(Size, olds[0], olds[1])):
            choices = wanted.get(position, [old.fixed if old.fixed is not None else old])
            if any(self._gives(given, position, choice) for choice in choices):
                is_number = old.fixed is not None and self._gives(given, position, old)
                entries.append(old.fixed if is_number else Kept(given, position))
                continue
            is_right = False
            self.overrides |= not self._gives(given, position, old)
            entries.append(entry_for(choices[0]) if isinstance(choices[0], Size) else choices[0])
        self.settled.add((self.node, index))
        if not is_right:
            self.set_input(index, self.vector(entries))

    def _gives(self, shape: ir.Value, position: int, entry: Entry | None) -> bool:
        for arithmetic in self.arithmetic:
            found = tuple((fact.elements or ())[position] for fact in arithmetic.facts(shape))
            share = entry.over(BATCH) if isinstance(entry, Size) else None
            wanted = (entry, entry) if isinstance(entry, int) else entry
            if found != (share.times(arithmetic.batch) if share else wanted):
                return False
        return True

    def hold(self, index: int) -> None:
        """Give an input that is computed from the batch's size the value that it had for one sample."""
        given = self.node.inputs[index]
        assert given is not None
        self.overrides = True
        if self.sample.old != ONE:
            raise Blocked(self.node, "computes with the size of that axis")
        tensor = self.sample.facts(given)[0].tensor
        if tensor is not None and self.sample.elements(given) is not None:
            self.set_input(index, self.constant(tensor.numpy()))
        elif len(self.sample.sizes(given)) == 1 and given.dtype == ir.DataType.INT64:
            self.set_entries(index, {})
        else:
            raise Blocked(self.node, _BESIDE_FREE)

    def tidy(self) -> None:
        """Remove what only the replaced shapes needed."""
        state = self._builder.state
        while self._replaced:
            value = self._replaced.pop()
            if not state.is_live(value) or is_used(value):
                continue
            node = value.producer()
            if node is None and constant_of(value) is not None:
                wiring.remove_source(state, value)
            elif node is not None and not any(map(is_used, node.outputs)) and not subgraphs(node):
                self._replaced += filter(None, node.inputs)
                state.remove_node(node)
