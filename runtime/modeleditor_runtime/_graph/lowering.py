"""From IR nodes and values to the flat forms that providers take."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor.internal import OPSET, array_of, as_text, find_schema, numpy_type, static_shape

from .._errors import InvalidArgument
from .._interface.node import Node, ValueType
from .._operators import kernels

_UNKNOWN = ValueType()


def is_text(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "OUST"


def onnx_type_of(dtype: np.dtype[Any]) -> ir.DataType:
    if is_text(dtype):
        return ir.DataType.STRING
    if not dtype.isnative:
        raise InvalidArgument(f"{dtype.str} is not in this machine's byte order: convert it with astype")
    try:
        return ir.DataType.from_numpy(dtype)
    except TypeError:
        raise InvalidArgument(f"ONNX has no element type for {dtype}") from None


def value_type(value: ir.Value) -> ValueType:
    match value.type:
        case ir.TensorType(dtype=dtype) | ir.SparseTensorType(dtype=dtype):
            return ValueType("tensor", numpy_type(dtype), static_shape(value))
        case ir.SequenceType():
            return ValueType("sequence", numpy_type(value.dtype))
        case ir.OptionalType():
            return ValueType("optional", numpy_type(value.dtype))
        case None:
            return _UNKNOWN
    return ValueType("map")


def lower_node(node: ir.Node, opsets: Mapping[str, int]) -> Node:
    opset = node.meta.get(OPSET) or opsets.get(node.domain, 1)
    schema = find_schema(node.op_type, node.domain, opset)
    inputs, outputs = _present(node.inputs), _present(node.outputs)
    return Node(
        name=node.name or "",
        domain=node.domain,
        op_type=node.op_type,
        version=opset if schema is None else schema.since_version,
        inputs=tuple(value.name or "" if value else "" for value in inputs),
        outputs=tuple(value.name or "" if value else "" for value in outputs),
        attributes={name: _attribute(attribute) for name, attribute in node.attributes.items()},
        input_types=tuple(value_type(value) if value else None for value in inputs),
        output_types=tuple(value_type(value) if value else None for value in outputs),
        constants=_Arrays(
            {v.name: v.const_value for v in inputs if v and v.name and v.const_value is not None}
        ),
    )


def find_kernel(node: ir.Node, opsets: Mapping[str, int]) -> Callable[[Sequence[Any]], list[Any]] | None:
    """The plain NumPy kernel that folds a node."""
    lowered = lower_node(node, opsets)
    if kernels.REGISTRY.decline(lowered):
        return None
    return lambda inputs: kernels.evaluate(lowered, inputs[: len(lowered.inputs)])


class _Arrays(Mapping[str, np.ndarray]):
    """Few constants are ever looked at, and a packed or sparse one is costly to read."""

    def __init__(self, tensors: Mapping[str, ir.TensorProtocol]) -> None:
        self._tensors = tensors

    def __getitem__(self, name: str) -> np.ndarray:
        return array_of(self._tensors[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)


def _present(values: Sequence[ir.Value | None]) -> list[ir.Value | None]:
    present = [value if value is not None and value.name else None for value in values]
    while present and present[-1] is None:
        present.pop()
    return present


def _attribute(attribute: ir.Attr) -> Any:
    match attribute.type:
        case ir.AttributeType.TENSOR:
            return array_of(attribute.value)
        case ir.AttributeType.TENSORS:
            return tuple(map(array_of, attribute.value))
        case ir.AttributeType.STRING:
            return as_text(attribute.value)
        case ir.AttributeType.STRINGS:
            return tuple(map(as_text, attribute.value))
        case ir.AttributeType.INTS | ir.AttributeType.FLOATS:
            return tuple(attribute.value)
    return attribute.value
