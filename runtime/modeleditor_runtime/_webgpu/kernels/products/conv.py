"""N-dimensional convolution as an implicit matrix product, and its transpose."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...device.batches import ELEMENT_WORK
from ...shaders.elements import F32, DType
from ...tracing.builder import MAX_TRIPS, Builder, ceil_div
from ...tracing.tensors import Packed, Shape, Tensor, View
from ...tracing.weights import Layout
from ..fusion import Epilogue, chain
from ..map import Operand, reshape
from ..reduce import Reduction, reduce
from .matmul import matmul, matrix_source, swap_last_axes
from .product import Source, product

Sizes = Sequence[int] | None


def channels_last_layout(weight: np.ndarray) -> Layout | None:
    """[M, C, *kernel] as [M, *kernel, C], the order in which the kernel reads it."""
    if weight.ndim < 3 or weight.shape[1] < 4 or math.prod(weight.shape[2:]) == 1:
        return None
    return Layout("channels last", lambda array: np.moveaxis(array, 1, -1))


def _per_axis(name: str, values: Sizes, count: int, default: int) -> list[int]:
    if not values:
        return [default] * count
    if len(values) != count:
        raise ValueError(f"{name} has {len(values)} values, not {count}")
    if default and min(values) < 1:
        raise ValueError(f"{name} must be positive")
    return list(values)


def _check_kernel(x: Shape, w: Shape, kernel_shape: Sizes, auto_pad: str) -> None:
    if len(x) < 3 or len(w) != len(x):
        raise ValueError("the image and the weights need the same rank, of at least 3")
    if kernel_shape and tuple(kernel_shape) != w[2:]:
        raise ValueError(f"kernel_shape {list(kernel_shape)} is not that of the weights")
    if auto_pad not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise ValueError(f"auto_pad {auto_pad!r} is unknown")


def _per_channel(b: Builder, bias: Operand | None, channels: int, rank: int) -> View | None:
    return None if bias is None else reshape(b, bias, [channels, *[1] * rank])


def convolve(
    b: Builder,
    image: Operand,
    weight: Operand | Packed,
    bias: Operand | None = None,
    *,
    steps: str = "[]",
    operands: Sequence[View] = (),
    dtype: DType | None = None,
    auto_pad: str = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    """ONNX's Conv, then the fused `steps`."""
    x, dtype = image.view(), dtype or image.dtype
    _check_kernel(x.shape, weight.shape, kernel_shape, auto_pad)
    (images, channels, *sizes), (filters, depth, *kernel) = x.shape, weight.shape
    if group < 1 or channels != depth * group or filters % group:
        raise ValueError(f"the channels do not fit the weights in {group} group(s)")
    rank = len(sizes)
    strides, dilations = _per_axis("strides", strides, rank, 1), _per_axis("dilations", dilations, rank, 1)
    padding = _per_axis("pads", pads if auto_pad == "NOTSET" else None, 2 * rank, 0)
    outputs = []
    for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        total = padding[axis] + padding[rank + axis]
        if auto_pad.startswith("SAME"):
            total = max((ceil_div(size, stride) - 1) * stride + span - size, 0)
            padding[axis] = (total + (auto_pad == "SAME_LOWER")) // 2
        outputs.append((size + total - span) // stride + 1)

    shape = (images, filters, *outputs)
    epilogue = chain(steps, operands, _per_channel(b, bias, filters, rank))
    fused = epilogue.result_shape(shape) == shape
    result = b.empty(dtype if fused else F32, shape)

    taps, rows = math.prod(kernel), filters // group
    if isinstance(weight, Packed):
        left = weight.tensor.reshape([group, rows, taps, depth]).view()
    else:
        left = swap_last_axes(reshape(b, weight, [group, rows, depth, taps]))
    x = reshape(b, x, [images, group, depth, *sizes])
    pointwise = taps == 1 and outputs == sizes and not any(padding) and max(strides) == 1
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
            "pads": padding[:rank],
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


def convolve_transposed(
    b: Builder,
    x: View,
    weight: View,
    bias: Tensor | None,
    *,
    auto_pad: str,
    dilations: Sizes,
    group: int,
    kernel_shape: Sizes,
    output_padding: Sizes,
    output_shape: Sizes,
    pads: Sizes,
    strides: Sizes,
) -> Tensor:
    """Multiplies every input position by every tap, then sums what lands on each output position."""
    _check_kernel(x.shape, weight.shape, kernel_shape, auto_pad)
    (images, channels, *sizes), (_, rows, *kernel) = x.shape, weight.shape
    if group < 1 or channels != weight.shape[0] or channels % group:
        raise ValueError(f"the channels do not fit the weights in {group} group(s)")
    rank = len(sizes)
    strides, dilations = _per_axis("strides", strides, rank, 1), _per_axis("dilations", dilations, rank, 1)
    extra = _per_axis("output_padding", output_padding, rank, 0)
    padding = _per_axis("pads", pads if auto_pad == "NOTSET" else None, 2 * rank, 0)
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    outputs = []
    for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        full = stride * (size - 1) + extra[axis] + spans[axis]
        if output_shape or auto_pad.startswith("SAME"):
            outputs.append(output_shape[axis - rank] if output_shape else size * stride)
            padding[axis] = (max(full - outputs[-1], 0) + (auto_pad != "SAME_UPPER")) // 2
        else:
            outputs.append(full - padding[axis] - padding[rank + axis])

    depth, filters = channels // group, rows * group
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
        {"spread": spread, "bias": None if bias is None else bias.reshape([filters])},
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
            "pads": padding[:rank],
        },
        threads=result.size,
        work=ELEMENT_WORK * math.prod(shape) * math.prod(reach),
        dilated=max(dilations) > 1,
    )
    return result if pieces == 1 else reduce(b, result, [0], Reduction(F32, "0.0", "a + b"), x.dtype)
