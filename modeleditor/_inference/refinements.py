"""Shapes and checks that ONNX's own inference functions leave out."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from modeleditor._errors import ModelError
from modeleditor._graph.sizes import onnx_slice
from modeleditor._graph.specs import Dim, Dims, Spec, refine
from modeleditor._inference.call import FIRST_DECIDING_INPUT, Call, require_equal
from modeleditor._inference.constants import all_known, product

_Rule = Callable[[Call], list[Spec]]
_INT64_MAX = 2**63 - 1


def broadcast(first: Dims | None, second: Dims | None) -> Dims | None:
    if first is None or second is None:
        return None
    rank = max(len(first), len(second))
    dims: list[Dim] = []
    for a, b in zip((1,) * (rank - len(first)) + first, (1,) * (rank - len(second)) + second, strict=True):
        if a != 1 and b != 1:
            require_equal(a, b, "the shapes do not broadcast")
        if a == b or b == 1 or (a != 1 and isinstance(a, int)):
            dims.append(a)
        else:
            dims.append(b if a == 1 or isinstance(b, int) else None)
    return tuple(dims)


def _like_input(call: Call) -> list[Spec]:
    return [Spec(call.kind(0), call.dims(0))]


def _comparison(call: Call) -> list[Spec]:
    return [Spec(ir.DataType.BOOL, broadcast(call.dims(0), call.dims(1)))]


def _same_rank(call: Call) -> list[Spec]:
    dims = call.dims(0)
    return [Spec(call.kind(0), dims and (None,) * len(dims))] * len(call.outputs)


def _reshape(call: Call) -> list[Spec]:
    target, source = call.known(1), call.dims(0)
    if target is None:
        return []
    copies = not call.attribute("allowzero", 0)
    dims = [
        (source[axis] if source and axis < len(source) else None) if size == 0 and copies else size
        for axis, size in enumerate(target)
    ]
    if copies:
        dims = [None if _may_copy(source, dims, axis) else size for axis, size in enumerate(dims)]
    if source is not None and all_known(source) and all_known(tuple(dims)) and -1 not in dims:
        require_equal(product(source), product(tuple(dims)), "the numbers of elements before and after")
    if -1 in dims:
        dims[dims.index(-1)] = _quotient(source, tuple(size for size in dims if size != -1))
    return [Spec(None, tuple(dims))]


def _may_copy(source: Dims | None, target: list[Dim], axis: int) -> bool:
    """Whether a named size can be 0 in a run that succeeds, and so copy the input's size on that axis."""
    name = target[axis]
    if not isinstance(name, str) or (source is not None and source[axis : axis + 1] in ((), (0,), (name,))):
        return False
    if source is None or name not in source:
        return True
    # The input is empty then, so the run fails unless another size of the result can be 0.
    return not all(
        size > 0 if isinstance(size, int) else size is not None and size == source[axis]
        for i, size in enumerate(target)
        if i != axis
    )


def _quotient(whole: Dims | None, part: Dims) -> Dim:
    if whole is None or None in part or 0 in part:
        return None
    names = Counter(dim for dim in whole if not isinstance(dim, int))
    names.subtract(dim for dim in part if not isinstance(dim, int))
    total, divisor = (math.prod(dim for dim in dims if isinstance(dim, int)) for dims in (whole, part))
    size, rest = divmod(total, divisor)
    if rest or any(count < 0 for count in names.values()):
        return None
    return product((size, *names.elements()))


def _range(call: Call) -> list[Spec]:
    limit = call.known(1)
    if call.known(0) == (0,) and call.known(2) == (1,) and limit and isinstance(limit[0], str):
        return [Spec(None, limit)]
    return []


def _slice(call: Call) -> list[Spec]:
    dims, starts, ends = call.dims(0), call.known(1), call.known(2)
    if dims is None or len(call.inputs) == 1:
        return []
    axes = call.known(3) if call.input(3) else starts and tuple(range(len(starts)))
    if axes is None or not all_known(axes):
        return _same_rank(call)
    unknown: Any = (None,) * len(axes)
    steps = call.known(4) if call.input(4) else (1,) * len(axes)
    sliced = list(dims)
    for axis, start, end, step in zip(
        axes, starts or unknown, ends or unknown, steps or unknown, strict=False
    ):
        assert isinstance(axis, int)
        if not -len(dims) <= axis < len(dims):
            raise ModelError(f"the axis {axis} is out of range for rank {len(dims)}")
        size = dims[axis]
        if (
            isinstance(size, int)
            and isinstance(start, int)
            and isinstance(end, int)
            and isinstance(step, int)
            and step
        ):
            sliced[axis] = len(range(size)[onnx_slice(size, start, end, step)])
        elif not (start == 0 and step == 1 and end in (_INT64_MAX, size)):
            sliced[axis] = None
    return [Spec(None, tuple(sliced))]


def _with_unknown_axes(change: int) -> _Rule:
    """For axes that are fed: the rank follows from how many there are."""

    def rule(call: Call) -> list[Spec]:
        dims, axes = call.dims(0), call.known(1)
        if dims is None or axes is None or all_known(axes):
            return []
        if call.op_type.startswith("Reduce") and call.attribute("keepdims", 1):
            return _same_rank(call)
        return [Spec(None, (None,) * (len(dims) + change * len(axes)))]

    return rule


def _compress(call: Call) -> list[Spec]:
    dims = call.dims(0)
    if call.attribute("axis") is None or dims is None:
        return [Spec(call.kind(0), (None,) if call.attribute("axis") is None else None)]
    axis = call.axis("axis", 0, len(dims))
    return [Spec(call.kind(0), (*dims[:axis], None, *dims[axis + 1 :]))]


def _flatten(call: Call) -> list[Spec]:
    dims, axis = call.dims(0), call.attribute("axis", 1)
    return [Spec(None, (None, None) if dims is None else (product(dims[:axis]), product(dims[axis:])))]


def _conv(call: Call) -> list[Spec]:
    data, weight, bias = call.dims(0), call.dims(1), call.dims(2)
    if data and weight and len(data) > 2 and len(weight) > 2:
        if isinstance(weight[1], int):
            channels = weight[1] * call.attribute("group", 1)
            require_equal(data[1], channels, "the channels of X and those that W and group expect")
        if bias:
            require_equal(bias[0], weight[0], "the sizes of B and of W's first axis")
    return []


def _gemm(call: Call) -> list[Spec]:
    a, b, c = call.dims(0), call.dims(1), call.dims(2)
    if a and b and len(a) == len(b) == 2:
        rows, inner = a[::-1] if call.attribute("transA") else a
        other, columns = b[::-1] if call.attribute("transB") else b
        require_equal(inner, other, "the inner sizes of A and B")
        for size, expected in zip(reversed(c or ()), (columns, rows), strict=False):
            if size != 1:
                require_equal(size, expected, "C does not broadcast to the result")
    return []


def _parameters_fit_last_axis(call: Call) -> list[Spec]:
    data = call.dims(0)
    # Before opset 7 a slope is per channel, and runtimes take a flattened scale for several axes.
    if data and call.signature.schema.since_version >= 7 and call.attribute("axis", -1) == -1:
        for index in range(1, len(call.inputs)):
            if (dims := call.dims(index)) and dims[-1] != 1:
                require_equal(
                    data[-1], dims[-1], f"the last axes of X and {call.signature.input(index).name}"
                )
    return []


def _dropout(call: Call) -> list[Spec]:
    return [*_like_input(call), Spec(None, call.dims(0))]


_RULES: dict[str, _Rule] = {
    **dict.fromkeys(("GreaterOrEqual", "LessOrEqual"), _comparison),
    **dict.fromkeys(("GroupNormalization", "MeanVarianceNormalization"), _like_input),
    **dict.fromkeys(("Scaler", "Normalizer"), lambda call: [Spec(ir.DataType.FLOAT, call.dims(0))]),
    **dict.fromkeys(("Imputer", "Binarizer"), _like_input),
    **dict.fromkeys(("Pad", "Tile", "Resize", "Upsample", "Split", "CenterCropPad", "MaxUnpool"), _same_rank),
    **{name: _with_unknown_axes(-1) for name in FIRST_DECIDING_INPUT if name.startswith("Reduce")},
    "Squeeze": _with_unknown_axes(-1),
    "Unsqueeze": _with_unknown_axes(+1),
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Expand": lambda call: [Spec(None, broadcast(call.dims(0), call.known(1)))],
    "ConstantOfShape": lambda call: [Spec(None, call.known(0))],
    "Range": _range,
    "Slice": _slice,
    "Compress": _compress,
    "Conv": _conv,
    "Gemm": _gemm,
    "Dropout": _dropout,
    **dict.fromkeys(("PRelu", "LayerNormalization", "RMSNormalization"), _parameters_fit_last_axis),
    **dict.fromkeys(("HannWindow", "HammingWindow", "BlackmanWindow"), lambda call: [Spec(None, (None,))]),
    "MelWeightMatrix": lambda call: [Spec(None, (None, None))],
}


def refined(call: Call, outputs: list[Spec]) -> list[Spec]:
    rule = _RULES.get(call.op_type)
    extra = rule(call) if rule else []
    return [refine(spec, extra[index]) if index < len(extra) else spec for index, spec in enumerate(outputs)]
