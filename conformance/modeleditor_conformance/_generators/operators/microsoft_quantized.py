"""What onnxruntime's quantisers write."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..networks import ACTIVATIONS, RECURRENT
from ..types import FLOAT16, FLOAT32, INT32, UINT8, limits
from ..windows import draw_window, spatial_rank
from . import FINITE, MODERATE, Draft, Shape, generator, replaced
from .linear import matmul_shapes, product_sizes
from .microsoft import MICROSOFT
from .normalization import image_shape
from .quantization import codes, scales
from .recurrent import draw_activations


def _parameter_shape(case: Draft, shape: Shape) -> Shape:
    if len(shape) < 2 or case.flag():
        return ()
    axis = case.attributes["axis"] = case.axis(len(shape))
    return (shape[axis],)


@generator("QuantizeLinear", domain=MICROSOFT)
def quantize(case: Draft) -> None:
    dtype, target, shape = case.type("T1"), case.type("T2"), case.shape(real=ACTIVATIONS)
    each = _parameter_shape(case, shape)
    zero = None if target == UINT8 and case.flag() else codes(case, each, target)
    case.emit(case.array(shape, dtype, (*FINITE, "ties")), scales(case, each, dtype), zero)


@generator("DequantizeLinear", domain=MICROSOFT)
def dequantize(case: Draft) -> None:
    dtype, shape = case.type("T1"), case.shape(real=ACTIVATIONS)
    each = _parameter_shape(case, shape)
    zero = codes(case, each, dtype) if dtype != INT32 and case.flag() else None
    case.emit(codes(case, shape, dtype), scales(case, each, case.type("T2")), zero)


def _parameters(case: Draft, dtype: np.dtype, size: float = 1.0, *, optional: bool = False) -> list[Any]:
    """A scale of about `size` times the usual, and a zero point."""
    shape = (1,) if case.one_in(10) else ()
    zero = None if optional and case.one_in(8) else codes(case, shape, dtype)
    return [np.asarray(scales(case, shape, FLOAT32) * size, FLOAT32), zero]


def _tensor(case: Draft, shape: Shape, dtype: np.dtype, size: float = 1.0, **zero: bool) -> list[Any]:
    return [codes(case, shape, dtype), *_parameters(case, dtype, size, **zero)]


@generator("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def binary(case: Draft) -> None:
    dtype, (left, right) = case.type(), case.broadcast_shapes(2)
    case.emit(
        *_tensor(case, left, dtype, optional=True),
        *_tensor(case, right, dtype, optional=True),
        *_parameters(case, dtype, 32 if case.op_type == "QLinearMul" else 2, optional=True),
    )


@generator("QLinearSigmoid", "QLinearLeakyRelu", domain=MICROSOFT)
def activation(case: Draft) -> None:
    dtype, shape, size = case.type(), case.shape(real=ACTIVATIONS), 1 / 64 if "Sigmoid" in case.op_type else 1
    case.attribute("alpha", 0.2, -1.5)
    case.emit(
        *_tensor(case, shape, dtype, size**0.5, optional=True), *_parameters(case, dtype, size, optional=True)
    )


@generator("QLinearSoftmax", domain=MICROSOFT)
def softmax(case: Draft) -> None:
    dtype, shape = case.type(), case.shape(1, 4, empty=False, real=ACTIVATIONS)
    case.attribute("axis", case.axis(len(shape)))
    scale = np.asarray(1 / case.pick((256, 256, 128, 255, 700.5)), FLOAT32)
    zero = codes(case, (), dtype) if case.one_in(4) else np.asarray(limits(dtype)[0], dtype)
    case.emit(*_tensor(case, shape, dtype, 1 / 8, optional=True), scale, zero, opset=case.pick((13, 11, 21)))


def _image(case: Draft, shape: Shape) -> Shape:
    return (shape[0], *shape[2:], shape[1]) if case.attribute("channels_last", 1) else shape


@generator("QLinearAveragePool", domain=MICROSOFT)
def average_pool(case: Draft) -> None:
    dtype, window = case.type(), draw_window(case, spatial_rank(case), pooling=True, dilated=False, ceil=True)
    case.attribute("count_include_pad", 1, 0)
    case.emit(
        *_tensor(case, _image(case, (case.size(3), case.size(9), *window.sizes)), dtype, optional=True),
        *_parameters(case, dtype, optional=True),
        kernel_shape=list(window.kernel),
        **window.attributes,
    )


@generator("QLinearGlobalAveragePool", domain=MICROSOFT)
def global_average_pool(case: Draft) -> None:
    dtype = case.type()
    case.emit(*_tensor(case, _image(case, image_shape(case)), dtype), *_parameters(case, dtype))


@generator("QLinearConcat", domain=MICROSOFT)
def concatenate(case: Draft) -> None:
    dtype, shape = case.type("T8"), case.shape(1, 4, budget=200)
    axis, result = case.axis(len(shape)), _parameters(case, dtype)
    inputs = []
    for _ in range(case.between(1, 4)):
        inputs.append(codes(case, replaced(shape, axis, case.size(9)), dtype))
        inputs += result if case.one_in(3) else _parameters(case, dtype)
    case.emit(*result, *inputs, axis=axis)


@generator("QLinearWhere", domain=MICROSOFT)
def where(case: Draft) -> None:
    dtype, (chooser, left, right) = case.type(), case.broadcast_shapes(3)
    condition = case.integers(chooser, 0, 1, np.bool_)
    case.emit(condition, *_tensor(case, left, dtype), *_tensor(case, right, dtype), *_parameters(case, dtype))


def _weights(case: Draft, shape: Shape, dtype: np.dtype) -> np.ndarray:
    """Often of 7 bits, as `reduce_range` makes them; and fewer where a sum would not fit 32 bits."""
    return codes(case, shape, dtype) // (16 if max(shape) > 2**15 else case.pick((1, 2)))


def _columns(case: Draft, right: Shape) -> Shape:
    return right[-1:] if len(right) == 2 and case.flag() else ()


@generator("QGemm", domain=MICROSOFT)
def gemm(case: Draft) -> None:
    a_type, b_type, (rows, inner, columns) = case.type("TA"), case.type("TB"), product_sizes(case)
    case.attribute("alpha", 0.5, -1.25)
    left = (inner, rows) if case.attribute("transA", 1) else (rows, inner)
    right = (columns, inner) if case.attribute("transB", 1) else (inner, columns)
    each, bias = _columns(case, (inner, columns)), case.pick(((columns,), (rows, columns), (rows, 1), ()))
    case.emit(
        *_tensor(case, left, a_type),
        _weights(case, right, b_type),
        scales(case, each, FLOAT32),
        np.asarray(codes(case, each, b_type) // 16),
        case.integers(bias, -5000, 5000, INT32) if case.flag() else None,
        *([] if case.one_in(3) else _parameters(case, a_type, 32 * math.sqrt(inner + 1))),
    )


@generator("MatMulIntegerToFloat", "DynamicQuantizeMatMul", domain=MICROSOFT)
def product(case: Draft) -> None:
    is_dynamic, b_type, (left, right) = case.op_type.startswith("Dyn"), case.type("T2"), matmul_shapes(case)
    dtype, each = FLOAT32 if is_dynamic else case.type("T3"), _columns(case, right)
    b, b_scale = _weights(case, right, b_type), (scales(case, each, dtype) / 64).astype(dtype)
    given: dict[str, Any] = {
        "b_zero_point": np.asarray(codes(case, each, b_type) // 16) if case.flag() else None,
        "bias": case.weights(right[-1:], dtype) if len(right) > 1 and case.flag() else None,
    }
    if is_dynamic:
        return case.emit(case.array(left, dtype, MODERATE), b, np.asarray(b_scale), **given)
    a_type = case.type("T1")
    a_zero = codes(case, (), a_type) if case.flag() else None
    case.emit(codes(case, left, a_type), b, scales(case, (), dtype), np.asarray(b_scale), a_zero, **given)


@generator("MatMulBnb4", domain=MICROSOFT)
def codebook_product(case: Draft) -> None:
    dtype, block = case.type_among((FLOAT32, FLOAT16)), case.pick((16, 32, 64))
    rows, depth, width = product_sizes(case, empty=False, large=False)
    inner = depth if case.attribute("transB", 1, 0) else width
    case.emit(
        case.array((*case.shape(0, 1, empty=False, budget=3), rows, inner), dtype, MODERATE),
        case.integers(((depth * width + 1) // 2,), 0, 255, UINT8),
        scales(case, (-(-depth * width // block),), dtype),
        K=depth,
        N=width,
        block_size=block,
        quant_type=case.below(2),
    )


@generator("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_lstm(case: Draft) -> None:
    dtype, batch = case.type("T2"), 1 if case.flag() else case.size(4)
    steps, width, hidden = case.size(5), case.size(9), case.pick((1, 2, 3, 4, 5, 8, 17))
    steps, batch, width, hidden = case.real(RECURRENT) or (steps, batch, width, hidden)
    ways = 2 if case.attribute("direction", "reverse", "bidirectional") == "bidirectional" else 1
    if case.one_in(5):
        case.attribute("clip", 0.5, 2.0)
    if case.one_in(5):
        case.attribute("input_forget", 1)
    if case.one_in(5):
        draw_activations(case, 3 * ways)
    each, middle = (ways, 4 * hidden) if case.flag() else (ways,), 128 * (dtype == UINT8)

    def weights(inner: int) -> tuple[np.ndarray, ...]:
        stored = case.integers((ways, inner, 4 * hidden), middle - 63, middle + 63, dtype)
        return stored, case.uniform(each, 0.005 / inner, 0.02 / inner, FLOAT32), np.full(each, middle, dtype)

    def optional(*shape: int) -> np.ndarray | None:
        return case.uniform(shape, -0.5, 0.5, FLOAT32) if case.flag() else None

    (w, *of_w), (r, *of_r) = weights(width), weights(hidden)
    case.emit(
        *(case.uniform((steps, batch, width), -2, 3, FLOAT32), w, r, optional(ways, 8 * hidden)),
        case.integers((batch,), 1, steps, INT32) if case.one_in(3) else None,
        *(optional(ways, batch, hidden), optional(ways, batch, hidden), optional(ways, 3 * hidden)),
        *of_w,
        *of_r,
        hidden_size=hidden,
        outputs=[True, case.flag(), case.flag()],
    )
