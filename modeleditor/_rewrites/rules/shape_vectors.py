"""Computes each size, and each vector of sizes, once and from the earliest tensor that has it."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import onnx_ir as ir

from modeleditor._graph.specs import Dim, Dims, ir_shape
from modeleditor._rewrites.editing import Editor
from modeleditor._rewrites.matching import is_private, operands
from modeleditor._rewrites.sizes.tracker import dims_of

_MOST_COUNTED = 64


class _Recipe(NamedTuple):
    """A node that is yet to be made. An operand is a value, a constant's contents or another recipe."""

    op_type: str
    operands: tuple[Any, ...]
    attributes: tuple[tuple[str, int], ...]
    dims: Dims

    def parts(self) -> set[Any]:
        nested = (
            part for operand in self.operands if isinstance(operand, _Recipe) for part in operand.parts()
        )
        return {self, *nested, *(operand for operand in self.operands if isinstance(operand, ir.Value))}


def share_sizes(edit: Editor, graph: ir.Graph) -> int:
    """An int64 scalar or vector whose entries are all known, as numbers or as symbols, is rebuilt.

    It becomes an equal earlier value, or else is read from the shapes of the earliest tensors with those
    sizes, if that takes no more nodes. Sizes are equal only where the graph forces them to be.
    """
    return _Sweep(edit).run(graph)


class _Sweep:
    def __init__(self, edit: Editor) -> None:
        self._edit = edit
        self._values: dict[tuple[Dims, Dims], ir.Value] = {}  # by shape and entries
        self._holders: dict[Dim, ir.Value] = {}
        self._wholes: dict[Dims, ir.Value] = {}

    def run(self, graph: ir.Graph) -> int:
        rebuilt = 0
        for value in graph.inputs:
            self._note(value)
        for node in list(graph):
            if node.graph is None:
                continue
            if (
                self._edit.accepts(node)
                and not node.domain
                and len(node.outputs) == 1
                and self._rebuild(node)
            ):
                rebuilt += 1
            else:
                for value in node.outputs:
                    self._note(value)
        return rebuilt

    def _note(self, tensor: ir.Value) -> None:
        if (dims := dims_of(tensor)) and tensor.name and not _is_alive(self._wholes.get(dims)):
            self._wholes[dims] = tensor
            for size in dims:
                if isinstance(size, str) and not _is_alive(self._holders.get(size)):
                    self._holders[size] = tensor

    def _rebuild(self, node: ir.Node) -> bool:
        output = node.outputs[0]
        entries = self._edit.tracker.vectors.of(output) if output.dtype == ir.DataType.INT64 else None
        dims = dims_of(output) if entries else None
        if not entries or dims is None or None in entries or all(isinstance(e, int) for e in entries):
            return False
        recipe = self._recipe(dims, entries)
        if isinstance(recipe, ir.Value):
            return self._edit.bypass(node, recipe)
        if recipe is None or not _is_better(recipe, node):
            self._values[dims, entries] = output
            return False
        nodes: list[ir.Node] = []
        made = self._make(recipe, node, {}, nodes)
        nodes[-1].name = node.name
        if not self._edit.rewriter.substitute([output], nodes, before=node):
            return False
        for value in (each.outputs[0] for each in nodes):
            self._values[dims_of(value) or (), self._edit.tracker.vectors.of(value) or ()] = value
        self._values[dims, entries] = made
        return True

    def _recipe(self, dims: Dims, entries: Dims) -> Any:
        if _is_alive(known := self._values.get((dims, entries))):
            return known
        if dims and _is_alive(whole := self._wholes.get(entries)):
            return _Recipe("Shape", (whole,), (), dims)
        if (found := self._find(entries)) is not None:
            holder, start = found
            if dims and self._edit.opset >= 15:
                return _Recipe("Shape", (holder,), (("start", start), ("end", start + len(entries))), dims)
            shape = dims_of(holder) or ()
            indices = tuple(range(start, start + len(entries))) if dims else start
            return _Recipe("Gather", (self._recipe((len(shape),), shape), indices), (), dims)
        if len(entries) == 1:
            return None
        parts = []
        for is_fixed, group in itertools.groupby(entries, lambda entry: isinstance(entry, int)):
            run = tuple(group)
            joint = run if is_fixed else len(run) < len(entries) and self._recipe((len(run),), run)
            parts += [joint] if joint else [self._recipe((1,), (entry,)) for entry in run]
        return None if None in parts else _Recipe("Concat", tuple(parts), (("axis", 0),), dims)

    def _find(self, entries: Dims) -> tuple[ir.Value, int] | None:
        """The earliest tensor with the first symbol, if it has all these sizes in a row, and where."""
        holder = self._holders.get(next(entry for entry in entries if isinstance(entry, str)))
        shape = dims_of(holder) or ()
        if holder is None or not _is_alive(holder) or not _is_alive(self._wholes.get(shape)):
            return None
        starts = (start for start in range(len(shape)) if shape[start : start + len(entries)] == entries)
        return next(((holder, start) for start in starts), None)

    def _make(
        self, recipe: Any, old: ir.Node, made: dict[_Recipe, ir.Value], nodes: list[ir.Node]
    ) -> ir.Value:
        name = old.outputs[0].name
        if not isinstance(recipe, _Recipe):
            return self._edit.operand(recipe, f"{name}/entries")
        if recipe not in made:
            inputs = [self._make(operand, old, made, nodes) for operand in recipe.operands]
            like = ir.Value(
                name=f"{name}/{recipe.op_type}",
                type=ir.TensorType(ir.DataType.INT64),
                shape=ir_shape(recipe.dims),
            )
            label = old.name and f"{old.name}/{recipe.op_type}"
            nodes.append(
                self._edit.rewriter.node(
                    recipe.op_type, inputs, dict(recipe.attributes), like=[like], name=label
                )
            )
            made[recipe] = nodes[-1].outputs[0]
        return made[recipe]


def _is_alive(value: ir.Value | None) -> bool:
    return value is not None and ((maker := value.producer()) is None or maker.graph is not None)


def _is_better(recipe: _Recipe, node: ir.Node) -> bool:
    """It takes fewer nodes, or as many to read an earlier tensor or to read one directly."""
    parts = recipe.parts()
    cost = sum(isinstance(part, _Recipe) for part in parts)
    freed, read = [node], set()
    for user in freed:
        for value in operands(user):
            maker = value.producer()
            is_arithmetic = maker and user.op_type not in ("Shape", "Size") and len(maker.outputs) == 1
            if (
                maker
                and is_arithmetic
                and is_private(value)
                and value not in parts
                and len(freed) < _MOST_COUNTED
            ):
                freed.append(maker)
            else:
                read.add(value)
    if cost != len(freed) or recipe.op_type == "Concat":
        return cost < len(freed)
    return recipe.op_type != node.op_type or not read.issuperset(p for p in parts if isinstance(p, ir.Value))
