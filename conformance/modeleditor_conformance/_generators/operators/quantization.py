"""Quantisation, integer products and bit packing."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..networks import ACTIVATIONS
from ..types import FLOAT32, INT32, UINT8, code, is_float, is_integer, limits
from . import FINITE, MODERATE, Draft, Shape, generator, replaced
from .convolution import conv_shapes
from .linear import matmul_shapes

_CODES = ("counting", "small", "normal", "wide", "wide", "hundreds")  # as integers: up to the whole range

_LONGEST_FULL_SUM = 2**31 // 255**2

# Elements and bytes a block, and the offsets of its float16 scales.
# The iq1, iq2 and iq3 formats are missing: the runtime lacks their codebooks.
_PACKED_FORMATS = {
    "q4_0": (32, 18, (0,)),
    "q4_1": (32, 20, (0, 2)),
    "q5_0": (32, 22, (0,)),
    "q5_1": (32, 24, (0, 2)),
    "q8_0": (32, 34, (0,)),
    "q8_1": (32, 36, (0, 2)),
    "q2_k": (256, 84, (80, 82)),
    "q3_k": (256, 110, (108,)),
    "q4_k": (256, 144, (0, 2)),
    "q5_k": (256, 176, (0, 2)),
    "q6_k": (256, 210, (208,)),
    "q8_k": (256, 292, (2,)),  # the high half of a float32
    "iq4_nl": (32, 18, (0,)),
    "iq4_xs": (256, 136, (0,)),
    "tq1_0": (256, 54, (52,)),
    "tq2_0": (256, 66, (64,)),
    "mxfp4": (32, 17, ()),
    "nvfp4": (64, 36, ()),
    "q1_0": (128, 18, (0,)),
    "q2_0": (64, 18, (0,)),
}


def scales(case: Draft, shape: Shape, dtype: np.dtype) -> np.ndarray:
    """Powers of two, which make exact ties, or arbitrary positive numbers."""
    if "e8m0" in dtype.name or not case.flag():
        return np.asarray(2.0 ** case.integers(shape, -2, 1), dtype)
    return case.uniform(shape, 0.01, 0.5, dtype)


def codes(case: Draft, shape: Shape, dtype: np.dtype) -> np.ndarray:
    return case.array(shape, dtype, _CODES)


def _granularity(case: Draft, shape: Shape) -> Shape:
    """The shape of the scale: per tensor, per axis or per block. Sets the attributes."""
    form = case.below(3 if case.has("block_size") else 2 if case.has("axis") else 1) if len(shape) > 1 else 0
    if form == 0:
        return ()
    axis = case.axis(len(shape))
    case.attributes["axis"] = None if axis == 1 else axis
    if form == 1:
        return (shape[axis],)
    case.attributes["block_size"] = block = case.pick((2, 3, 4, 16))
    return replaced(shape, axis, -(-shape[axis] // block))


def _zero_point(case: Draft, shape: Shape, dtype: np.dtype) -> np.ndarray:
    return codes(case, shape, dtype) if is_integer(dtype) and dtype != INT32 else np.zeros(shape, dtype)


@generator("QuantizeLinear")
def quantize(case: Draft) -> None:
    dtype, shape = case.type("T1", is_float), case.shape(real=ACTIVATIONS)
    target = case.type("T3" if case.version >= 23 else "T2")
    scale_shape = _granularity(case, shape)
    scale_type = case.type("T2", is_float) if case.version >= 23 and case.one_in(6) else dtype
    if "e8m0" in scale_type.name or (case.version >= 23 and case.one_in(8)):
        case.attributes["precision"] = code(FLOAT32)
    if "float8" in target.name:
        case.attribute("saturate", 0, 1)
    zero: np.ndarray | None = _zero_point(case, scale_shape, target)
    if (target == UINT8 or case.has("output_dtype")) and case.one_in(3):
        zero = None
        case.attributes["output_dtype"] = None if target == UINT8 else code(target)
    case.emit(case.array(shape, dtype, (*FINITE, "ties")), scales(case, scale_shape, scale_type), zero)


@generator("DequantizeLinear")
def dequantize(case: Draft) -> None:
    dtype, shape = case.type("T1" if case.version >= 19 else "T"), case.shape(real=ACTIVATIONS)
    scale_shape = _granularity(case, shape)
    scale_type = case.type("T2") if case.version >= 19 else FLOAT32
    if "e8m0" in scale_type.name or (case.has("output_dtype") and case.one_in(4)):
        case.attributes["output_dtype"] = code(case.type("T3"))
    zero = _zero_point(case, scale_shape, dtype) if case.flag() else None
    case.emit(codes(case, shape, dtype), scales(case, scale_shape, scale_type), zero)


@generator("DynamicQuantizeLinear")
def dynamic_quantize(case: Draft) -> None:
    data = case.array(case.shape(empty=False, real=ACTIVATIONS), case.type("T1"), MODERATE)
    if not data.any():  # the scale would be 0
        data[...] = 1
    case.emit(data, outputs=3)


def _per_column(case: Draft, right: Shape) -> Shape:
    return right[-1:] if len(right) == 2 and case.one_in(3) else ()


@generator("MatMulInteger")
def matmul_integer(case: Draft) -> None:
    (a_type, b_type), (left, right) = (case.type("T1"), case.type("T2")), matmul_shapes(case)
    a_zero = codes(case, (), a_type) if case.flag() else None
    b_zero = codes(case, _per_column(case, right), b_type) if case.flag() else None
    a = codes(case, left, a_type)
    if left[-1] > _LONGEST_FULL_SUM:  # the sum must fit 32 bits
        a, a_zero = a // 4, None
    case.emit(a, codes(case, right, b_type), a_zero, b_zero)


def _output_scale(case: Draft, terms: int, dtype: np.dtype) -> np.ndarray:
    return np.asarray(2.0 ** case.below(4) * math.ceil(math.sqrt(terms + 1)), dtype)


@generator("QLinearMatMul")
def qlinear_matmul(case: Draft) -> None:
    a_type, b_type = case.type("T1", is_integer), case.type("T2", is_integer)
    result_type = case.type("T3", is_integer) if case.one_in(4) else a_type
    scale_type = case.type("TS") if case.version >= 21 else FLOAT32
    left, right = matmul_shapes(case)
    a, a_zero, columns = codes(case, left, a_type), codes(case, (), a_type), _per_column(case, right)
    if left[-1] > _LONGEST_FULL_SUM:
        a, a_zero = a // 4, np.zeros((), a_type)
    case.emit(
        *(a, scales(case, (), scale_type), a_zero),
        *(codes(case, right, b_type), scales(case, columns, scale_type), codes(case, columns, b_type)),
        *(_output_scale(case, left[-1], scale_type), codes(case, (), result_type)),
    )


@generator("ConvInteger")
def conv_integer(case: Draft) -> None:
    (x_type, w_type), (shape, weights) = (case.type("T1"), case.type("T2")), conv_shapes(case)
    x_zero = codes(case, (), x_type) if case.flag() else None
    w_zero = codes(case, case.pick(((), (), weights[:1])), w_type) if case.flag() else None
    case.emit(codes(case, shape, x_type), codes(case, weights, w_type), x_zero, w_zero)


@generator("QLinearConv")
def qlinear_conv(case: Draft) -> None:
    (x_type, w_type), (shape, weights) = (case.type("T1"), case.type("T2")), conv_shapes(case)
    result_type = case.type("T3") if case.one_in(4) else x_type
    channels = case.pick(((), (), weights[:1]))
    case.emit(
        *(codes(case, shape, x_type), scales(case, (), FLOAT32), codes(case, (), x_type)),
        *(codes(case, weights, w_type), scales(case, channels, FLOAT32), codes(case, channels, w_type)),
        *(_output_scale(case, math.prod(weights[1:]), FLOAT32), codes(case, (), result_type)),
        case.integers(weights[:1], -500, 500, INT32) if case.flag() else None,
    )


def _packing(case: Draft) -> tuple[int, int, dict[str, Any]]:
    """Radix, codes a group, and the attributes that say so."""
    if not case.flag():
        bits = case.between(1, 8)
        return 2**bits, 1, {"bits": bits}
    radix, group = case.pick(((3, 5), (2, 3), (5, 3), (10, 9), (3, 20), (3, 39), (255, 7), (256, 1)))
    return radix, group, {"radix": radix, "group_size": group}


@generator("Pack")
def pack(case: Draft) -> None:
    shape, (radix, _, attributes) = case.shape(1, 4, budget=400), _packing(case)
    case.attribute("output_type", code(np.dtype(np.uint32)))
    axis = case.axis(len(shape)) if case.flag() else None
    case.emit(case.integers(shape, 0, radix - 1, case.type()), axis=axis, **attributes)


@generator("Unpack")
def unpack(case: Draft) -> None:
    dtype, shape = case.type("TStorage"), case.shape(1, 4, budget=400)
    radix, group, attributes = _packing(case)
    axis = case.axis(len(shape)) if case.flag() else -1
    count, others = shape[axis], tuple(np.delete(shape, axis))
    width, word = (radix**group - 1).bit_length(), 8 * dtype.itemsize
    groups = case.integers((*others, -(-count // group)), 0, radix**group - 1)
    bits = (groups[..., None] >> np.arange(width) & 1).reshape(*others, groups.shape[-1] * width)
    bits = np.pad(bits, [(0, 0)] * len(others) + [(0, -bits.shape[-1] % word)], constant_values=case.below(2))
    words = bits.reshape(*others, bits.shape[-1] // word, word) @ (1 << np.arange(word))
    data = np.ascontiguousarray(np.moveaxis(words, -1, axis), dtype)
    case.emit(data, np.asarray(count), axis=None if axis == -1 else axis, rank=len(shape), **attributes)


@generator("DequantizePacked")
def dequantize_packed(case: Draft) -> None:
    dtype, name = case.type(), case.pick(tuple(_PACKED_FORMATS))
    elements, size, scale_offsets = _PACKED_FORMATS[name]
    rows, blocks = case.shape(0, 2, budget=4), case.between(1, 2)
    payload = case.integers((math.prod(rows) * blocks, size), 0, int(limits(UINT8)[1]), UINT8)
    for offset in scale_offsets:  # a moderate exponent, so that no scale is infinite or NaN
        payload[:, offset + 1] = payload[:, offset + 1] & 0x8F | 0x30
    if name == "mxfp4":
        payload[:, 0] = payload[:, 0] % 16 + 120
    elif name == "nvfp4":
        payload[:, :4] %= 0x7F
    shape = [*rows, blocks * elements]
    case.emit(payload.ravel(), format=f"gguf:{name}", shape=shape, output_dtype=code(dtype))
