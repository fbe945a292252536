"""Convolution, pooling and resampling. WebNN's windows have two axes; the others are made from those."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ... import providers as p
from .. import algebra as a
from ..graph import Declined, Operand, Shape
from . import in_float32, only_floats, operator, value
from .arithmetic import maximum
from .reductions import largest

_MOST_TAPS = 256


def _in_two_axes(x: Operand) -> Operand:
    return a.reshape(x, (*x.shape[:2], 1, x.shape[2])) if x.rank == 3 else x


def _geometry(windows: p.Windows) -> dict[str, Shape]:
    """WebNN's options. Of the padding at the end, only what a window reaches is given."""
    after = [
        max(size - start - length, 0)
        for size, start, length in zip(windows.padded, windows.before, windows.input, strict=True)
    ]
    ends = [amount for pair in zip(windows.before, after, strict=True) for amount in pair]
    return {
        "padding": (0, 0, *ends)[-4:],
        # WebNN refuses a stride longer than the input, which leaves one window either way.
        "strides": (1, *map(min, windows.strides, windows.padded))[-2:],
        "dilations": (1, *windows.dilations)[-2:],
    }


def _without_first_axis(windows: p.Windows) -> p.Windows:
    return p.Windows(*(field[1:] for field in windows))


def _padded(x: Operand, windows: p.Windows, axis: int, fill: Any) -> Operand:
    """Along one spatial axis, so that it holds every window."""
    before = windows.before[axis]
    rest = (0,) * (x.rank - axis - 3)
    return a.pad(x, (before, *rest), (windows.padded[axis] - windows.input[axis] - before, *rest), fill)


def _taps(x: Operand, windows: p.Windows, axis: int, fill: Any) -> Iterator[Operand]:
    if windows.kernel[axis] > _MOST_TAPS:
        raise Declined(f"WebNN has no such window, and it is spelt out only up to {_MOST_TAPS} positions")
    x = _padded(x, windows, axis, fill)
    return (a.cut(x, axis + 2, windows.tap_slice(axis, tap)) for tap in range(windows.kernel[axis]))


def convolve(x: Operand, w: Operand, bias: Operand | None, group: int, windows: p.Windows) -> Operand:
    p.require_shape(bias, "B", w.shape[:1])
    shape = (x.shape[0], w.shape[0], *windows.output)
    if not (x.size and w.size and all(shape)):
        return _with_bias(a.full(x, shape, 0), bias)
    if x.rank <= 4:
        arguments = {"input": _in_two_axes(x), "filter": _in_two_axes(w)}
        flat = (*shape[:2], *(1, *windows.output)[-2:])
        return a.reshape(
            x.graph.call("conv2d", arguments, flat, groups=group, bias=bias, **_geometry(windows)), shape
        )
    # The first spatial axis joins the batch, and its taps are summed.
    parts = []
    for tap, planes in enumerate(_taps(a.widened(x), windows, 0, 0)):
        images = a.reshape(a.move_axis(planes, 2, 1), (shape[0] * shape[2], x.shape[1], *x.shape[3:]))
        filters = a.reshape(a.cut(a.widened(w), 2, slice(tap, tap + 1)), a.resized(w.shape, 2))
        parts.append(convolve(images, filters, None, group, _without_first_axis(windows)))
    y = a.reshape(functools.reduce(a.add, parts), (shape[0], shape[2], shape[1], *shape[3:]))
    return a.convert(_with_bias(a.move_axis(y, 1, 2), bias and a.widened(bias)), x.dtype)


def _with_bias(y: Operand, bias: Operand | None) -> Operand:
    return y if bias is None else a.add(y, a.on_axis(bias, 1, y.rank))


@operator("Conv")
@p.attributes_of(p.conv_windows)
def conv(
    x: Operand, w: Operand, bias: Operand | None = None, *, group: int = 1, **attributes: Any
) -> Operand:
    return convolve(x, w, bias, group, p.conv_windows(x.shape, w.shape, group=group, **attributes))


@operator("ConvTranspose")
@p.attributes_of(p.conv_transpose_windows)
def conv_transpose(
    x: Operand, w: Operand, bias: Operand | None = None, *, group: int = 1, **attributes: Any
) -> Operand:
    windows = p.conv_transpose_windows(x.shape, w.shape, group=group, **attributes)
    channels = w.shape[1] * group
    p.require_shape(bias, "B", [channels])
    shape = (x.shape[0], channels, *windows.input)
    if not (x.size and w.size and all(shape)):
        return _with_bias(a.full(x, shape, 0), bias)
    if x.rank <= 4:
        with contextlib.suppress(Declined):
            return _cropped_transposition(x, w, bias, group, windows)
    # A convolution by the mirrored filters, of the input with zeros between its elements.
    for axis, (stride, span) in enumerate(zip(windows.strides, windows.spans, strict=True)):
        before, length, after = a.around(x, axis + 2).shape
        spread = a.pad(a.reshape(x, (before * length, 1, after)), (0, 0), (stride - 1, 0))
        x = a.reshape(spread, a.resized(x.shape, axis + 2, length * stride))
        start, rest = span - 1 - windows.before[axis], (0,) * (x.rank - axis - 3)
        x = a.pad(x, (start, *rest), (windows.input[axis] + span - 1 - start - length * stride, *rest))
        w = a.cut(w, axis + 2, slice(None, None, -1))
    depth, kernel = w.shape[0] // group, w.shape[2:]
    grouped = a.reshape(w, (group, depth, w.shape[1], w.size // (w.shape[0] * w.shape[1])))
    return conv(
        x,
        a.reshape(a.move_axis(grouped, 2, 1), (channels, depth, *kernel)),
        bias,
        group=group,
        dilations=windows.dilations,
    )


def _cropped_transposition(
    x: Operand, w: Operand, bias: Operand | None, group: int, windows: p.Windows
) -> Operand:
    axes = zip(windows.output, windows.strides, windows.spans, strict=True)
    whole = (x.shape[0], w.shape[1] * group, *((count - 1) * stride + span for count, stride, span in axes))
    options = {**_geometry(windows), "padding": None, "strides": (1, *windows.strides)[-2:], "groups": group}
    arguments = {"input": _in_two_axes(x), "filter": _in_two_axes(w)}
    y = x.graph.call("convTranspose2d", arguments, (*whole[:2], *(1, *whole[2:])[-2:]), **options)
    after = [
        size + start - length
        for size, start, length in zip(windows.input, windows.before, whole[2:], strict=True)
    ]
    return _with_bias(a.pad(a.reshape(y, whole), [-start for start in windows.before], after), bias)


def _pool(method: str, x: Operand, windows: p.Windows) -> Operand:
    if x.rank > 4 or not x.size:
        raise Declined(f"WebNN's {method} has two axes")
    size = (1, *windows.kernel)[-2:]
    flat = (*x.shape[:2], *(1, *windows.output)[-2:])

    def pooled(method: str, x: Operand) -> Operand:
        y = x.graph.call(
            method, {"input": _in_two_axes(x)}, flat, windowDimensions=size, **_geometry(windows)
        )
        return a.reshape(y, (*x.shape[:2], *windows.output))

    if not x.is_float:
        return pooled(method, x)
    # LiteRT's pools pass over a NaN, or make an infinity of it.
    has_nan = a.greater(pooled("maxPool2d", a.convert(a.is_nan(x), x.dtype)), 0)
    return a.where(has_nan, np.nan, pooled(method, x))


def _pool_by_taps(combine: Callable[..., Operand], x: Operand, windows: p.Windows, fill: Any) -> Operand:
    windows = windows.trimmed()
    for axis in range(x.rank - 2):
        x = functools.reduce(combine, _taps(x, windows, axis, fill))
    return x


def _without_indices(node: p.Node) -> str | None:
    return "WebNN's pooling gives no indices" if len(node.outputs) > 1 else None


@operator("MaxPool", declines=_without_indices)
@p.attributes_of(p.sliding_windows)
def max_pool(x: Operand, *, storage_order: int = 0, **attributes: Any) -> Operand:
    windows = p.sliding_windows(x.shape[2:], **attributes)
    with contextlib.suppress(Declined):
        return _pool("maxPool2d", x, windows)
    return _pool_by_taps(maximum, x, windows, -np.inf if x.is_float else np.iinfo(x.dtype).min)


@operator("AveragePool")
@p.attributes_of(p.sliding_windows)
def average_pool(x: Operand, *, count_include_pad: int = 0, **attributes: Any) -> Operand:
    windows = p.sliding_windows(x.shape[2:], **attributes)
    # Backends differ on whether padding counts.
    if not any(_geometry(windows)["padding"]):
        with contextlib.suppress(Declined):
            return _pool("averagePool2d", x, windows)
    sums = _pool_by_taps(a.add, a.widened(x), windows, 0)
    return a.convert(
        a.div(sums, x.graph.constant(windows.counts(bool(count_include_pad)), sums.dtype)), x.dtype
    )


def _norm(x: Operand, power: float, summed: Callable[[Operand], Operand]) -> Operand:
    if power <= 0:
        raise ValueError(f"p must be positive, not {power}")
    if power == 2:
        return a.sqrt(summed(a.mul(x, x)))
    return (
        summed(a.magnitude(x)) if power == 1 else a.power(summed(a.power(a.magnitude(x), power)), 1 / power)
    )


sliding_windows = p.sliding_windows


@operator("LpPool", since=2)
@in_float32
@p.attributes_of(p.sliding_windows)
def lp_pool(x: Operand, *, p: float = 2, **attributes: Any) -> Operand:
    windows = sliding_windows(x.shape[2:], **attributes)
    return _norm(x, p, lambda powers: _pool_by_taps(a.add, powers, windows, 0))


@operator("GlobalLpPool", since=2)
@in_float32
def global_lp_pool(x: Operand, *, p: float = 2) -> Operand:
    return _norm(x, p, lambda powers: a.total(powers, range(2, x.rank)))


@operator("GlobalAveragePool")
@in_float32
def global_average_pool(x: Operand) -> Operand:
    return a.mean(x, range(2, x.rank))


@operator("GlobalMaxPool")
@in_float32
def global_max_pool(x: Operand) -> Operand:
    return largest(x, range(2, x.rank))


def _interpolating_floats(node: p.Node) -> str | None:
    return None if node.attributes.get("mode", "nearest") == "nearest" else only_floats(node)


def _resampled(x: Operand, steps: Any, fill: float = 0.0) -> Operand:
    """WebNN's resample2d knows one of ONNX's ways to place pixels, so each tap is gathered."""
    y, outside = x, []
    for axis, sources, weights, beyond in steps:
        if weights is None:
            y = a.take(y, sources[0], axis)
        else:
            y = functools.reduce(
                a.add, (_weighted(a.widened(y), axis, *tap) for tap in zip(sources, weights, strict=True))
            )
        outside += [a.on_axis(x.graph.constant(beyond), axis, x.rank)] if beyond.any() else []
    for flags in outside:
        y = a.where(flags, fill, y)
    return a.convert(y, x.dtype)


def _weighted(x: Operand, axis: int, sources: np.ndarray, shares: np.ndarray) -> Operand:
    term = a.mul(a.take(x, sources, axis), a.on_axis(x.graph.constant(shares, x.dtype), axis, x.rank))
    # A neighbour without weight has no say, even if it is infinite.
    return term if shares.all() else a.where(a.on_axis(x.graph.constant(shares == 0), axis, x.rank), 0, term)


@operator("Resize", since=11, declines=_interpolating_floats)
@p.attributes_of(p.resamplings)
def resize(
    x: Operand, *deciding: Operand | None, extrapolation_value: float = 0.0, **attributes: Any
) -> Operand:
    return _resampled(x, p.resamplings(x.shape, *map(value, deciding), **attributes), extrapolation_value)


@operator("Upsample", since=9, declines=_interpolating_floats)
@operator("Resize", declines=_interpolating_floats)
def resize_from_corner(x: Operand, scales: Operand, *, mode: str = "nearest") -> Operand:
    y = a.widened(x)
    for keywords in p.corner_passes(value(scales), mode):
        y = _resampled(y, p.resamplings(y.shape, **keywords))
    return a.convert(y, x.dtype)
