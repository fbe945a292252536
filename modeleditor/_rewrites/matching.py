"""Small questions that rules ask of the graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import onnx_ir as ir

from modeleditor._rewrites.rewriter import Rewriter
from modeleditor._rewrites.values import constant_array

FUSED_TYPES = frozenset({ir.DataType.FLOAT, ir.DataType.FLOAT16})


class Matcher:
    """Sees the standard nodes of one graph, as far as the rewriter lets them change."""

    def __init__(self, rewriter: Rewriter, graph: ir.Graph) -> None:
        self.rewriter, self._graph = rewriter, graph

    def accepts(self, node: ir.Node) -> bool:
        # Before opset 7, broadcasting followed other rules.
        modern = self.rewriter.opsets.get("", 0) >= 7
        return modern and node.graph is self._graph and self.rewriter.may_change(node)

    def nodes(self, *op_types: str) -> Iterator[ir.Node]:
        """Those of these operators that give a float type worth fusing. The graph may change meanwhile."""
        for node in list(self._graph):
            if self._one_of(node, op_types) and node.outputs[0].dtype in FUSED_TYPES:
                yield node

    def _one_of(self, node: ir.Node | None, op_types: tuple[str, ...]) -> ir.Node | None:
        return node if node and node.op_type in op_types and not node.domain and self.accepts(node) else None

    def producer(self, value: ir.Value | None, *op_types: str) -> ir.Node | None:
        return None if value is None else self._one_of(value.producer(), op_types)

    def sole_producer(self, value: ir.Value | None, *op_types: str) -> ir.Node | None:
        """The producer, if nothing else reads the value."""
        return self.producer(value, *op_types) if value is not None and is_private(value) else None

    def sole_consumer(self, value: ir.Value, *op_types: str) -> ir.Node | None:
        return self._one_of(value.consumers()[0], op_types) if is_private(value) else None

    def with_scalar(self, value: ir.Value | None, op_type: str) -> tuple[ir.Value, float] | None:
        """(x, c) if the value is `x op c`, or `c op x` for Add and Mul."""
        node = self.producer(value, op_type)
        if node is None:
            return None
        first, second = operands(node)
        for x, other in [(first, second), (second, first)][: 2 if op_type in ("Add", "Mul") else 1]:
            if (number := scalar(other, beside=x)) is not None:
                return x, number
        return None

    def squared(self, value: ir.Value | None) -> ir.Value | None:
        if (power := self.with_scalar(value, "Pow")) is not None:
            return power[0] if power[1] == 2 else None
        product = self.producer(value, "Mul")
        return product.inputs[0] if product and product.inputs[0] is product.inputs[1] else None


class Rule(NamedTuple):
    """Tried on each node of some operators. It returns whether it has changed the graph."""

    name: str
    op_types: tuple[str, ...]
    apply: Callable[[Any, ir.Node], bool]

    def sweep(self, rewriter: Rewriter, graph: ir.Graph) -> None:
        match = Matcher(rewriter, graph)
        for node in match.nodes(*self.op_types):
            self.apply(match, node)


def rule(*op_types: str) -> Callable[[Callable[[Any, ir.Node], bool]], Rule]:
    """Makes a rule that is named after its function."""
    return lambda apply: Rule(apply.__name__, op_types, apply)


def operands(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None]


def other_operand(node: ir.Node, value: ir.Value) -> ir.Value:
    first, second = operands(node)
    return second if first is value else first


def permutation(node: ir.Node) -> list[int] | None:
    shape = operands(node)[0].shape
    if "perm" in node.attributes:
        return list(node.attributes["perm"].value)
    return None if shape is None else list(reversed(range(len(shape))))


def is_private(value: ir.Value) -> bool:
    return len(value.uses()) == 1 and not value.is_graph_output()


def scalar(value: ir.Value | None, *, beside: ir.Value) -> float | None:
    """The number in a finite one-element constant that does not raise the rank of `beside`."""
    is_single = value is not None and value.const_value is not None and value.const_value.size == 1
    array = constant_array(value) if is_single else None
    if array is None or array.ndim > (0 if beside.shape is None else len(beside.shape)):
        return None
    number = float(array.item())
    return number if math.isfinite(number) else None
