"""A node and its tensors as the oracle reads them, by other code than the runtime's."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from .estimate import Array


@dataclass(frozen=True, slots=True)
class Operation:
    source: ir.Node
    opsets: Mapping[str, int]
    op_type: str
    version: int
    """The opset in which the operator last changed, at or below the model's."""
    attributes: Mapping[str, Any]
    """Those the model sets, as int, float, str, array, or a tuple of these."""

    @classmethod
    def of(cls, node: ir.Node, opsets: Mapping[str, int]) -> Operation:
        version = _version(node.op_type, node.domain, opsets.get(node.domain, 1))
        attributes = {name: plain(attribute.value) for name, attribute in node.attributes.items()}
        return cls(node, opsets, node.op_type, version, attributes)

    @property
    def domain(self) -> str:
        return self.source.domain

    @property
    def operator(self) -> str:
        return f"{self.domain}.{self.op_type}" if self.domain else self.op_type

    @property
    def outputs(self) -> Sequence[ir.Value | None]:
        return without_trailing_gaps(self.source.outputs)

    def __str__(self) -> str:
        return f"{self.op_type} node {self.source.name or ''!r}"


@functools.cache
def _version(op_type: str, domain: str, opset: int) -> int:
    if not onnx.defs.has(op_type, opset, domain):
        return 1
    return onnx.defs.get_schema(op_type, opset, domain).since_version


def without_trailing_gaps(values: Sequence[ir.Value | None]) -> Sequence[ir.Value | None]:
    return values[: max((i + 1 for i, value in enumerate(values) if value and value.name), default=0)]


def plain(value: Any) -> Any:
    """An attribute's value."""
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, list | tuple):
        return tuple(map(plain, value))
    return array_of(value) if hasattr(value, "numpy") else value


def array_of(tensor: ir.TensorProtocol) -> Array:
    if tensor.dtype != ir.DataType.STRING:
        return tensor.numpy()
    texts = tensor.string_data() if isinstance(tensor, ir.StringTensor) else tensor.numpy().ravel().tolist()
    return np.array(plain(list(texts)), object).reshape(tuple(tensor.shape))


def declared_type(value: ir.Value | None) -> np.dtype[Any] | None:
    """The element type of a tensor, or of those in a sequence or an optional."""
    known = value is not None and isinstance(value.type, ir.TensorType | ir.SequenceType | ir.OptionalType)
    return value.dtype.numpy() if value and known and value.dtype else None
