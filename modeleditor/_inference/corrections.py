"""Shapes that ONNX's own inference functions get wrong. A rule's result replaces theirs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from modeleditor._graph.schemas import Signature
from modeleditor._graph.sizes import (
    common_scale,
    proportional_length,
    range_length,
    scaled_length,
    window_count,
)
from modeleditor._graph.specs import Dim, Dims, Spec
from modeleditor._inference.call import FIRST_DECIDING_INPUT, Call
from modeleditor._inference.constants import all_known
from modeleditor._inference.refinements import broadcast

# Takes the dimensions that ONNX found for the first output, which also shows that the attributes are valid.
_Rule = Callable[[Call, Dims], Dims | None]
_Correction = Callable[[Call, list[Spec]], list[Spec]]


def _windows(call: Call, found: Dims) -> Dims | None:
    """ONNX keeps a window that starts in the padding before opset 22, and lets pads override auto_pad."""
    weights = call.dims(3 if call.op_type == "QLinearConv" else 1)
    data = call.dims(0)
    kernel: Any = call.attribute("kernel_shape") or (weights or ())[2:]
    if data is None or not all_known(kernel) or not len(kernel) + 2 == len(data) == len(found):
        return found
    rank = len(kernel)
    strides, dilations = (call.attribute(name) or (1,) * rank for name in ("strides", "dilations"))
    pads = call.attribute("pads") or (0,) * 2 * rank
    mode = call.attribute("auto_pad", "NOTSET"), call.attribute("ceil_mode", 0)
    if not len(strides) == len(dilations) == rank or min(strides) < 1:
        return found[:2] + (None,) * rank
    counts = [
        window_count(size, (kernel[i] - 1) * dilations[i] + 1, strides[i], (pads[i], pads[rank + i]), *mode)
        if isinstance(size, int)
        else -1
        for i, size in enumerate(data[2:])
    ]
    return (*found[:2], *(None if count < 0 else count for count in counts))


def _conv_transpose(call: Call, found: Dims) -> Dims | None:
    """ONNX drops the axes that output_shape shrinks, and departs from its text under auto_pad."""
    data, mode = call.dims(0), call.attribute("auto_pad", "NOTSET")
    if wanted := call.attribute("output_shape"):
        return (*found[:2], *wanted)
    if data is None or mode == "NOTSET":
        return found
    if mode.startswith("SAME"):
        pairs = zip(data[2:], call.attribute("strides") or (1,) * len(data), strict=False)
        return (*found[:2], *(size * stride if isinstance(size, int) else None for size, stride in pairs))
    return found[:2] + (None,) * len(data[2:]) if call.attribute("pads") else found


def _resize(call: Call, found: Dims) -> Dims | None:
    """ONNX multiplies in float64."""
    data = call.dims(0)
    if data is None:
        return found
    scales: Any = call.attribute("scales") or call.known(2 if call.signature.schema.since_version > 10 else 1)
    sizes: Any = call.known(3)
    axes = call.attribute("axes") or range(len(data))
    lengths: list[Any] = [data[axis] for axis in axes]
    policy = call.attribute("keep_aspect_ratio_policy", "stretch")
    resized: list[Dim] = [None] * len(axes)
    if scales and len(scales) == len(axes):
        for position, (length, scale) in enumerate(zip(lengths, scales, strict=True)):
            if scale == 1 or (isinstance(length, int) and 0 <= length * scale < 2**62):
                resized[position] = scaled_length(length, scale)
    elif policy == "stretch":
        return found
    elif all_known(sizes) and all_known(tuple(lengths)) and len(sizes) == len(axes) and min(sizes) >= 0:
        scale = common_scale(lengths, sizes, policy)
        resized = sizes if scale is None else [proportional_length(length, scale) for length in lengths]
    changed = {axis % len(data): size for axis, size in zip(axes, resized, strict=True)}
    return tuple(changed.get(axis, size) for axis, size in enumerate(data))


def _range(call: Call, found: Dims) -> Dims | None:
    """ONNX subtracts in float32."""
    bounds: list[Any] = [element for index in range(3) for element in call.known(index) or ()]
    if len(bounds) != 3 or not all(isinstance(bound, float) for bound in bounds):
        return found
    has_length = bounds[2] and math.fabs((bounds[1] - bounds[0]) / bounds[2]) < 2**62
    return (range_length(*bounds) if has_length else None,)


def _squeeze(call: Call, found: Dims) -> Dims | None:
    """Before opset 11, ONNX skips axes that are out of order. An empty attribute is an absent one."""
    data, axes = call.dims(0), call.attribute("axes")
    if data is None or axes is None:
        return found
    if axes:
        return tuple(
            size for axis, size in enumerate(data) if axis not in axes and axis - len(data) not in axes
        )
    return tuple(size for size in data if size != 1) if all_known(data) else None


def _unsqueeze(call: Call, found: Dims) -> Dims | None:
    """Before opset 11, ONNX skips negative axes."""
    data, axes = call.dims(0), call.attribute("axes")
    if data is None or not axes:
        return found
    dims, rank = list(data), len(data) + len(axes)
    for axis in sorted(axis % rank for axis in axes):
        dims.insert(axis, 1)
    return tuple(dims)


def _slice(call: Call, found: Dims) -> Dims | None:
    """Version 10 keeps the name of a size that it cuts. The refinement finds all the sizes."""
    return found if len(call.inputs) == 1 else (None,) * len(found)


def _dft(call: Call, found: Dims) -> Dims | None:
    """ONNX keeps the name of the axis to which an unknown dft_length gives another size."""
    axis = (call.known(2) or (None,))[0] if call.input(2) else -2
    axis = axis if call.signature.schema.since_version >= 20 else call.attribute("axis", 1)
    if call.input(1) is None or not isinstance(axis, int) or not isinstance(found[axis], str):
        return found
    return tuple(None if position == axis % len(found) else size for position, size in enumerate(found))


def _einsum(call: Call, found: Dims) -> Dims | None:
    """ONNX takes a label's size from its first operand, where it may be a 1 that is broadcast."""
    terms, arrow, result = call.attribute("equation").replace(" ", "").partition("->")
    sizes: dict[str, Dims | None] = {}
    for index, term in enumerate(terms.split(",")):
        dims = call.dims(index)
        if dims is None:
            return (None,) * len(found)
        before, _, after = term.partition("...")
        end = len(dims) - len(after)
        labelled = zip(before + after, zip(dims[: len(before)] + dims[end:]), strict=False)
        for label, part in (*labelled, (".", dims[len(before) : end])):
            sizes[label] = broadcast(sizes.get(label, ()), part)
    if not arrow:
        result = "." + "".join(sorted(label for label in sizes if label != "." and terms.count(label) == 1))
    return tuple(size for label in result.replace("...", ".") for size in sizes.get(label) or ())


def _broadcast(call: Call, found: Dims) -> Dims | None:
    """ONNX gives the first input's shape, as these versions take no other. The kernels broadcast."""
    if call.attribute("broadcast"):
        return found
    return functools.reduce(broadcast, map(call.dims, range(len(call.inputs))))


def _attention(call: Call, outputs: list[Spec]) -> list[Spec]:
    """ONNX takes an unknown size of V for 0, and leaves the past out of a length that it cannot add up."""
    output, *rest = outputs
    query, value = call.dims(0), call.dims(2)
    if query is None or value is None or output.dims is None:
        return [Spec(spec.kind) for spec in outputs]
    heads, length, total = query[1], query[2], value[-2]
    if len(query) == 3:
        heads, length = call.attribute("q_num_heads"), query[1]
        output = output if isinstance(value[2], int) else Spec(output.kind, (*query[:2], None))
    if call.input(4) is not None:
        past = (call.dims(4) or (None,) * 4)[-2]
        total = past + total if isinstance(past, int) and isinstance(total, int) else None
    return [output, *rest[:2], *(Spec(spec.kind, (query[0], heads, length, total)) for spec in rest[2:])]


def _for_all_outputs(rule: _Rule) -> _Correction:
    def correct(call: Call, outputs: list[Spec]) -> list[Spec]:
        dims = None if outputs[0].dims is None else rule(call, outputs[0].dims)
        return [Spec(spec.kind, dims) for spec in outputs]

    return correct


_RULES: dict[str, _Correction] = {
    **dict.fromkeys(("MaxPool", "AveragePool", "LpPool"), _for_all_outputs(_windows)),
    **dict.fromkeys(("Conv", "ConvInteger", "QLinearConv"), _for_all_outputs(_windows)),
    **dict.fromkeys(("Resize", "Upsample"), _for_all_outputs(_resize)),
    "ConvTranspose": _for_all_outputs(_conv_transpose),
    "Range": _for_all_outputs(_range),
    "Squeeze": _for_all_outputs(_squeeze),
    "Slice": _for_all_outputs(_slice),
    "DFT": _for_all_outputs(_dft),
    "Einsum": _for_all_outputs(_einsum),
    "Unsqueeze": _for_all_outputs(_unsqueeze),
    "Attention": _attention,
}
_BROADCASTS_SINCE = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Greater", "Less"), 7),
    **dict.fromkeys(("Sum", "Mean", "Max", "Min"), 8),
}
CORRECTED = frozenset({*_RULES, *_BROADCASTS_SINCE})


def correction(op_type: str, signature: Signature | None) -> _Correction | None:
    if signature is None or not signature.is_onnx:
        return None
    if op_type in _BROADCASTS_SINCE and signature.schema.since_version < _BROADCASTS_SINCE[op_type]:
        return _for_all_outputs(_broadcast)
    if op_type in ("Squeeze", "Unsqueeze") and "axes" not in signature.attribute_types:
        return None
    return _RULES.get(op_type)


def corrected(call: Call, outputs: list[Spec]) -> list[Spec]:
    for index in range(FIRST_DECIDING_INPUT.get(call.op_type, len(call.inputs)), len(call.inputs)):
        # ONNX takes an optional input of unknown rank for an absent one.
        if call.input(index) and call.dims(index) is None and call.signature.input(index).optional:
            return [Spec(spec.kind) for spec in outputs]
    rule = correction(call.op_type, call.signature)
    return outputs if rule is None else rule(call, outputs)
