"""A node on its way between operator versions, as the changes and definitions see it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor._building.building import Builder
from modeleditor._building.handles import Value
from modeleditor._errors import ModelError
from modeleditor._graph.graphs import is_used


def require(condition: Any, reason: str) -> None:
    if not condition:
        raise ModelError(reason)


def known_dtype(value: Value) -> Any:
    require(value.dtype is not None, "that needs the type of its input, which is unknown")
    return value.dtype


@dataclasses.dataclass
class NodeDraft:
    """The form that `node` is to take. Inputs are values, arrays or None."""

    builder: Builder
    node: ir.Node
    op_type: str
    inputs: list[Any]
    attributes: dict[str, Any]
    finish: Callable[[Value], Value] | None = None  # turns the new node's output into the old one's

    @classmethod
    def of(cls, builder: Builder, node: ir.Node) -> NodeDraft:
        inputs = [None if value is None else Value(builder, value) for value in node.inputs]
        return cls(
            builder, node, node.op_type, inputs, {name: a.value for name, a in node.attributes.items()}
        )

    def op(self, op_type: str, *inputs: Any, **attributes: Any) -> Any:
        """Add a helper node, at the target opset."""
        return self.builder.op(op_type, *inputs, **attributes)

    def input(self, index: int) -> Any:
        return self.inputs[index] if index < len(self.inputs) else None

    def put(self, index: int, content: Any) -> None:
        self.inputs += [None] * (index + 1 - len(self.inputs))
        self.inputs[index] = content

    def constant(self, index: int) -> np.ndarray | None:
        content = self.input(index)
        if isinstance(content, Value):
            return content.numpy() if content.is_constant else None
        return content

    def take_constant(self, index: int, name: str) -> np.ndarray | None:
        if self.input(index) is None:
            return None
        found = self.constant(index)
        require(found is not None, f"its {name!r} would have to be a constant")
        self.inputs[index] = None
        return found

    @property
    def rank(self) -> int:
        require(self.inputs[0].shape is not None, "that needs the rank of its input, which is unknown")
        return len(self.inputs[0].shape)

    def uses_output(self, index: int) -> bool:
        return any(map(is_used, self.node.outputs[index:]))
