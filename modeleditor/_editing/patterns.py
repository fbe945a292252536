"""Finding nodes by the shape of the graph around them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from modeleditor._building.handles import Node, Value
from modeleditor._errors import ModelError
from modeleditor._graph.schemas import find_schema
from modeleditor._inference.bodies import default_attributes

_COMMUTATIVE = frozenset(
    {
        "Add",
        "Mul",
        "And",
        "Or",
        "Xor",
        "Equal",
        "Sum",
        "Max",
        "Min",
        "Mean",
        "BitwiseAnd",
        "BitwiseOr",
        "BitwiseXor",
    }
)


class Pattern:
    """An operator, with patterns for its leading inputs and values for its attributes.

    An input is another `Pattern`, a name that captures the value (a repeated name must capture the same one),
    a number that a constant must equal, a `Value`, or `...` for anything. Two operands of a commutative
    operator match in either order.
    """

    def __init__(self, op_type: str, /, *inputs: Any, domain: str = "", **attributes: Any) -> None:
        for item in inputs:
            if item is not Ellipsis and not isinstance(item, Pattern | str | int | float | Value):
                raise ModelError(
                    f"A pattern's input is a Pattern, a name, a number, a Value or ...; got {item!r}"
                )
        self._operator = (domain, op_type)
        self._inputs = inputs
        self._attributes = attributes

    def __repr__(self) -> str:
        parts = [self._operator[1], *self._inputs]
        return (
            f"Pattern({', '.join([*map(repr, parts), *(f'{k}={v!r}' for k, v in self._attributes.items())])})"
        )


@dataclasses.dataclass(frozen=True)
class Match:
    """One place where a pattern fits. `match[name]` is a captured value."""

    nodes: tuple[Node, ...]
    values: Mapping[str, Value]

    @property
    def node(self) -> Node:
        """The node that the outermost pattern matched."""
        return self.nodes[0]

    def __getitem__(self, name: str) -> Value:
        return self.values[name]


def match_at(pattern: Pattern, node: Node) -> Match | None:
    return next(_match_node(pattern, node, Match((), {})), None)


def _match_node(pattern: Pattern, node: Node, found: Match) -> Iterator[Match]:
    if (node.domain, node.op_type) != pattern._operator or len(node.inputs) < len(pattern._inputs):
        return
    if not all(_equal(_attribute(node, name), wanted) for name, wanted in pattern._attributes.items()):
        return
    if node not in found.nodes:
        found = Match((*found.nodes, node), found.values)
    yield from _match_inputs(pattern._inputs, node.inputs, found)
    if node.op_type in _COMMUTATIVE and not node.domain and len(node.inputs) == 2:
        yield from _match_inputs(pattern._inputs, node.inputs[::-1], found)


def _match_inputs(patterns: Sequence[Any], values: Sequence[Value | None], found: Match) -> Iterator[Match]:
    if not patterns:
        yield found
        return
    for extended in _match_value(patterns[0], values[0], found):
        yield from _match_inputs(patterns[1:], values[1:], extended)


def _match_value(pattern: Any, value: Value | None, found: Match) -> Iterator[Match]:
    if pattern is Ellipsis or pattern == value:
        yield found
    elif value is None or isinstance(pattern, Value):
        return
    elif isinstance(pattern, Pattern):
        if value.producer is not None and value == value.producer.output:
            yield from _match_node(pattern, value.producer, found)
    elif isinstance(pattern, str):
        if found.values.get(pattern, value) == value:
            yield Match(found.nodes, {**found.values, pattern: value})
    elif value.is_constant and set(value.shape or ()) <= {1} and _equal(value.numpy().reshape(()), pattern):
        yield found


def _attribute(node: Node, name: str) -> Any:
    if name in node.attributes:
        return node.attributes[name]
    version = node._builder.state.model.opset_imports.get(node.domain, 1)
    schema = find_schema(node.op_type, node.domain, version)
    default = None if schema is None else default_attributes(schema).get(name)
    return None if default is None else node._show(default.value)


def _equal(actual: Any, wanted: Any) -> bool:
    """Floats compare at the precision in which they are stored."""
    stored = np.asarray(actual, np.float32 if isinstance(actual, float) else None)
    if stored.dtype.kind in "fV" and np.asarray(wanted).dtype.kind in "iuf":
        with np.errstate(over="ignore"):
            return np.array_equal(stored, np.asarray(wanted).astype(stored.dtype))
    return np.array_equal(stored, wanted)
