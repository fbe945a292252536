"""A node on its way between operator versions, as the rules see it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor._building.building import Builder
from modeleditor._building.handles import Value
from modeleditor._building.propagation import Propagation
from modeleditor._editing import grafting, wiring
from modeleditor._editing.opsets.evaluation import Evaluation
from modeleditor._errors import ModelError
from modeleditor._graph.graphs import is_used


def require(condition: Any, reason: str) -> None:
    if not condition:
        raise ModelError(reason)


def known_dtype(value: Value) -> Any:
    require(value.dtype is not None, "that needs the type of its input, which is unknown")
    return value.dtype


def known_shape(value: Value) -> tuple[Any, ...]:
    require(value.shape is not None, "that needs the rank of its input, which is unknown")
    return value.shape or ()


def fixed_size(value: Value, axis: int) -> int:
    shape = known_shape(value)
    size = shape[axis] if -len(shape) <= axis < len(shape) else None
    if not isinstance(size, int):
        raise ModelError(f"that needs a fixed size for axis {axis} of {value.name!r}")
    return size


def cast(value: Value, dtype: Any) -> Value:
    return value if known_dtype(value) == dtype else value.astype(dtype)


def widened(value: Value) -> Value:
    """In float32 if it is of a half type, in which the steps of a formula would round or overflow."""
    return value.astype(np.float32) if known_dtype(value).name in ("float16", "bfloat16") else value


@dataclasses.dataclass
class Conversion:
    """What the nodes of one conversion share."""

    builder: Builder
    changes: Propagation
    domain: str
    source: int
    target: int
    refusals: dict[ir.Node, str] = dataclasses.field(default_factory=dict)
    origins: dict[ir.Node, ir.Node] = dataclasses.field(default_factory=dict)  # what a new node spells out
    shapes: dict[tuple[Value, Any], Value] = dataclasses.field(default_factory=dict)  # by value and graph

    def substitute(self, node: ir.Node, results: Sequence[ir.Value], heir: ir.Node | None) -> None:
        """Replace a node, whose name and notes pass to `heir`."""
        state = self.builder.state
        grafting.substitute(self.builder, self.changes, node, results)
        if heir is None:
            return
        if node.name and node.name not in state.nodes.items:
            wiring.rename_node(state, heir, node.name)
        notes: list[tuple[Any, Any]] = [(node, heir)]
        notes += [
            (old, new) for old, new in zip(node.outputs, results, strict=False) if new.producer() is heir
        ]
        for old, new in notes:
            state.journal.set(new, "doc_string", old.doc_string)
            for key, text in old.metadata_props.items():
                state.journal.put(new.metadata_props, key, text)


@dataclasses.dataclass
class NodeDraft:
    """The form that `node` is to take. Inputs are values, arrays or None."""

    conversion: Conversion
    node: ir.Node
    op_type: str
    inputs: list[Any]
    attributes: dict[str, Any]
    finish: Callable[[Value], Value] | None = None  # turns the new node's output into the old one's

    @classmethod
    def of(cls, conversion: Conversion, node: ir.Node) -> NodeDraft:
        inputs = [None if value is None else Value(conversion.builder, value) for value in node.inputs]
        attributes = {name: attribute.value for name, attribute in node.attributes.items()}
        return cls(conversion, node, node.op_type, inputs, attributes)

    @property
    def source(self) -> int:
        return self.conversion.source

    @property
    def target(self) -> int:
        return self.conversion.target

    def op(self, op_type: str, *inputs: Any, outputs: Any = None, **attributes: Any) -> Any:
        """Add a helper node."""
        return self.conversion.builder.call("", op_type, inputs, attributes, outputs)

    def value(self, content: Any) -> Value:
        return Value(self.conversion.builder, self.conversion.builder.operand(content))

    def rebuilt(self, **attributes: Any) -> Any:
        """Add a node as the draft now stands, with these attributes changed; None drops one."""
        outputs = [bool(value.name) for value in self.node.outputs]
        return self.op(self.op_type, *self.inputs, outputs=outputs, **{**self.attributes, **attributes})

    def rebuilt_outputs(self, **attributes: Any) -> tuple[Any, ...]:
        results = self.rebuilt(**attributes)
        return results if isinstance(results, tuple) else (results,)

    def shape_of(self, value: Value) -> Value:
        known, key = self.conversion.shapes, (value, self.conversion.builder.graph)
        if key not in known or not self.conversion.builder.state.is_live(known[key]._ir):
            known[key] = self.op("Shape", value)
        return known[key]

    def size_of(self, value: Value, axis: int | list[int]) -> Value:
        if value.shape:
            axis = np.mod(axis, len(value.shape)).tolist()
        return self.op("Gather", self.shape_of(value), axis)

    def input(self, index: int) -> Any:
        return self.inputs[index] if index < len(self.inputs) else None

    def put(self, index: int, content: Any) -> None:
        self.inputs += [None] * (index + 1 - len(self.inputs))
        self.inputs[index] = content

    def constant(self, index: int) -> np.ndarray | None:
        """An input's elements, if they follow from constants and fixed sizes."""
        content = self.input(index)
        if not isinstance(content, Value):
            return content
        return content.numpy() if content.is_constant else Evaluation(reads_sizes=True).of(content._ir)

    def is_computed(self, index: int) -> bool:
        return self.input(index) is not None and self.constant(index) is None

    def take_constant(self, index: int, name: str) -> np.ndarray | None:
        if self.input(index) is None:
            return None
        found = self.constant(index)
        require(found is not None, f"its {name!r} would have to be a constant")
        self.inputs[index] = None
        return found

    @property
    def rank(self) -> int:
        return len(known_shape(self.inputs[0]))

    @property
    def dtype(self) -> Any:
        return known_dtype(self.inputs[0])

    def uses_output(self, index: int) -> bool:
        return any(map(is_used, self.node.outputs[index:]))
