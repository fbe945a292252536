"""Softmax, LogSoftmax and Hardmax."""

from __future__ import annotations

import math

from ..._operators.operands import axis_index
from ..kernels.map import coordinate, elementwise, reshape
from ..kernels.reductions import position_of_extreme
from ..kernels.rows import softmax
from ..shaders.elements import FLOATS, U32
from ..tracing import Builder, Node, Tensor, View, operator


@operator("Softmax", types=FLOATS)
@operator("LogSoftmax", types=FLOATS)
@operator("Hardmax", types=FLOATS)
def over_trailing_axes(b: Builder, x: View, *, axis: int = 1, node: Node) -> Tensor:
    axis = axis_index(axis, x.ndim)
    rows = reshape(b, x, [*x.shape[:axis], math.prod(x.shape[axis:])])
    return over_one_axis(b, rows, node=node).reshape(x.shape)


@operator("Softmax", since=13, types=FLOATS)
@operator("LogSoftmax", since=13, types=FLOATS)
@operator("Hardmax", since=13, types=FLOATS)
def over_one_axis(b: Builder, x: View, *, axis: int = -1, node: Node) -> Tensor:
    axis = axis_index(axis, x.ndim)
    if node.op_type != "Hardmax":
        return softmax(b, x, axis, logarithm=node.op_type == "LogSoftmax")
    best, ramps = position_of_extreme(b, x, axis, U32), {"position": coordinate(axis, x.ndim)}
    return elementwise(b, "f32(position == best)", x.dtype, {"best": best}, shape=x.shape, ramps=ramps)
