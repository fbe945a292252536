"""The products that onnxruntime's sessions fuse."""

from __future__ import annotations

import math

from ..types import is_float
from ..windows import draw_window, spatial_rank
from . import Draft, Shape, generator
from .convolution import channel_groups, conv_shapes
from .linear import factors, matmul_shapes, product_sizes
from .microsoft import MICROSOFT

_AFTER_CONV: dict[str | None, list[float] | None] = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", None)),
    "LeakyRelu": [0.125],
    "Clip": [-0.5, 6.0],
    "HardSigmoid": [0.25, 0.375],
}
_AFTER_GEMM: dict[str, dict[str, float]] = {
    **{name: {} for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign")},
    **{name: {"alpha": 0.75} for name in ("LeakyRelu", "Elu", "ThresholdedRelu")},
    **{name: {"alpha": 0.25, "beta": 0.375} for name in ("HardSigmoid", "ScaledTanh", "ParametricSoftplus")},
    "Selu": {"alpha": 1.5, "gamma": 1.25},
}


@generator("FusedConv", domain=MICROSOFT)
def conv(case: Draft) -> None:
    dtype, activation, z = case.type(), case.pick(tuple(_AFTER_CONV)), None
    if case.one_in(3):
        window, (groups, inputs, outputs) = draw_window(case, spatial_rank(case)), channel_groups(case)
        shape, weights = (
            (case.size(3), groups * inputs, *window.sizes),
            (groups * outputs, inputs, *window.kernel),
        )
        case.attributes |= window.attributes | {"group": groups}
        z = case.weights((shape[0], weights[0], *window.outputs), dtype)
    else:
        shape, weights = conv_shapes(case)
    case.emit(
        *factors(case, [shape, weights], dtype, math.prod(weights[1:])),
        case.weights(weights[:1], dtype) if case.flag() else None,
        z,
        activation=activation,
        activation_params=_AFTER_CONV[activation],
    )


@generator("FusedGemm", domain=MICROSOFT)
def gemm(case: Draft) -> None:
    dtype, (rows, inner, columns) = case.type(only=is_float), product_sizes(case)
    case.attribute("alpha", 2.0, -0.5)
    case.attribute("beta", 2.0, -0.5)
    left = (inner, rows) if case.attribute("transA", 1) else (rows, inner)
    right = (columns, inner) if case.attribute("transB", 1) else (inner, columns)
    activation = case.pick(tuple(_AFTER_GEMM))
    case.attributes |= {f"activation_{name}": value for name, value in _AFTER_GEMM[activation].items()}
    bias = case.weights(case.broadcastable((rows, columns)), dtype) if case.flag() else None
    case.emit(*factors(case, [left, right], dtype, inner), bias, activation=activation)


@generator("FusedMatMul", domain=MICROSOFT)
def matmul(case: Draft) -> None:
    dtype, (left, right) = case.type(), matmul_shapes(case)
    case.attribute("alpha", 0.125, -3.0)

    def stored(shape: Shape, side: str) -> Shape:
        if case.attribute(f"trans{side}", 1) and len(shape) > 1:
            shape = (*shape[:-2], shape[-1], shape[-2])
        if len(left) == len(right) > 2 and case.attribute(f"transBatch{side}", 1):
            shape = (shape[-2], *shape[:-2], shape[-1])
        return shape

    case.emit(*factors(case, [stored(left, "A"), stored(right, "B")], dtype, left[-1]))
