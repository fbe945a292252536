"""Activation functions."""

from __future__ import annotations

from ..builder import Builder
from ..elements import FLOATS
from ..kernels.map import elementwise
from ..registry import operator
from ..tensors import Tensor, View


@operator("LeakyRelu", since=6, types=FLOATS)
def leaky_relu(b: Builder, x: View, *, alpha: float = 0.01) -> Tensor:
    return elementwise(b, "select(x, u.alpha * x, x < 0.0)", x.dtype, {"x": x}, {"alpha": float(alpha)})
