"""What rules use to change a graph."""

from __future__ import annotations

import abc
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor._graph.graphs import QUANTIZATION, is_used, walk
from modeleditor._graph.storage import as_tensor
from modeleditor._rewrites.budget import Budget, Cost, cost_of

OPSET = "modeleditor.opset"
"""For a node that a rule wrote in another opset than the model's: the key in its `meta`, and in its
metadata in a context model."""

Kernel = Callable[[Sequence[np.ndarray | None]], list[Any]]
Evaluator = Callable[[ir.Node, Mapping[str, int]], Kernel | None]
"""Finds what computes a node at these opsets from its inputs. The editor itself runs nothing."""


class UniqueNames:
    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._counter = itertools.count()

    def unique(self, wanted: str | None) -> str:
        name = wanted
        while not name or name in self._taken:
            name = f"{wanted}_{next(self._counter)}"
        self._taken.add(name)
        return name


class Rewriter(abc.ABC):
    """A session and the simplifier each say which changes they accept."""

    def __init__(
        self, opsets: dict[str, int], names: UniqueNames, budget: Budget, evaluator: Evaluator
    ) -> None:
        self.opsets, self.names, self.budget, self.evaluator = opsets, names, budget, evaluator

    @abc.abstractmethod
    def may_change(self, node: ir.Node) -> bool:
        """Whether a rule may match this node."""

    @abc.abstractmethod
    def accepts(self, node: ir.Node) -> bool:
        """Whether this new node may enter the graph."""

    def cost_of(self, node: ir.Node) -> Cost | None:
        return cost_of(node)

    def may_fold(self, node: ir.Node) -> bool:
        """Whether the results of this constant node are worth storing."""
        return True

    def may_store(self, size: int, replaced: ir.Value | None = None) -> bool:
        """Whether there is room for a new constant of `size` bytes, which one node reads for `replaced`."""
        return self.budget.spend(Cost(size))

    def constant(self, array: np.ndarray, hint: str | None) -> ir.Value:
        value = ir.Value(name=self.names.unique(hint))
        set_constant(value, array)
        return value

    def node(
        self,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        attributes: Mapping[str, Any] | None = None,
        *,
        like: Sequence[ir.Value],
        name: str | None,
        domain: str = "",
        opset: int | None = None,
    ) -> ir.Node:
        """A new node, in no graph yet, whose outputs have the types and shapes of `like`."""
        outputs = [ir.Value(name=self.names.unique(v.name), type=v.type, shape=v.shape) for v in like]
        node = ir.node(op_type, inputs, attributes, domain=domain, outputs=outputs, name=name)
        node.meta[OPSET] = opset
        return node

    def substitute(self, old: Sequence[ir.Value], nodes: Sequence[ir.Node], before: ir.Node) -> bool:
        """Let the last of `nodes` compute `old`, if they are all accepted."""
        if not all(map(self.accepts, nodes)):
            for node in nodes:
                detach(node)
            return False
        assert before.graph is not None
        before.graph.insert_before(before, nodes)
        for value, new in zip(old, nodes[-1].outputs, strict=True):
            self.redirect(value, new)
        for value in old:
            remove_if_unused(value.producer())
        return True

    def redirect(self, old: ir.Value, new: ir.Value) -> bool:
        """Point every use of `old` at `new`. False if `old` must stay, as a graph output of its own."""
        if not old.is_graph_output():
            old.replace_all_uses_with(new)
            return True
        producer = new.producer()
        if producer is None or producer.graph is not old.graph or new.is_graph_output():
            for user, index in old.uses():
                user.replace_input_with(index, new)
            return False
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        old.name, new.name = new.name, old.name
        return True

    def become_constants(
        self, node: ir.Node, arrays: Sequence[np.ndarray | None]
    ) -> dict[ir.Value, np.ndarray]:
        """Remove the node, and put constants with these values in the place of its outputs."""
        made = {}
        for old, array in zip(node.outputs, arrays, strict=False):
            if array is not None and old.name:
                new = ir.Value(name=old.name)
                set_constant(new, array)
                made[new] = array
                old.replace_all_uses_with(new, replace_graph_outputs=True)
        remove_if_unused(node)
        return made


def set_constant(value: ir.Value, array: np.ndarray) -> None:
    value.const_value = as_tensor(array, value.name)
    value.type, value.shape = ir.TensorType(value.const_value.dtype), ir.Shape(array.shape)


def detach(node: ir.Node) -> None:
    """Make the node, and those in its bodies, stop counting as users of their inputs."""
    for inner in walk([node]):
        for index in range(len(inner.inputs)):
            inner.replace_input_with(index, None)


def remove_if_unused(start: ir.Node | None) -> None:
    """Remove a node that nothing reads, and then those that only it read."""
    pending = [start]
    while pending:
        node = pending.pop()
        if node is None or node.graph is None or any(map(is_used, node.outputs)):
            continue
        pending += (value.producer() for value in node.inputs if value is not None)
        detach(node)
        node.graph.remove(node)


def rename(item: ir.Value | ir.Node, name: str | None) -> None:
    """The IR would also rename a value's tensor, which the original model shares."""
    if isinstance(item, ir.Node):
        item.name = name
        return
    tensor, item.const_value = item.const_value, None
    item.name, item.const_value = name, tensor


def take_over(new: ir.Value, old: ir.Value) -> None:
    """Give a value the name and the annotations of the one that it replaces."""
    rename(new, old.name)
    new.doc_string = old.doc_string or new.doc_string
    new.metadata_props.update(old.metadata_props)
    if QUANTIZATION in old.meta.data:
        new.meta[QUANTIZATION] = old.meta[QUANTIZATION]
