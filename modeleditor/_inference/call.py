"""A node reduced to what decides its outputs' types. Equal calls share one cached result."""

from __future__ import annotations

from typing import Any, NamedTuple

import onnx_ir as ir

from modeleditor._errors import ModelError
from modeleditor._graph.schemas import Signature
from modeleditor._graph.specs import Dim, Dims, Spec, spec_of, spec_of_tensor
from modeleditor._inference.constants import MAX_CONSTANT_SIZE, Elements, constant_of, is_shape_like

_Type = ir.AttributeType
_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
# For each operator, the first input whose elements (not only its shape) can decide an output's shape.
FIRST_DECIDING_INPUT = {
    **dict.fromkeys((f"Reduce{name}" for name in _REDUCTIONS.split()), 1),
    **dict.fromkeys(
        ("Reshape", "Expand", "Tile", "Slice", "Pad", "Squeeze", "Unsqueeze", "Split", "TopK"), 1
    ),
    **dict.fromkeys(("Resize", "Upsample", "OneHot", "SplitToSequence", "DFT", "STFT", "Col2Im"), 1),
    **dict.fromkeys(("CenterCropPad", "AffineGrid"), 1),
    **dict.fromkeys(("Range", "ConstantOfShape", "MelWeightMatrix"), 0),
    **dict.fromkeys(("HannWindow", "HammingWindow", "BlackmanWindow"), 0),
    "MaxUnpool": 2,
    "GroupQueryAttention": 6,
}


class Call(NamedTuple):
    signature: Signature
    op_type: str
    attributes: tuple[tuple[str, ir.AttributeType, Any], ...]
    inputs: tuple[Spec | None, ...]
    elements: tuple[tuple[int, tuple[Any, ...]], ...]  # by input index; may hold names and None
    outputs: tuple[bool, ...]  # False for an omitted one

    def attribute(self, name: str, default: Any = None) -> Any:
        return next((value for key, _, value in self.attributes if key == name), default)

    def input(self, index: int) -> Spec | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def dims(self, index: int) -> Dims | None:
        spec = self.input(index)
        return None if spec is None else spec.dims

    def kind(self, index: int) -> Any:
        spec = self.input(index)
        return None if spec is None else spec.kind

    def known(self, index: int) -> Dims | None:
        return dict(self.elements).get(index)

    def axis(self, name: str, default: int, rank: int) -> int:
        axis = self.attribute(name, default)
        if not -rank <= axis < rank:
            raise ModelError(f"{name}={axis} is out of range for rank {rank}")
        return axis % rank


class TensorAttribute:
    """Compares by type and shape alone, so that the cache neither reads a weight nor keeps it alive."""

    def __init__(self, tensor: ir.TensorProtocol) -> None:
        self.spec = spec_of_tensor(tensor)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorAttribute) and self.spec == other.spec

    def __hash__(self) -> int:
        return hash(self.spec)


def _attribute_key(attribute: ir.Attr) -> tuple[str, ir.AttributeType, Any]:
    kind, value = attribute.type, attribute.value
    if kind is _Type.TENSOR or kind is _Type.SPARSE_TENSOR:
        value = TensorAttribute(value)
    elif kind is _Type.TYPE_PROTO:
        value = spec_of(value)
    elif kind in (_Type.GRAPH, _Type.GRAPHS, _Type.TENSORS, _Type.SPARSE_TENSORS, _Type.TYPE_PROTOS):
        value = None
    elif attribute.name == "ep_cache_context":
        value = ""
    return attribute.name, kind, value


def _elements(node: ir.Node, first: int) -> tuple[tuple[int, tuple[Any, ...]], ...]:
    found = []
    follower = Elements()
    for index, value in enumerate(node.inputs[first:], first):
        if value is None:
            continue
        tensor = constant_of(value)
        if tensor is not None:
            if len(tensor.shape) <= 1 and tensor.size <= MAX_CONSTANT_SIZE:
                found.append((index, tuple(tensor.numpy().ravel().tolist())))
        elif is_shape_like(value) and (known := follower.of(value)) is not None:
            found.append((index, known))
    return tuple(found)


def input_spec(value: ir.Value) -> Spec:
    if value.type is None and value.const_value is not None:
        return spec_of_tensor(value.const_value)
    return spec_of(value)


def call_of(node: ir.Node, signature: Signature) -> Call:
    first = FIRST_DECIDING_INPUT.get(node.op_type)
    return Call(
        signature,
        node.op_type,
        tuple([_attribute_key(attribute) for attribute in node.attributes.data.values()]),
        tuple([None if value is None else input_spec(value) for value in node.inputs]),
        () if first is None else _elements(node, first),
        tuple([value.name != "" for value in node.outputs]),
    )


def require_equal(first: Dim, second: Dim, what: str) -> None:
    if isinstance(first, int) and isinstance(second, int) and first != second:
        raise ModelError(f"{what}: {first} and {second} differ")
