"""Element types that an operator gained later. It computes in one that holds all their values."""

from __future__ import annotations

from typing import Any

import numpy as np

from modeleditor._building.handles import Value
from modeleditor._editing.opsets.node_draft import NodeDraft, cast, known_dtype
from modeleditor._graph.schemas import find_signature
from modeleditor._graph.specs import as_data_type, type_string

# Each holds every value of the first. onnxruntime's old kernels are for float32 and int32 above all.
_WIDER = {
    **dict.fromkeys(("bool", "int8", "uint8", "int16", "uint16"), ("int32", "float32")),
    **dict.fromkeys(("int32", "uint32"), ("int64", "float64")),
    **dict.fromkeys(("float16", "bfloat16"), ("float32",)),
}
# These only move or compare elements, so integers may pass through them as floats.
_ORDERING = {
    *("Max", "Min", "Clip", "Relu", "MaxPool", "TopK", "Pad", "Flatten", "DepthToSpace"),
    *("Equal", "Less", "Greater", "ReduceMax", "ReduceMin", "GatherND", "ScatterND"),
}
# Cutting a wider integer result down wraps around as these do.
_WRAPPING = {"Add", "Sub", "Mul", "Div", "MatMul", "ReduceSum"}
# Types that the schema has, but for which onnxruntime has no kernel below this opset.
_LATE_KERNELS = {
    **{(name, "float64"): 8 for name in ("Max", "Min")},
    **{(name, "int32"): 9 for name in ("Less", "Greater")},
    **{("DepthToSpace", dtype): 11 for dtype in ("int8", "uint8", "int32")},
}
# For these the type is the point, or not that of a plain tensor.
_TYPED = (
    "Cast",
    "BitCast",
    "Identity",
    "Optional",
    "Sequence",
    "Random",
    "EyeLike",
    "Bernoulli",
    "If",
    "Loop",
    "Scan",
)


def takes(draft: NodeDraft, dtype: Any, index: int = 0) -> bool:
    """Whether the operator has this type for this input at the target opset."""
    signature, name = find_signature(draft.op_type, "", draft.target), np.dtype(dtype).name
    if signature is None or draft.target < _LATE_KERNELS.get((draft.op_type, name), 0):
        return False
    if name == "bfloat16" and draft.node in draft.conversion.origins:
        return False  # onnxruntime has it for a few whole layers, but not for their parts
    return type_string(as_data_type(dtype)) in signature.input(index).types


def _wider(draft: NodeDraft, dtype: np.dtype, index: int) -> str | None:
    is_float = "float" in dtype.name
    if dtype.name == "bfloat16" and draft.target < 13:
        return None  # not even Cast has it
    for name in _WIDER.get(dtype.name, ()):
        is_exact = is_float or draft.op_type in _ORDERING or (draft.op_type in _WRAPPING and "int" in name)
        if is_exact and takes(draft, name, index):
            return "int64" if (draft.op_type, dtype.name) == ("Mul", "uint16") else name
    return None


def in_a_wider_type(draft: NodeDraft) -> list[Any] | None:
    here, there = (find_signature(draft.op_type, "", version) for version in (draft.source, draft.target))
    if here is None or there is None:
        return None
    if here.schema.since_version == there.schema.since_version and draft.node not in draft.conversion.origins:
        return None
    if draft.op_type.startswith(_TYPED) or "Sequence" in draft.op_type.removeprefix("ReverseSequence"):
        return None
    wider: dict[str, str] = {}  # by type variable
    for index, value in enumerate(draft.inputs[: there.max_inputs]):
        is_new = value is not None and value.dtype is not None and not takes(draft, value.dtype, index)
        if is_new and (name := _wider(draft, value.dtype, index)):
            wider[here.input(index).variable] = name
    if not wider:
        return None
    for index, value in enumerate(draft.inputs):
        if value is not None and here.input(index).variable in wider:
            draft.inputs[index] = value.astype(wider[here.input(index).variable])
    pairs = zip(draft.rebuilt_outputs(), draft.node.outputs, strict=True)
    return [
        new if new is None or old.dtype is None else _cast_back(draft, new, old.dtype.numpy())
        for new, old in pairs
    ]


def _cast_back(draft: NodeDraft, result: Value, dtype: np.dtype) -> Value:
    # Reducing nothing gives the wider type's extreme.
    if draft.op_type in ("ReduceMax", "ReduceMin") and dtype.kind == "b":
        return result > 0
    if draft.op_type in ("ReduceMax", "ReduceMin") and dtype.kind in "iu":
        result = draft.op("Clip", result.astype(np.float32), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return cast(result, dtype)


def chosen(draft: NodeDraft, condition: Value, first: Value, second: Value) -> Value:
    """Where, through a type for which onnxruntime has a kernel. A uint64 keeps its bits in an int64."""
    dtype = known_dtype(first)
    carrier = np.int64 if dtype.name in ("int8", "int16", "uint16", "uint32", "uint64") else dtype
    return cast(draft.op("Where", condition, cast(first, carrier), cast(second, carrier)), dtype)
