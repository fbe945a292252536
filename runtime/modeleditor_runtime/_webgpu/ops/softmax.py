"""Softmax and LogSoftmax."""

from __future__ import annotations

import math

from ..._interface.node import Node
from ..._operators.operands import axis_index
from ..kernels.map import reshape
from ..kernels.rows import softmax
from ..shaders.elements import FLOATS
from ..tracing.builder import Builder
from ..tracing.registry import operator
from ..tracing.tensors import Tensor, View


@operator("Softmax", types=FLOATS)
@operator("LogSoftmax", types=FLOATS)
def over_trailing_axes(b: Builder, x: View, *, axis: int = 1, node: Node) -> Tensor:
    axis = axis_index(axis, x.ndim)
    rows = reshape(b, x, [*x.shape[:axis], math.prod(x.shape[axis:])])
    return softmax(b, rows, axis, logarithm=node.op_type == "LogSoftmax").reshape(x.shape)


@operator("Softmax", since=13, types=FLOATS)
@operator("LogSoftmax", since=13, types=FLOATS)
def over_one_axis(b: Builder, x: View, *, axis: int = -1, node: Node) -> Tensor:
    return softmax(b, x, axis_index(axis, x.ndim), logarithm=node.op_type == "LogSoftmax")
