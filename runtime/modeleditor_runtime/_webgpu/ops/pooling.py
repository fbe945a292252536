"""Pooling, as a reduction over a strided view that holds every window."""

from __future__ import annotations

import math
from typing import Any

from ..._operators.kernels import attributes_of
from ..._operators.operands import Sizes, int_list, require_rank, require_shape
from ..._operators.windows import Windows, sliding_windows, transposed_windows
from ..kernels import reductions
from ..kernels.indexed import checked_positions, out_of_range, scatter_rows
from ..kernels.map import Ramp, elementwise, zeros
from ..kernels.reduce import Reduction, reduce
from ..kernels.typed import typed
from ..kernels.windows import reduce_windows, window_maxima
from ..shaders.elements import FLOATS, I64, REALS, U32, U32_QUAD
from ..tracing import Builder, Host, Node, Tensor, View, operator
from ..tracing.tensors import row_major_strides


@operator("MaxPool", types=REALS)
@attributes_of(sliding_windows)
def max_pool(
    b: Builder, x: View, *, node: Node, storage_order: int = 0, **attributes: Any
) -> Tensor | tuple[Tensor, Tensor]:
    windows = sliding_windows(x.shape[2:], **attributes)
    y = window_maxima(b, x, windows)
    return y if len(node.outputs) == 1 else (y, _places_of_maxima(b, x, windows, storage_order))


def _places_of_maxima(b: Builder, x: View, windows: Windows, storage_order: int) -> Tensor:
    strides = row_major_strides(x.shape)
    if storage_order:
        strides = (*strides[:2], *row_major_strides(x.shape[:1:-1])[::-1])
    # The padding is all zeros, so it loses to every element, and a window without one gives -1.
    formula = typed("vec4(key_T(x), ~index, number + 1u)", x.dtype)
    candidates = elementwise(b, formula, U32_QUAD, {"x": x}, ramps={"number": Ramp(strides)})
    best = Reduction(U32_QUAD, "vec4(0u)", "better_candidate(a, b)", finish="i64_from_i32(i32(a.w - 1u))")
    return reduce_windows(b, candidates.view(), windows, best, I64)


@operator("AveragePool", types=FLOATS)
@attributes_of(sliding_windows)
def average_pool(b: Builder, x: View, *, count_include_pad: int = 0, **attributes: Any) -> Tensor:
    windows = sliding_windows(x.shape[2:], **attributes)
    counts = b.constant(windows.counts(bool(count_include_pad)).astype(U32))
    rule = reductions.mean(x.dtype, "load_counts(output % u.area)")
    tables, uniforms = {"counts": counts}, {"area": counts.size}
    return reduce_windows(b, x, windows, rule, x.dtype, tables=tables, uniforms=uniforms)


@operator("LpPool", since=2, types=FLOATS)
@attributes_of(sliding_windows)
def lp_pool(b: Builder, x: View, *, p: int = 2, **attributes: Any) -> Tensor:
    windows = sliding_windows(x.shape[2:], **attributes)
    return reduce_windows(b, x, windows, reductions.norm(p), x.dtype, uniforms={"p": float(p)})


def _whole_image(b: Builder, x: View, rule: Reduction, **uniforms: float) -> Tensor:
    require_rank(x, "X", 2)
    return reduce(b, x, range(2, x.ndim), rule, x.dtype, keepdims=True, uniforms=uniforms)


@operator("GlobalAveragePool", types=FLOATS)
def global_average_pool(b: Builder, x: View) -> Tensor:
    return _whole_image(b, x, reductions.mean(x.dtype))


@operator("GlobalMaxPool", types=REALS)
def global_max_pool(b: Builder, x: View) -> Tensor:
    return _whole_image(b, x, reductions.largest(x.dtype))


@operator("GlobalLpPool", types=FLOATS)
def global_lp_pool(b: Builder, x: View, *, p: float = 2) -> Tensor:
    return _whole_image(b, x, reductions.norm(p), p=float(p))


@operator("MaxUnpool")
def max_unpool(
    b: Builder, x: Tensor, indices: View, output_shape: Host | None = None, *,
    kernel_shape: Sizes, pads: Sizes = (), strides: Sizes = (),
) -> Tensor:  # fmt: skip
    require_shape(indices, "I", x.shape)
    windows = transposed_windows(x.shape[2:], kernel_shape=kernel_shape, pads=pads, strides=strides)
    shape = x.shape[:2] + windows.input if output_shape is None else int_list(output_shape)
    size = math.prod(shape)
    places = checked_positions(b, indices, size, out_of_range(size), from_end=True)
    return scatter_rows(b, zeros(b, x.dtype, [size, 1]), places, x).reshape(shape)
