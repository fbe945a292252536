"""N-dimensional convolution as an implicit matrix product, and its transpose."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._operators.kernels import attributes_of
from ...._operators.operands import require_shape
from ...._operators.windows import conv_transpose_windows, conv_windows
from ...device.batches import ELEMENT_WORK
from ...shaders.elements import F32, DType
from ...tracing import Builder, Packed, Tensor, View, ceil_div
from ...tracing.builder import MAX_TRIPS
from ...tracing.weights import Layout
from ..fusion import Epilogue, chain
from ..map import Operand, on_axis, reshape
from ..reduce import reduce
from ..reductions import total
from .depthwise import convolve_depthwise, is_depthwise
from .matmul import matmul, matrix_source, swap_last_axes
from .product import Source, product


def channels_last_layout(weight: np.ndarray) -> Layout | None:
    """[M, C, *kernel] as [M, *kernel, C], the order in which the kernel reads it."""
    if weight.ndim < 3 or weight.shape[1] < 4 or math.prod(weight.shape[2:]) == 1:
        return None
    return Layout("channels last", lambda array, _: np.moveaxis(array, 1, -1))


@attributes_of(conv_windows)
def convolve(
    b: Builder, image: Operand, weight: Operand | Packed, bias: Operand | None = None,
    operands: Sequence[View] = (), dtype: DType | None = None, *,
    steps: str = "[]", group: int = 1, **attributes: Any,
) -> Tensor:  # fmt: skip
    """ONNX's Conv, then the fused `steps`."""
    x, dtype = image.view(), dtype or image.dtype
    windows = conv_windows(x.shape, weight.shape, group=group, **attributes)
    sizes, kernel, strides, dilations, before, _, outputs = windows
    images, (filters, depth) = x.shape[0], weight.shape[:2]
    require_shape(bias, "B", [filters])
    shape = (images, filters, *outputs)
    epilogue = chain(steps, operands, None if bias is None else on_axis(b, bias, 1, x.ndim))
    fused = epilogue.result_shape(shape) == shape
    if fused and not isinstance(weight, Packed) and is_depthwise(x, weight.view(), group, windows, dtype):
        return convolve_depthwise(b, x, weight.view(), windows, dtype, epilogue)
    result = b.result(dtype if fused else F32, shape, math.prod(outputs))

    taps, rows = math.prod(kernel), filters // group
    if isinstance(weight, Packed):
        left = weight.tensor.reshape([group, rows, taps, depth]).view()
    else:
        left = swap_last_axes(reshape(b, weight, [group, rows, depth, taps]))
    x = reshape(b, x, [images, group, depth, *sizes])
    pointwise = taps == 1 and outputs == sizes and not any(before) and max(strides) == 1
    if pointwise and (matrix := x.try_reshape([images, group, depth, math.prod(sizes)])):
        source = matrix_source(matrix)
    else:
        uniforms = {
            "right_offset": x.offset,
            "channel_stride": x.strides[2],
            "image_sizes": sizes,
            "image_strides": x.strides[3:],
            "output_sizes": outputs,
            "kernel_sizes": kernel,
            "window_strides": strides,
            "dilations": dilations,
            "pads": before,
        }
        source = Source("windows", {"right": x.base}, x.strides[:2], uniforms)
    seen = (images, group, rows, math.prod(outputs))
    product(
        b,
        left.broadcast_to([images, *left.shape]),
        source,
        result.reshape(seen).view(),
        epilogue.arranged(b, shape, seen) if fused else Epilogue(),
    )
    return result if fused else epilogue.apply(b, result, dtype)


@attributes_of(conv_transpose_windows)
def convolve_transposed(
    b: Builder, x: View, weight: View, bias: Tensor | None = None, *, group: int = 1, **attributes: Any
) -> Tensor:
    """Multiplies every input position by every tap, then sums what lands on each output position."""
    windows = conv_transpose_windows(x.shape, weight.shape, group=group, **attributes)
    outputs, kernel, strides, dilations, before, _, sizes = windows
    (images, channels), rows, spans = x.shape[:2], weight.shape[1], windows.spans
    depth, filters = channels // group, rows * group
    require_shape(bias, "B", [filters])
    spread = matmul(
        b,
        swap_last_axes(reshape(b, weight, [group, depth, rows * math.prod(kernel)])),
        reshape(b, x, [images, group, depth, math.prod(sizes)]),
        dtype=F32,
    )
    # Along an axis, at most this many input positions reach one output position.
    reach = [
        min(ceil_div(span, stride), size) for span, stride, size in zip(spans, strides, sizes, strict=True)
    ]
    pieces = ceil_div(math.prod(reach), MAX_TRIPS) or 1
    shape = (images, filters, *outputs)
    result = b.empty(x.dtype, shape) if pieces == 1 else b.empty(F32, [pieces, *shape])
    b.dispatch(
        "overlap_add",
        {"spread": spread, "bias": bias},
        {"y": result},
        {
            "grid": [pieces, *shape],
            "piece_length": MAX_TRIPS,
            "candidates": math.prod(reach),
            "reach": reach,
            "sizes": sizes,
            "kernel_sizes": kernel,
            "strides": strides,
            "dilations": dilations,
            "pads": before,
        },
        threads=result.size,
        work=ELEMENT_WORK * math.prod(shape) * math.prod(reach),
        dilated=max(dilations) > 1,
    )
    return result if pieces == 1 else reduce(b, result, [0], total(F32), x.dtype)
