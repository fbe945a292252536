"""Quantisation that the older operators lack becomes the arithmetic that defines it."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from modeleditor._building.handles import Value
from modeleditor._editing.opsets.families.element_types import takes
from modeleditor._editing.opsets.families.indexing import positions
from modeleditor._editing.opsets.node_draft import (
    NodeDraft,
    cast,
    fixed_size,
    known_dtype,
    known_shape,
    require,
    widened,
)
from modeleditor._editing.opsets.rules import DOWN, spelled_below, step


def _is_per_tensor(draft: NodeDraft) -> bool:
    return draft.inputs[1].shape in ((), (1,))


def _result_type(draft: NodeDraft) -> np.dtype:
    return known_dtype(Value(draft.conversion.builder, draft.node.outputs[0]))


def _is_expressible(draft: NodeDraft) -> bool:
    x, scale = draft.inputs[:2]
    if x.dtype is None or scale.dtype is None:
        return True
    is_quantizing = draft.op_type == "QuantizeLinear"
    real, stored = (x.dtype, _result_type(draft)) if is_quantizing else (_result_type(draft), x.dtype)
    precision = draft.attributes.get("precision") or scale._ir.dtype
    return (
        takes(draft, stored, 2)
        and takes(draft, x.dtype)
        and takes(draft, scale.dtype, 1)
        and (draft.target >= 23 or (real in (scale.dtype, np.int32) and precision == scale._ir.dtype))
        and (draft.target >= 21 or not draft.attributes.get("block_size"))
        and (draft.target >= 13 or _is_per_tensor(draft))
    )


def _spread(draft: NodeDraft, parameter: Value) -> Value:
    """A scale or a zero point in a shape that broadcasts to the data."""
    x, block = draft.inputs[0], draft.attributes.get("block_size")
    if _is_per_tensor(draft):
        return parameter if parameter.shape == () else draft.op("Squeeze", parameter)
    axis = draft.attributes.get("axis", 1) % draft.rank
    if block:
        return draft.op("Gather", parameter, draft.op("Div", positions(draft, x, axis), block), axis=axis)
    trailing = list(range(1, draft.rank - axis))
    return draft.op("Unsqueeze", parameter, axes=trailing) if trailing else parameter


@spelled_below(25, "DequantizeLinear")
def _dequantize(draft: NodeDraft) -> Value | None:
    if _is_expressible(draft):
        return None
    stored = [index for index in (0, 2) if draft.input(index) is not None]
    is_packed = draft.dtype.name in ("int4", "uint4", "int2", "uint2") and not takes(draft, draft.dtype)
    if is_packed and all(draft.inputs[index].is_constant for index in stored):
        byte = np.uint8 if draft.dtype.name.startswith("u") else np.int8
        for index in stored:
            draft.inputs[index] = draft.inputs[index].numpy().astype(byte)
        return draft.rebuilt()
    return dequantized_by_arithmetic(draft)


def dequantized_by_arithmetic(draft: NodeDraft) -> Value:
    x = draft.inputs[0].astype(np.float32)
    if draft.input(2) is not None:
        x = x - _spread(draft, draft.inputs[2].astype(np.float32))
    return cast(x * _spread(draft, cast(draft.inputs[1], np.float32)), _result_type(draft))


@spelled_below(25, "QuantizeLinear")
def _quantize(draft: NodeDraft) -> Value | None:
    is_typed = draft.node.outputs[0].dtype is not None
    return quantized_by_arithmetic(draft) if is_typed and not _is_expressible(draft) else None


def quantized_by_arithmetic(draft: NodeDraft) -> Value | None:
    stored = draft.node.outputs[0].dtype
    if stored is None or stored.numpy().kind not in "iu":
        return None
    x, scale = draft.inputs[:2]
    precision = ir.DataType(draft.attributes.get("precision") or scale._ir.dtype).numpy()
    require(precision.name in ("float16", "bfloat16", "float32", "float64"), f"it divides in {precision}")
    steps = draft.op("Round", widened(cast(x, precision) / _spread(draft, cast(scale, precision))))
    if draft.input(2) is not None:
        steps = steps + _spread(draft, draft.inputs[2].astype(steps.dtype))
    limits = np.iinfo(stored.numpy())
    return draft.op("Clip", steps, limits.min, limits.max).astype(stored.numpy())


@step(DOWN, 23, "QuantizeLinear", "DequantizeLinear")
def _drop_implied_types(draft: NodeDraft) -> None:
    name = "precision" if draft.op_type == "QuantizeLinear" else "output_dtype"
    if draft.attributes.get(name) == draft.inputs[1]._ir.dtype:
        draft.attributes.pop(name, None)


@step(DOWN, 21, "QuantizeLinear")
def _type_from_the_zero_point(draft: NodeDraft) -> None:
    if draft.attributes.pop("output_dtype", 0) and draft.input(2) is None:
        shape = [fixed_size(draft.inputs[1], axis) for axis in range(len(known_shape(draft.inputs[1])))]
        draft.put(2, np.zeros(shape, _result_type(draft)))


@step(DOWN, 13, "QuantizeLinear", "DequantizeLinear")
def _one_scale(draft: NodeDraft) -> None:
    require(draft.inputs[1].shape in ((), (1,)), "a scale for each position of an axis needs opset 13")
    draft.attributes.pop("axis", None)
