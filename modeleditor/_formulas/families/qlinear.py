"""What static quantisation writes around one float operator: dequantise, compute, quantise."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from modeleditor._formulas.families import Ops, Term, formula, require

BYTES = "uint8 int8"
_CODES = f"{BYTES} uint16 int16 uint4 int4"
_SCALE = "tensor(float)"
_UNARY = f"X:T X_scale:{_SCALE} X_zero_point:T? Y_scale:{_SCALE} Y_zero_point:T?"
_BINARY = (
    f"A:T A_scale:{_SCALE} A_zero_point:T? B:T B_scale:{_SCALE} B_zero_point:T? "
    f"C_scale:{_SCALE} C_zero_point:T?"
)
_POOL = f"X:T x_scale:{_SCALE} x_zero_point:T? y_scale:{_SCALE} y_zero_point:T?"


def scalar(parameter: Term) -> Term:
    """A scale or zero point for the whole tensor, which tools also write as a vector of one."""
    if parameter.value.shape is not None:
        require(set(parameter.shape) <= {1, None}, f"{parameter.value.name!r} must have one element")
        if parameter.rank == 0:
            return parameter
    return parameter.reshape()


def _real(op: Ops, x: Term, scale: Term, zero: Term | None) -> Term:
    return op.DequantizeLinear(x, scalar(scale), zero and scalar(zero))


def _codes(op: Ops, y: Term, scale: Term, zero: Term | None, like: Term) -> Term:
    return op.QuantizeLinear(y, scalar(scale), scalar(zero) if zero else np.zeros((), like.dtype))


@formula("QuantizeLinear", "x:T1 y_scale:T1 y_zero_point:T2?", "y:T2", T1="float16 float", T2=_CODES)
def quantize(op: Ops, x: Term, scale: Term, zero: Term | None, *, axis: int | None = None) -> Term:
    """ONNX's QuantizeLinear, with 16-bit and 4-bit codes at any opset."""
    return op.QuantizeLinear(x, scale, zero, axis=axis)


@formula(
    "DequantizeLinear", "x:T1 x_scale:T2 x_zero_point:T1?", "y:T2", T1=f"{_CODES} int32", T2="float16 float"
)
def dequantize(op: Ops, x: Term, scale: Term, zero: Term | None, *, axis: int | None = None) -> Term:
    """ONNX's DequantizeLinear, with 16-bit and 4-bit codes at any opset."""
    return op.DequantizeLinear(x, scale, zero, axis=axis)


@formula("QLinearAdd", _BINARY, "C:T", T=BYTES)
def add(
    op: Ops, a: Term, a_scale: Term, a_zero: Term | None, b: Term, b_scale: Term, b_zero: Term | None,
    scale: Term, zero: Term | None,
) -> Term:  # fmt: skip
    """Add on quantised tensors."""
    return _codes(op, _real(op, a, a_scale, a_zero) + _real(op, b, b_scale, b_zero), scale, zero, a)


@formula("QLinearMul", _BINARY, "C:T", T=BYTES)
def multiply(
    op: Ops, a: Term, a_scale: Term, a_zero: Term | None, b: Term, b_scale: Term, b_zero: Term | None,
    scale: Term, zero: Term | None,
) -> Term:  # fmt: skip
    """Mul on quantised tensors."""
    return _codes(op, _real(op, a, a_scale, a_zero) * _real(op, b, b_scale, b_zero), scale, zero, a)


@formula("QLinearSigmoid", _UNARY, "Y:T", T=BYTES)
def sigmoid(op: Ops, x: Term, x_scale: Term, x_zero: Term | None, scale: Term, zero: Term | None) -> Term:
    """Sigmoid on a quantised tensor."""
    return _codes(op, op.Sigmoid(_real(op, x, x_scale, x_zero)), scale, zero, x)


@formula("QLinearLeakyRelu", _UNARY, "Y:T", T=BYTES)
def leaky_relu(
    op: Ops, x: Term, x_scale: Term, x_zero: Term | None, scale: Term, zero: Term | None, *,
    alpha: float = 0.01,
) -> Term:  # fmt: skip
    """LeakyRelu on a quantised tensor."""
    return _codes(op, op.LeakyRelu(_real(op, x, x_scale, x_zero), alpha=alpha), scale, zero, x)


@formula(
    "QLinearSoftmax", f"X:T X_scale:{_SCALE} x_zero_point:T? y_scale:{_SCALE} y_zero_point:T", "Y:T", T=BYTES
)
def softmax(
    op: Ops, x: Term, x_scale: Term, x_zero: Term | None, scale: Term, zero: Term, *,
    opset: int, axis: int = -1,
) -> Term:  # fmt: skip
    """Softmax of that `opset` on a quantised tensor. A probability of 1 is Floor(1 / y_scale) steps."""
    real = _real(op, x, x_scale, x_zero)
    if opset >= 13:
        y = op.Softmax(real, axis=axis)
    else:
        y = op.Reshape(op.Softmax(op.Flatten(real, axis=axis)), op.Shape(x), allowzero=1)
    return op.QuantizeLinear(y * op.Floor(1.0 / scalar(scale)), np.float32(1), scalar(zero))


def _channels_first(x: Term) -> Term:
    return x.transpose(0, x.rank - 1, *range(1, x.rank - 1))


def _channels_last(x: Term) -> Term:
    return x.transpose(0, *range(2, x.rank), 1)


@formula("QLinearAveragePool", _POOL, "Y:T", T=BYTES)
def average_pool(
    op: Ops, x: Term, x_scale: Term, x_zero: Term | None, scale: Term, zero: Term | None, *,
    kernel_shape: Sequence[int], strides: Sequence[int] | None = None, pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET", ceil_mode: int = 0, count_include_pad: int = 0, channels_last: int = 0,
) -> Term:  # fmt: skip
    """AveragePool on a quantised tensor."""
    means = op.AveragePool(
        _real(op, _channels_first(x) if channels_last else x, x_scale, x_zero),
        kernel_shape=kernel_shape,
        strides=strides,
        pads=pads,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
    )
    y = _codes(op, means, scale, zero, x)
    return _channels_last(y) if channels_last else y


@formula("QLinearGlobalAveragePool", _POOL.replace("?", ""), "Y:T", T=BYTES)
def global_average_pool(
    op: Ops, x: Term, x_scale: Term, x_zero: Term, scale: Term, zero: Term, *, channels_last: int = 0
) -> Term:
    """GlobalAveragePool on a quantised tensor."""
    real = _real(op, x, x_scale, x_zero)
    means = op.ReduceMean(real, [*range(1, x.rank - 1)]) if channels_last else op.GlobalAveragePool(real)
    return _codes(op, means, scale, zero, x)


@formula(
    "QLinearConcat",
    "Y_scale:TF Y_zero_point:T8 inputs:TV*",
    "Y:T8",
    T8=BYTES,
    TF="float",
    TV=f"{BYTES} float",
)
def concatenate(op: Ops, scale: Term, zero: Term, *inputs: Term, axis: int) -> Term:
    """Concat of quantised tensors, each followed by its scale and zero point."""
    require(inputs and all(inputs) and len(inputs) % 3 == 0, "each tensor needs a scale and a zero point")
    parts = [_real(op, *inputs[at : at + 3]) for at in range(0, len(inputs), 3)]
    return _codes(op, op.Concat(*parts, axis=axis), scale, zero, zero)


@formula(
    "QLinearWhere",
    "condition:B X:T x_scale:TF x_zero_point:T Y:T y_scale:TF y_zero_point:T z_scale:TF z_zero_point:T",
    "Z:T",
    B="bool",
    TF="float",
    T=BYTES,
)
def where(
    op: Ops, condition: Term, x: Term, x_scale: Term, x_zero: Term, y: Term, y_scale: Term, y_zero: Term,
    scale: Term, zero: Term,
) -> Term:  # fmt: skip
    """Where on quantised tensors."""
    chosen = op.Where(condition, _real(op, x, x_scale, x_zero), _real(op, y, y_scale, y_zero))
    return _codes(op, chosen, scale, zero, x)
