"""Matrix products with NumPy's broadcasting, on the product family."""

from __future__ import annotations

import math

import numpy as np

from ...._operators.requirements import product_shape
from ...shaders.elements import F32, DType
from ...tracing import Builder, Packed, Shape, Tensor, View
from ...tracing.weights import Layout
from ..fusion import PLAIN, Epilogue
from ..map import Operand
from .product import Source, in_fours, product

_PANEL = 32
_HARDWARE_PANEL = 4  # neighbouring threads then read neighbouring k, however few columns a workgroup has
_SMALLEST_PACKED = 1024


def panel_layout(weight: np.ndarray, transposed: bool) -> Layout | None:
    """[K, N] as [panel, K, column], so that a workgroup streams through memory in aligned vec4s."""
    if weight.ndim != 2 or weight.size < _SMALLEST_PACKED or weight.itemsize > 4:
        return None
    if weight.shape[0 if transposed else 1] < _PANEL:
        return None

    def arrange(array: np.ndarray, hardware: bool) -> np.ndarray:
        matrix, width = array.T if transposed else array, _HARDWARE_PANEL if hardware else _PANEL
        if missing := -matrix.shape[1] % width:
            matrix = np.pad(matrix, [(0, 0), (0, missing)])
        return np.ascontiguousarray(matrix.reshape(len(matrix), -1, width).swapaxes(0, 1))

    return Layout("transposed panels" if transposed else "panels", arrange)


def swap_last_axes(x: View) -> View:
    if x.ndim < 2:
        raise ValueError("a transposed operand needs two axes")
    return x.transpose([*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def matrix_source(right: View, steady: bool = False) -> Source:
    """`right` is [*batch, depth, columns]."""
    *batch_strides, k_stride, column_stride = right.strides
    uniforms = {
        "right_offset": right.offset,
        "right_k_stride": k_stride,
        "right_column_stride": column_stride,
    }
    aligned = not steady and right.size and right.element.words == 1 and in_fours(right)
    return Source(
        "matrix",
        {"right": right.base},
        tuple(batch_strides),
        uniforms,
        {"panel": 0},
        ("right",) * bool(aligned),
    )


def with_one_tap(left: View) -> View:
    *outer, depth = left.shape
    return View(left.base, (*outer, 1, depth), (*left.strides[:-1], 0, left.strides[-1]), left.offset)


def matmul(
    b: Builder,
    left: Operand,
    right: Operand | Packed,
    epilogue: Epilogue = PLAIN,
    *,
    dtype: DType | None = None,
    transpose_right: bool = False,
) -> Tensor:
    """The sum is kept in the shader type of `dtype`, which defaults to the left operand's type."""
    x, dtype = left.view(), dtype or left.dtype
    if isinstance(right, Packed):
        right_shape: Shape = right.shape[::-1] if transpose_right else right.shape
    else:
        right = swap_last_axes(right.view()) if transpose_right else right.view()
        right_shape = right.shape
    shape = product_shape(x.shape, right_shape)
    depth, columns = right_shape[-2:] if len(right_shape) > 1 else (*right_shape, 1)
    batch = shape[: max(x.ndim, len(right_shape), 2) - 2]
    if epilogue.result_shape(shape) != shape:
        plain = matmul(b, x, right, dtype=F32, transpose_right=transpose_right and isinstance(right, Packed))
        return epilogue.apply(b, plain, dtype)

    rows = x.shape[-2] if x.ndim > 1 else 1
    x = x.broadcast_to((*batch, rows, depth))
    # One right matrix for every batch makes a single, taller product.
    if len(right_shape) <= 2 and (tall := x.try_reshape([math.prod(batch) * rows, depth])):
        flat = (tall.shape[0], columns)
        if all(operand.broadcast_to(shape).try_reshape(flat) for operand in epilogue.operands.values()):
            x, batch, rows = tall, (), tall.shape[0]

    if isinstance(right, Packed):
        panel = right.tensor.shape[-1]
        uniforms = {"panel_size": depth * panel}
        source = Source(
            "matrix", {"right": right.tensor}, (0,) * len(batch), uniforms, {"panel": panel}, ("right",)
        )
    else:
        if right.ndim == 1:
            right = View(right.base, (depth, 1), (*right.strides, 0), right.offset)
        source = matrix_source(right.broadcast_to((*batch, depth, columns)))
    result = b.result(dtype, shape, columns)
    seen = (*batch, rows, columns)
    product(b, with_one_tap(x), source, result.reshape(seen).view(), epilogue.arranged(b, shape, seen))
    return result
