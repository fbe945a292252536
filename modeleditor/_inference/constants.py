"""What is known, before running, about the elements of the small tensors that decide shapes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor._graph.graphs import FIXED
from modeleditor._graph.sizes import onnx_slice
from modeleditor._graph.specs import Dim, Dims, spec_of
from modeleditor._graph.storage import as_tensor

MAX_CONSTANT_SIZE = 4096
MAX_DEPTH = 24
_MAX_ELEMENTS = 64
_INDEX_TYPES = (ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL)
_LITERAL_TYPES = {"int": np.int64, "float": np.float32, "string": object}


def constant_of(value: ir.Value) -> ir.TensorProtocol | None:
    """The tensor that a value always holds. An initializer that can be fed has none."""
    if value.const_value is not None:
        return None if value.is_graph_input() and FIXED not in value.meta else value.const_value
    node = value.producer()
    if node is None or node.op_type != "Constant" or node.domain:
        return None
    return constant_attribute(node)


def constant_attribute(node: ir.Node) -> ir.TensorProtocol | None:
    for name, attribute in node.attributes.data.items():
        if attribute.type in (ir.AttributeType.TENSOR, ir.AttributeType.SPARSE_TENSOR):
            return attribute.value
        dtype = _LITERAL_TYPES.get(name.removeprefix("value_").removesuffix("s"))
        if dtype is not None and attribute.value is not None:
            return as_tensor(np.array(attribute.value, dtype))
    return None


def is_shape_like(value: ir.Value) -> bool:
    shape = value.shape
    return value.dtype in _INDEX_TYPES and shape is not None and len(shape) <= 1


def carries_elements(node: ir.Node) -> bool:
    """Whether knowledge of elements passes through this node."""
    return not node.domain and (node.op_type in _RULES or node.op_type in ("Shape", "Size", "Constant"))


class Elements:
    """Follows shape arithmetic backwards from a value. Each element is a number, a name or None."""

    most_followed: float = 256  # values, for the inputs of one node

    def __init__(self) -> None:
        self._seen: dict[ir.Value, Dims] = {}

    def of(self, value: ir.Value | None, depth: int = 0) -> Dims | None:
        if value is None:
            return None
        if value not in self._seen:
            size = (value.shape.dims or (1,))[0] if value.shape is not None and is_shape_like(value) else None
            if not isinstance(size, int) or size > _MAX_ELEMENTS:
                return None
            is_near = depth < MAX_DEPTH and len(self._seen) < self.most_followed
            found = self.follow(value, depth) if is_near else None
            self._seen[value] = found if found is not None and len(found) == size else (None,) * size
        return self._seen[value]

    def follow(self, value: ir.Value, depth: int) -> Dims | None:
        if (tensor := constant_of(value)) is not None:
            return tuple(map(int, tensor.numpy().ravel().tolist())) if tensor.size <= _MAX_ELEMENTS else None
        node = value.producer()
        if node is None or not carries_elements(node) or not node.inputs or node.inputs[0] is None:
            return None
        if len(node.inputs) > _MAX_ELEMENTS:
            return None
        attributes = {name: attribute.value for name, attribute in node.attributes.items()}
        if node.op_type in ("Shape", "Size"):
            dims = spec_of(node.inputs[0]).dims
            if dims is None:
                return None
            if node.op_type == "Size":
                return (representable(product(dims), value.dtype),)
            return dims[attributes.get("start") : attributes.get("end")]
        inputs = [self.of(operand, depth + 1) for operand in node.inputs]
        if any(
            known is None and operand is not None for known, operand in zip(inputs, node.inputs, strict=True)
        ):
            return None
        found = _RULES[node.op_type](inputs, attributes)
        return None if found is None else tuple(representable(element, value.dtype) for element in found)


def representable(element: Dim, dtype: ir.DataType | None) -> Dim:
    if dtype == ir.DataType.BOOL:
        return int(element != 0) if isinstance(element, int) else None
    limit = 2**31 if dtype == ir.DataType.INT32 else 2**63
    return None if isinstance(element, int) and not -limit <= element < limit else element


def product(dims: Dims) -> Dim:
    sizes = [dim for dim in dims if isinstance(dim, int)]
    others = [dim for dim in dims if not isinstance(dim, int)]
    if not others or 0 in sizes:
        return math.prod(sizes)
    return others[0] if len(others) == 1 and math.prod(sizes) == 1 else None


def all_known(elements: Dims | None) -> bool:
    return elements is not None and all(isinstance(element, int) for element in elements)


def _gather(inputs: list[Any], attributes: dict[str, Any]) -> Dims | None:
    data, indices = inputs
    return tuple(data[i] if isinstance(i, int) and -len(data) <= i < len(data) else None for i in indices)


def _slice(inputs: list[Any], attributes: dict[str, Any]) -> Dims | None:
    data = inputs[0]
    starts, ends, _, steps = [*inputs[1:], None, None, None, None][:4]
    bounds = (
        *(starts or attributes.get("starts", ())),
        *(ends or attributes.get("ends", ())),
        *(steps or (1,)),
    )
    if len(bounds) != 3 or not all_known(bounds) or bounds[2] == 0:
        return None
    return data[onnx_slice(len(data), *bounds)]


def elementwise(function: Callable[..., Dim]) -> Callable[[list[Any], dict[str, Any]], Dims | None]:
    def rule(inputs: list[Any], attributes: dict[str, Any]) -> Dims | None:
        sizes = {len(elements) for elements in inputs} - {1}
        if len(sizes) > 1:
            return None
        size = sizes.pop() if sizes else 1
        return tuple(
            map(function, *(elements * size if len(elements) == 1 else elements for elements in inputs))
        )

    return rule


def _add(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return a + b
    return a if b == 0 else b if a == 0 else None


def _subtract(a: Dim, b: Dim) -> Dim:
    return _add(a, -b) if isinstance(b, int) else None


def _divide(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int) and a >= 0 and b > 0:
        return a // b
    return a if b == 1 else None


def _equal(a: Dim, b: Dim) -> Dim:
    if a is None or b is None:
        return None
    if a == b or (isinstance(a, int) and isinstance(b, int)):
        return int(a == b)
    # A named size is never negative.
    return 0 if any(isinstance(side, int) and side < 0 for side in (a, b)) else None


def _fill(inputs: list[Any], attributes: dict[str, Any]) -> Dims | None:
    value = attributes.get("value")
    if value is None or value.size != 1 or not all_known(inputs[0]) or math.prod(inputs[0]) > _MAX_ELEMENTS:
        return None
    return (int(value.numpy().item()),) * math.prod(inputs[0])


_RULES: dict[str, Callable[[list[Any], dict[str, Any]], Dims | None]] = {
    **dict.fromkeys(("Identity", "Cast", "Squeeze", "Unsqueeze", "Reshape"), lambda inputs, _: inputs[0]),
    "Concat": lambda inputs, _: tuple(element for elements in inputs for element in elements),
    "Gather": _gather,
    "Slice": _slice,
    "ConstantOfShape": _fill,
    "Add": elementwise(_add),
    "Sub": elementwise(_subtract),
    "Mul": elementwise(lambda a, b: product((a, b))),
    "Div": elementwise(_divide),
    "Equal": elementwise(_equal),
    "Where": elementwise(lambda condition, a, b: None if condition is None else a if condition else b),
}
