"""Operators that make a tensor from a few numbers."""

from __future__ import annotations

import numpy as np

from modeleditor.internal import range_length

from ..._operators.operands import int_list, require_rank, scalar
from ..kernels.map import Ramp, elementwise, filled
from ..kernels.typed import converted, is_float, output_type, typed
from ..shaders.elements import F32, I64, NUMBERS, REALS
from ..tracing import Builder, Host, Node, Tensor, View, operator


@operator("ConstantOfShape")
def constant_of_shape(b: Builder, shape: Host, *, value: np.ndarray | None = None) -> View:
    if (shape < 0).any():
        raise ValueError(f"the shape {int_list(shape)} has a negative size")
    return filled(b, np.zeros((), F32) if value is None else value, int_list(shape))


@operator("EyeLike", types=REALS)
def eye_like(b: Builder, x: View, *, node: Node, dtype: int | None = None, k: int = 0) -> Tensor:
    require_rank(x, "input", 2, 2)
    result = output_type(node)
    formula = typed("select(zero_T(), one_T(), distance == u.diagonal)", result)
    uniforms = {"diagonal": min(max(k, -x.shape[0]), x.shape[1])}
    return elementwise(b, formula, result, {}, uniforms, shape=x.shape, ramps={"distance": Ramp([-1, 1])})


@operator("Range", types=NUMBERS)
def number_range(b: Builder, start: Host, limit: Host, delta: Host, *, stash_type: int = 1) -> Tensor:
    first, last, step = scalar(start, "start"), scalar(limit, "limit"), scalar(delta, "delta")
    dtype, count = start.dtype, range_length(first, last, step)
    if is_float(dtype):
        formula = "first + f32(index) * stride"
        if abs(last - first) > float(np.finfo(np.float32).max):
            # Halved, since the distance covered exceeds the largest float.
            formula = "scale_by(scale_by(first, -1) + f32(index) * scale_by(stride, -1), 1)"
    else:
        formula = typed(f"add_T(first, mul_T({converted('vec2(index, 0u)', I64, dtype)}, stride))", dtype)
    operands = {"first": filled(b, start, ()), "stride": filled(b, delta, ())}
    return elementwise(b, formula, dtype, operands, shape=[count])
