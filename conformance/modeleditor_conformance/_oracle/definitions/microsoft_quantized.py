"""What onnxruntime's quantisers write, from its schemas and its kernels' behaviour."""

from __future__ import annotations

from typing import Any

import numpy as np

from .activations import leaky_relu, sigmoid
from .linear import gemm
from .microsoft import MICROSOFT
from .normalization import softmax_family
from .pooling import average_pool, global_average_pool
from .quantization import dequantize, dynamic_quantize, quantize
from .recurrent import recurrence
from .registry import Array, NotDefined, define

define(MICROSOFT + "QuantizeLinear")(quantize)
define(MICROSOFT + "DequantizeLinear")(dequantize)

_FP4_SIZES = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_NF4_BELOW = (1, 0.696192801, 0.525073051, 0.394917488, 0.284441382, 0.184773430, 0.0910500363)
_NF4_ABOVE = (0.0795802996, 0.160930201, 0.246112302, 0.337915242, 0.440709829, 0.562617004, 0.722956836, 1)
_LEVELS = {
    0: (*_FP4_SIZES, *np.negative(_FP4_SIZES)),
    1: (*np.negative(_NF4_BELOW), 0, *_NF4_ABOVE),
}


def _stored_like(x: Array, real: Array, scale: Array, zero: Any) -> Array:
    return quantize(np.asarray(real), scale, np.zeros((), x.dtype) if zero is None else zero)


@define(MICROSOFT + "QLinearAdd", MICROSOFT + "QLinearMul")
def binary(
    a: Array, a_scale: Array, a_zero: Any, b: Array, b_scale: Array, b_zero: Any, scale: Array,
    zero: Any = None, *, operator: str,
) -> Array:  # fmt: skip
    combine = np.add if operator.endswith("Add") else np.multiply
    real = combine(dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero))
    return _stored_like(a, real, scale, zero)


def _over_channels(pool: Any, x: Array, channels_last: int = 0, **window: Any) -> Array:
    if not channels_last:
        return pool(x, **window)
    return np.moveaxis(pool(np.moveaxis(x, -1, 1), **window), 1, -1)


def softmax_scale(scale: Array) -> Array:
    """The kernel rounds the steps in a probability of 1 down, in float32: a scale of 1 / 255 gives 254."""
    return np.asarray(1 / np.floor(1 / scale.astype(np.float32)).astype(np.float64))


_UNARY: dict[str, Any] = {
    "Sigmoid": sigmoid,
    "LeakyRelu": leaky_relu,
    "Softmax": lambda x, opset, axis=-1: softmax_family(x, operator="Softmax", version=opset, axis=axis),
    "AveragePool": lambda x, **window: _over_channels(average_pool, x, **window),
    "GlobalAveragePool": lambda x, **layout: _over_channels(global_average_pool, x, **layout),
}


@define(*(f"{MICROSOFT}QLinear{name}" for name in _UNARY))
def unary(
    x: Array, x_scale: Array, x_zero: Any, scale: Array, zero: Any = None, *, operator: str, **attributes: Any
) -> Array:
    function = _UNARY[operator.partition("QLinear")[2]]
    scale = softmax_scale(scale) if operator.endswith("Softmax") else scale
    return _stored_like(x, function(np.asarray(dequantize(x, x_scale, x_zero)), **attributes), scale, zero)


@define(MICROSOFT + "QLinearConcat")
def concatenate(scale: Array, zero: Array, *inputs: Array, axis: int) -> Array:
    parts = map(dequantize, inputs[::3], inputs[1::3], inputs[2::3])
    return quantize(np.concatenate(list(parts), axis), scale, zero)


@define(MICROSOFT + "QLinearWhere")
def where(condition: Array, *operands: Array) -> Array:
    return quantize(np.where(condition, dequantize(*operands[:3]), dequantize(*operands[3:6])), *operands[6:])


def _steps(x: Array, zero: Any) -> Array:
    """As float64, which holds sums of their products exactly."""
    return x.astype(np.float64) - (0 if zero is None else zero)


@define(MICROSOFT + "QGemm")
def quantized_gemm(
    a: Array, a_scale: Array, a_zero: Array, b: Array, b_scale: Array, b_zero: Array, c: Any = None,
    scale: Any = None, zero: Any = None, *, alpha: float = 1.0, transA: int = 0, transB: int = 0,
) -> Array:  # fmt: skip
    total = gemm(_steps(a, a_zero), _steps(b.T if transB else b, b_zero), c, transA=transA)
    real = alpha * a_scale * b_scale * total
    return real if scale is None else quantize(real, scale, zero)


@define(MICROSOFT + "MatMulIntegerToFloat")
def product_as_float(
    a: Array, b: Array, a_scale: Array, b_scale: Array, a_zero: Any = None, b_zero: Any = None,
    bias: Any = None,
) -> Array:  # fmt: skip
    return _steps(a, a_zero) @ _steps(b, b_zero) * a_scale * b_scale + (0 if bias is None else bias)


@define(MICROSOFT + "DynamicQuantizeMatMul")
def dynamic_product(a: Array, b: Array, b_scale: Array, b_zero: Any = None, bias: Any = None) -> Array:
    codes, a_scale, a_zero = dynamic_quantize(a)
    return product_as_float(codes, b, a_scale, b_scale, a_zero, b_zero, bias)


def codebook_weights(b: Array, absmax: Array, K: int, N: int, block_size: int, quant_type: int) -> Array:
    if quant_type not in _LEVELS:
        raise NotDefined(f"quant_type {quant_type}")
    at = np.arange(N * K)
    codes = np.where(at % 2, b[at // 2] % 16, b[at // 2] // 16)
    return (np.array(_LEVELS[quant_type])[codes] * absmax[at // block_size]).reshape(N, K)


@define(MICROSOFT + "MatMulBnb4")
def codebook_product(
    a: Array, b: Array, absmax: Array, *, transB: int = 1, training_mode: int = 0, **layout: int
) -> Array:
    weights = codebook_weights(b, absmax, **layout)
    return a @ (weights.T if transB else weights)


def _on_grid(x: Array, drift: float | None) -> Array:
    """As dynamic quantisation leaves it, if each value is off by `drift` when it is rounded."""
    low, high = x.min(initial=0), x.max(initial=0)
    if drift is None or low == high:
        return x
    step, push = (high - low) / 255, drift * max(high - low, 1)
    zero = np.clip(np.rint((push - low) / step), 0, 255)
    return (np.clip(np.rint((x + push) / step) + zero, 0, 255) - zero) * step


@define(MICROSOFT + "DynamicQuantizeLSTM")
def dynamic_lstm(
    x: Array, w: Array, r: Array, bias: Any, lengths: Any, initial_h: Any, initial_c: Any, peepholes: Any,
    w_scale: Array, w_zero: Array, r_scale: Array, r_zero: Array, *, drift: float | None = 0.0,
    **attributes: Any,
) -> tuple[Array, Array, Array]:  # fmt: skip
    """`drift` is no attribute: the bound asks for it, and for None, which quantises no activation."""

    def real(codes: Array, scale: Array, zero: Array) -> Array:
        each_way = (len(codes), -1, 1)
        return _steps(codes.swapaxes(1, 2), zero.reshape(each_way)) * scale.reshape(each_way)

    def recalled(h: Array) -> Array:
        return np.reshape([_on_grid(row, drift) for row in h], h.shape)

    used = len(x) if lengths is None else lengths.max(initial=0)
    x = np.concatenate([_on_grid(x[:used], drift), x[used:]])
    weights = real(w, w_scale, w_zero), real(r, r_scale, r_zero)
    states = initial_h, initial_c
    return recurrence(
        x, *weights, bias, lengths, *states, peepholes, operator="LSTM", recalled=recalled, **attributes
    )
