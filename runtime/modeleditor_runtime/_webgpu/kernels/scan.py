"""The scan family: running totals in blocks, each of which starts from a scan of the blocks' totals."""

from __future__ import annotations

import math

from ..device.batches import ELEMENT_WORK
from ..shaders.elements import DType
from ..tracing import Builder, Tensor, View, ceil_div
from ..tracing.tensors import coalesce
from .map import Operand, move_axis
from .reduce import Reduction

_BLOCK = 256


def scan(
    b: Builder,
    source: Operand,
    axis: int,
    reduction: Reduction,
    dtype: DType,
    *,
    exclusive: bool = False,
    reverse: bool = False,
    segments: View | None = None,
) -> Tensor:
    """`segments` is a sorted u32 for each position along the axis. The total restarts where it changes."""
    result = b.empty(dtype, source.shape)
    x, y = (move_axis(tensor, axis, source.ndim - 1) for tensor in (source, result))
    if reverse:
        x, y = (view.slice(view.ndim - 1, view.shape[-1] - 1, view.shape[-1], -1) for view in (x, y))
    if result.size:
        _scan_rows(b, x, y, reduction, exclusive, segments)
    return result


def _scan_rows(
    b: Builder, x: View, y: View, reduction: Reduction, exclusive: bool, segments: View | None
) -> None:
    *rows, length = x.shape
    blocks = ceil_div(length, _BLOCK)
    carries = None
    if blocks > 1:
        # No block follows the last one, so its total is not needed.
        totals, carries = (b.empty(reduction.state, [*rows, blocks - 1]) for _ in range(2))
        _dispatch(b, x, totals.view(), blocks - 1, reduction._replace(finish="a"), "total", segments, None)
        ends = segments and segments.slice(0, _BLOCK - 1, blocks - 1, _BLOCK)
        _scan_rows(b, totals.view(), carries.view(), reduction._replace(lift="x", finish="a"), False, ends)
    _dispatch(b, x, y, blocks, reduction, "before" if exclusive else "after", segments, carries)


def _dispatch(
    b: Builder,
    x: View,
    y: View,
    blocks: int,
    reduction: Reduction,
    stores: str,
    segments: View | None,
    carries: Tensor | None,
) -> None:
    sizes, (x_strides, y_strides) = coalesce(x.shape[:-1], [x.strides[:-1], y.strides[:-1]])
    uniforms = {"length": x.shape[-1], "blocks": blocks, "rows": math.prod(sizes), "sizes": sizes}
    uniforms |= {"x_strides": x_strides, "y_strides": y_strides}
    for name, view in {"x": x, "y": y, "segments": segments}.items():
        if view is not None:
            uniforms |= {f"{name}_offset": view.offset, f"{name}_step": view.strides[-1]}
    b.dispatch(
        "scan",
        {"x": x.base, "carries": carries, "segments": None if segments is None else segments.base},
        {"y": y.base},
        uniforms,
        threads=math.prod(sizes) * blocks,
        work=ELEMENT_WORK * x.size,
        block=_BLOCK,
        stores=stores,
        **reduction.parameters(),
    )
