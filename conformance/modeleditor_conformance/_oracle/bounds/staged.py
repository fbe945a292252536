"""onnxruntime's quantised and fused operators, each allowed the errors of the steps that it stands for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ..definitions.microsoft_quantized import codebook_weights, softmax_scale
from ..estimate import OPEN, Estimate, distance, magnitude, open_where, widen
from ..operation import Operation
from ..precision import as_wgsl_reads, precision_of
from ..site import Site
from . import conversion
from .composites import recurrent
from .registry import RULES, bound, in_declared_type
from .sums import sum_error

_MICROSOFT = "com.microsoft."
_FLOAT32 = np.dtype(np.float32)
_FLOAT32_UNIT = 2.0**-24
_STATE_DRIFT = 32 * _FLOAT32_UNIT
"""How far float32 may have moved a recurrent state, against a range of at least 1, when it is quantised."""

bound(_MICROSOFT + "QuantizeLinear")(conversion.quantize)
bound(_MICROSOFT + "DequantizeLinear")(conversion.dequantize)


def _step(
    site: Site, op_type: str, inputs: Sequence[Any], dtype: Any = None, opset: int = 23, **attributes: Any
) -> Estimate:
    """A standard operator's result, with its own allowance and its inputs' errors."""
    dtype = dtype or inputs[0].dtype
    source = ir.Node("", op_type, [], outputs=[ir.Value(name="y")])
    inputs = [x and as_wgsl_reads(x) if site.arithmetic == "wgsl" else x for x in inputs]
    node = Operation(source, {"": opset}, op_type, opset, attributes)
    step = Site(node, inputs, site.arithmetic, site.in_graph, dtypes=[dtype])
    step.results = [widen(step.run({})[0])]
    error = RULES[op_type].bound(step)
    error = error[0] if isinstance(error, tuple) else error
    if step.result.dtype.kind == "f":
        error = open_where(~(np.abs(step.result) + error <= step.precision.largest), error)
    return Estimate(
        step.result, dtype, np.broadcast_to(open_where(np.isnan(error), error), step.result.shape)
    )


def _moved(x: Estimate, move: Any) -> Estimate:
    return Estimate(move(x.value), x.dtype, move(x.dense_error()))


def _number(value: Any, dtype: Any) -> Estimate:
    return Estimate(np.array(value), dtype, np.abs(np.array(value)) * precision_of(dtype, "ieee").half_unit)


def _real(site: Site, first: int) -> Estimate:
    return _step(site, "DequantizeLinear", site.inputs[first : first + 3], _FLOAT32)


def _requantized(site: Site, real: Estimate, scale_at: int, folded: Any = 0.0) -> Any:
    """`folded` is the size of what a kernel may add and take away again, as it does with zero points."""
    scale, zero = site.inputs[scale_at], site.input(scale_at + 1)
    if site.node.op_type == "QLinearSoftmax":
        if not scale.is_exact:
            return OPEN
        scale = Estimate(softmax_scale(scale.value), _FLOAT32)
    slack = 4 * _FLOAT32_UNIT * (folded + 255 * np.abs(scale.value).max())
    real = Estimate(real.value, _FLOAT32, real.error + slack)
    zero = zero or Estimate.exactly(np.zeros((), site.dtypes[0]))
    return open_where(
        np.isinf(real.error), _step(site, "QuantizeLinear", [real, scale, zero], zero.dtype).error
    )


def _span(site: Site, *scales_at: int) -> float:
    return sum(255 * float(np.abs(site.inputs[at].value).max()) for at in scales_at)


@bound(_MICROSOFT + "QLinearAdd", _MICROSOFT + "QLinearMul")
def binary(site: Site) -> Any:
    op_type = site.node.op_type.removeprefix("QLinear")
    real = _step(site, op_type, [_real(site, 0), _real(site, 3)])
    return _requantized(site, real, 6, _span(site, 1, 4) * (op_type == "Add"))


@bound(
    *(
        f"{_MICROSOFT}QLinear{name}"
        for name in ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")
    )
)
def unary(site: Site) -> Any:
    op_type, attributes = site.node.op_type.removeprefix("QLinear"), dict(site.node.attributes)
    if op_type == "Softmax":
        attributes.setdefault("axis", -1)
    x, channels_last = _real(site, 0), attributes.pop("channels_last", 0)
    x = _moved(x, lambda x: np.moveaxis(x, -1, 1)) if channels_last else x
    y = _step(site, op_type, [x], **attributes)
    return _requantized(site, _moved(y, lambda y: np.moveaxis(y, 1, -1)) if channels_last else y, 3)


@bound(_MICROSOFT + "QLinearConcat")
def concatenate(site: Site) -> Any:
    parts = [_real(site, first) for first in range(2, len(site.inputs), 3)]
    return _requantized(site, _step(site, "Concat", parts, axis=site.attribute("axis")), 0)


@bound(_MICROSOFT + "QLinearWhere")
def where(site: Site) -> Any:
    return _requantized(
        site, _step(site, "Where", [site.inputs[0], _real(site, 1), _real(site, 4)], _FLOAT32), 7
    )


def _scaling_error(site: Site, scales_at: Sequence[int], product: Any, real: Any) -> Any:
    """An exact sum is rounded to float32, scaled, and has a bias added."""
    relative = sum(conversion.relative_error(scale) for scale in site.given(scales_at).values())
    return (magnitude(product) + magnitude(real)) * (8 * _FLOAT32_UNIT + relative) + site.precision.underflow


@bound(_MICROSOFT + "QGemm")
def quantized_gemm(site: Site) -> Any:
    if not site.exact_apart_from([1, 4, 7]):
        return OPEN
    (real,) = site.run(dict.fromkeys(site.given([7, 8])))
    error = _scaling_error(site, [1, 4], 0.0 * real, real)
    return _requantized(site, Estimate(real, _FLOAT32, error), 7) if site.input(7) else error


def _with_bias(site: Site, scales_at: Sequence[int], bias_at: int) -> Any:
    bias = site.input(bias_at)
    (product,) = site.run(dict.fromkeys(site.given([bias_at])))
    halved = 4 * site.precision.half_unit * (magnitude(product) + magnitude(site.result))
    return _scaling_error(site, scales_at, product, site.result) + halved + (bias.error if bias else 0.0)


@bound(_MICROSOFT + "MatMulIntegerToFloat")
def product_as_float(site: Site) -> Any:
    return _with_bias(site, [2, 3], 6) if site.exact_apart_from([2, 3, 6]) else OPEN


@bound(_MICROSOFT + "DynamicQuantizeMatMul")
def dynamic_product(site: Site) -> Any:
    a, b, b_scale = site.inputs[:3]
    if not site.exact_apart_from([0, 2, 4]):
        return OPEN
    error = _with_bias(site, [2], 4)
    if a.is_exact and not a.value.any():
        return error
    if not isinstance(allowed := conversion.dynamic_errors(a, site.arithmetic), tuple):
        return OPEN
    code_error, scale_error, _ = allowed
    scale = (a.value.max(initial=0) - a.value.min(initial=0)) / 255
    weights = np.abs(b.real - (zero.real if (zero := site.input(3)) else 0))
    (product,) = site.run(dict.fromkeys(site.given([4])))
    flips = code_error @ weights * np.abs(b_scale.value) * (scale + scale_error)
    return error + flips + magnitude(product) * scale_error / scale


@bound(_MICROSOFT + "MatMulBnb4")
def codebook_product(site: Site) -> Any:
    a, codes, absmax = site.inputs
    if not site.exact_apart_from([0]):
        return OPEN
    layout = {name: site.attribute(name) for name in ("K", "N", "block_size", "quant_type")}
    weights = codebook_weights(codes.value, absmax.value, **layout)
    weights = weights.T if site.attribute("transB") else weights
    return _step(site, "MatMul", [a, Estimate(weights, a.dtype, site.precision.rounding(weights, 2))]).error


@bound(_MICROSOFT + "DynamicQuantizeLSTM")
def dynamic_lstm(site: Site) -> Any:
    errors = recurrent(site)
    if not isinstance(errors, tuple):
        return errors
    below, above, unquantised = (site.run({}, drift=d) for d in (-_STATE_DRIFT, _STATE_DRIFT, None))
    # onnxruntime gives the sequences of one thread a common scale, so a batch has no one result.
    if site.inputs[0].value.shape[1] == 1 and all(map(np.array_equal, below, above)):
        return errors
    # Once a code has gone the other way, all later ones are rounded afresh.
    noise = max(distance(*pair).max(initial=0) for pair in zip(site.results, unquantised, strict=True))
    return tuple(error + 4 * noise for error in errors)


def _activated(site: Site, x: Estimate, name: str = "", **parameters: Any) -> Any:
    name, dtype = name or site.attribute("activation", "Identity"), x.dtype
    if name == "Clip":
        y = _step(site, name, [x, *(_number(limit, dtype) for limit in parameters.values())])
    elif name in ("ScaledTanh", "ParametricSoftplus"):
        inner = _step(site, "Mul", [x, _number(parameters["beta"], dtype)])
        curve = _step(site, "Tanh" if name == "ScaledTanh" else "Softplus", [inner])
        y = _step(site, "Mul", [curve, _number(parameters["alpha"], dtype)])
    else:
        y = _step(site, name, [x], **parameters)
    return open_where(np.isinf(x.error), y.error)


def _split_attributes(site: Site) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those of the product, and the parameters of the activation."""
    given = site.node.attributes
    product = {name: value for name, value in given.items() if not name.startswith("activation")}
    prefix = "activation_"
    return product, {name.removeprefix(prefix): given[name] for name in given if name.startswith(prefix)}


@bound(_MICROSOFT + "FusedConv")
def fused_convolution(site: Site) -> Any:
    window, own = _split_attributes(site)
    y = _step(site, "Conv", site.inputs[:3], **window)
    if z := site.input(3):
        # The sum may start from Z, so that each of its roundings is as large as Z's.
        rounding = magnitude(z.value) * site.inputs[1].value[0].size * site.precision.working_unit
        y = _step(site, "Add", [y, Estimate(z.value, z.dtype, z.error + rounding)])
    return _activated(site, y, **dict(zip(("alpha", "beta"), own.get("params", ()), strict=False)))


@bound(_MICROSOFT + "FusedGemm")
def fused_gemm(site: Site) -> Any:
    product, own = _split_attributes(site)
    return _activated(site, _step(site, "Gemm", site.inputs, **product), **own)


@bound(_MICROSOFT + "FusedMatMul")
def fused_product(site: Site) -> Any:
    (a, _), alpha = site.inputs, abs(site.attribute("alpha"))
    inner = -1
    if site.attribute("transA") and a.value.ndim > 1:
        inner = 0 if site.attribute("transBatchA") else -2
    terms, headroom = a.value.shape[inner], 1 / min(alpha or 1, 1)
    error = sum_error(site, [0, 1], terms + 2, half_steps=2 * (alpha != 1), headroom=headroom, alpha=alpha)
    return error + alpha * terms * site.precision.underflow


@bound(_MICROSOFT + "CDist")
def distances(site: Site) -> Any:
    a, b = site.inputs
    # onnxruntime, like scikit-learn, expands the square, which cancels for points that are close.
    norms = [_step(site, "ReduceSumSquare", [x, Estimate.exactly(np.array([1]))]) for x in (a, b)]
    both = _step(site, "Add", [norms[0], _moved(norms[1], np.transpose)])
    error = _step(site, "Gemm", [a, b, both], alpha=-2.0, transB=1).error
    if site.attribute("metric") == "sqeuclidean":
        return error
    (squares,) = site.run({}, metric="sqeuclidean")
    return (
        np.sqrt(squares + error)
        - np.sqrt(np.maximum(squares - error, 0))
        + site.precision.rounding(site.result, 4)
    )


@bound(_MICROSOFT + "MurmurHash3", _MICROSOFT + "Tokenizer", computes=False, substitutes=in_declared_type(0))
def by_content(site: Site) -> Any:
    return 0.0 if site.is_exact else OPEN


@bound(_MICROSOFT + "GatedAdd")
def gated_sum(site: Site) -> Any:
    if len(site.inputs) > 3:
        return OPEN
    x, y, gate = site.inputs
    return _step(site, "Add", [x, _step(site, "Mul", [y, gate])]).error


@bound("Affine", "ImageScaler")
def scaled_sum(site: Site) -> Any:
    (x,), is_image = site.inputs, site.operator == "ImageScaler"
    scaled = _step(site, "Mul", [x, _number(site.attribute("scale" if is_image else "alpha"), x.dtype)])
    shift = np.reshape(site.attribute("bias"), (-1, 1, 1)) if is_image else site.attribute("beta")
    return _step(site, "Add", [scaled, _number(shift, x.dtype)]).error


@bound("ScaledTanh", "ParametricSoftplus")
def scaled_curve(site: Site) -> Any:
    return _activated(site, site.inputs[0], site.operator, **site.node.attributes)
