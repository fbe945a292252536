"""Convolutions and pools."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from modeleditor._editing.forms.library import COSTLY, Site, Size, Term, cover, form
from modeleditor._editing.forms.library.products import requantized
from modeleditor._editing.forms.tensors import (
    along,
    extreme,
    fixed,
    flat,
    flipped,
    halves,
    larger,
    padded,
    product,
    shaped,
    sizes,
    smaller,
    swapped,
)

_POOLS = "AveragePool LpPool MaxPool"
_MOST_TAPS = 128


class _Axis(NamedTuple):
    size: Size
    taps: int
    stride: int
    dilation: int
    before: Size
    after: Size
    windows: Size

    @property
    def overhang(self) -> Size:
        """How far the last window reaches past the data."""
        return (
            (self.windows - 1) * self.stride + (self.taps - 1) * self.dilation + 1 - self.before - self.size
        )


def _setting(site: Site, name: str) -> list[int]:
    rank = site.x.rank - 2
    return list(
        site.get(name) or {"pads": [0] * 2 * rank, "output_padding": [0] * rank}.get(name, [1] * rank)
    )


def _kernel(site: Site) -> list[int]:
    if site.get("kernel_shape"):
        return list(site.get("kernel_shape"))
    weights = site.inputs[3 if site.op_type == "QLinearConv" else 1]
    return [fixed(weights, axis) for axis in range(2, weights.rank)]


def _axes(site: Site) -> list[_Axis]:
    op, mode, pads, axes = site.op, site.get("auto_pad"), _setting(site, "pads"), []
    settings = _kernel(site), _setting(site, "strides"), _setting(site, "dilations")
    for at, (taps, stride, dilation) in enumerate(zip(*settings, strict=True)):
        size, span = site.x.size(at + 2), (taps - 1) * dilation + 1
        before: Size
        before, after = (0, 0) if mode == "VALID" else pads[at :: len(pads) // 2]
        if mode.startswith("SAME"):
            windows = (size + (stride - 1)) // stride
            total = span - 1 if stride == 1 else larger(op, (windows - 1) * stride + span - size, 0)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            axes.append(_Axis(size, taps, stride, dilation, before, total - before, windows))
            continue
        windows = (size + (before + after - span + stride)) // stride
        if site.get("ceil_mode") and mode != "VALID":
            windows = (size + (before + after - span + 2 * stride - 1)) // stride
            # None starts in the padding at the end.
            windows = larger(op, windows - 1, smaller(op, windows, (size + (before + stride - 1)) // stride))
        axes.append(_Axis(size, taps, stride, dilation, before, after, windows))
    return axes


def _covered(x: Term, axes: list[_Axis], filler: Any = None) -> Term:
    """Padded as far as the windows reach."""
    after = {at: larger(x.op, axis.overhang, 0) for at, axis in enumerate(axes, 2)}
    return padded(x, after, filler, {at: axis.before for at, axis in enumerate(axes, 2)})


def _taps(x: Term, axes: list[_Axis]) -> Iterator[Term]:
    """What each tap of the kernel sees of a padded input."""
    cover(math.prod(axis.taps for axis in axes) <= _MOST_TAPS, "its kernel is too large")
    for tap in itertools.product(*(range(axis.taps) for axis in axes)):
        starts = [at * axis.dilation for at, axis in zip(tap, axes, strict=True)]
        ends = [axis.windows * axis.stride + start for start, axis in zip(starts, axes, strict=True)]
        yield x.op.Slice(x, starts, ends, list(range(2, x.rank)), [axis.stride for axis in axes])


@form(f"Conv ConvInteger QLinearConv {_POOLS}")
def explicit_pads(site: Site) -> Any:
    """With explicit pads."""
    cover(site.get("auto_pad") != "NOTSET", "they are explicit")
    axes = _axes(site)
    pads = [axis.before for axis in axes] + [axis.after for axis in axes]
    cover(all(isinstance(pad, int) for pad in pads), "they depend on a free size")
    return site.again(auto_pad=None, pads=pads, **({"ceil_mode": None} if site.get("ceil_mode") else {}))


def _lowest(site: Site) -> Any:
    return extreme(site.x.dtype, lowest=True) if site.op_type == "MaxPool" else None


def _counts(site: Site, axes: list[_Axis]) -> Term:
    """How many elements each window of an AveragePool divides by."""
    op, counts = site.op, []
    for at, axis in enumerate(axes):
        places = (op.arange(axis.windows) * axis.stride).unsqueeze(1) + np.arange(axis.taps) * axis.dilation
        low, high = axis.before, axis.before + axis.size
        low, high = (0, high + axis.after) if site.get("count_include_pad") else (low, high)
        inside = ((places >= low) & (places < high)).cast(np.float32)
        counts.append(along(op.ReduceSum(inside, [1], keepdims=0), at, len(axes)))
    return functools.reduce(op.Mul, counts).cast(site.x.dtype)


@form(f"Conv {_POOLS}", widens=True, cost=1)
def padded_apart(site: Site) -> Term:
    """Padded by a node of its own."""
    site.only_first_output()
    axes = _axes(site)
    x = _covered(site.x, axes, _lowest(site))
    cover(x is not site.x, "it pads nothing")
    y = site.again(x, auto_pad=None, pads=None, **({"ceil_mode": None} if site.get("ceil_mode") else {}))
    if site.op_type != "AveragePool":
        return y
    return y * (math.prod(axis.taps for axis in axes) / _counts(site, axes))


@form("AveragePool", widens=True, cost=1)
def average_as_quotient(site: Site) -> Term:
    """Its padding is counted, and a pool of ones makes up for that."""
    cover(not site.get("count_include_pad"), "it counts its padding")
    ones = site.op.Expand(np.ones((1,) * site.x.rank, site.x.dtype), site.op.Shape(site.x))
    return site.again(count_include_pad=1) / site.again(ones, count_include_pad=1)


@form(_POOLS, widens=True, cost=8)
def pool_by_slices(site: Site) -> Term:
    """By a slice for each place in its window."""
    site.only_first_output()
    op, axes, x = site.op, _axes(site), site.x
    if site.op_type == "MaxPool":
        return functools.reduce(op.Max, _taps(_covered(x, axes, _lowest(site)), axes))
    if site.op_type == "AveragePool":
        return functools.reduce(op.Add, _taps(_covered(x, axes), axes)) / _counts(site, axes)
    p = site.get("p")
    total = functools.reduce(op.Add, _taps(_covered(op.Pow(op.Abs(x), op.constant(p, x.dtype)), axes), axes))
    return op.Pow(total, op.constant(1 / p, x.dtype))


@form(f"Conv ConvTranspose {_POOLS}", cost=1)
def with_a_second_axis(site: Site) -> Term:
    """In two dimensions."""
    site.only_first_output()
    cover(site.x.rank == 3, "it has several")
    longer = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 0, "output_shape": 1}
    changes = {name: [*site.get(name), added] for name, added in longer.items() if site.get(name)}
    if pads := site.get("pads"):
        changes["pads"] = [pads[0], 0, pads[1], 0]
    return site.op.Squeeze(site.again(*(x.unsqueeze(3) for x in site.inputs[:2]), **changes), [3])


def _biased(site: Site, y: Term) -> Term:
    return y + along(site.inputs[2], 1, site.x.rank) if site.input(2) else y


@form("Conv ConvTranspose", widens=True, ways=("added", "subtracted"))
def bias_apart(site: Site, way: str) -> Term:
    """Its bias is applied by a node of its own."""
    cover(site.input(2), "it has none")
    y = site.again(*site.inputs[:2], None)
    # Optimisers fold an Add back in.
    return _biased(site, y) if way == "added" else y - along(-site.inputs[2], 1, site.x.rank)


@form("Conv", widens=True, cost=2)
def channels_in_halves(site: Site) -> Term:
    """On each half of its input channels."""
    (x, weights), groups = site.inputs[:2], site.get("group")
    if groups == 1:
        cover(fixed(weights, 1) > 1, "it has one")
        pairs = zip(halves(x, 1), halves(weights, 1), strict=True)
        first, second = (site.again(*pair, None) for pair in pairs)
        return _biased(site, first + second)
    read, made = fixed(weights, 1), fixed(weights, 0) // groups
    parts = [
        site.again(x.slice(1, a * read, b * read), weights.slice(0, a * made, b * made), None, group=b - a)
        for a, b in ((0, groups // 2), (groups // 2, groups))
    ]
    return _biased(site, site.op.Concat(*parts, axis=1))


def _by_product(site: Site, x: Term, weights: Term) -> Term:
    axes, groups, batch = _axes(site), site.get("group"), x.size(0)
    windows, (maps, *inner) = [axis.windows for axis in axes], sizes(weights)
    columns = site.op.Concat(*(tap.unsqueeze(2) for tap in _taps(_covered(x, axes), axes)), axis=2)
    rows = shaped(weights, [groups, maps // groups, product(inner)])
    y = rows @ shaped(columns, [batch, groups, product(inner), product(windows)])
    return shaped(y, [batch, maps, *windows])


@form("Conv", widens=True, cost=COSTLY // 2)
def convolution_by_product(site: Site) -> Term:
    """A matrix product with its windows."""
    return _biased(site, _by_product(site, *site.inputs[:2]))


def _centred(codes: Term, zero: Term | None) -> Term:
    wide = codes.cast(np.int32)
    return wide - along(flat(zero).cast(np.int32), 0, codes.rank) if zero else wide


@form("ConvInteger", cost=COSTLY // 2)
def convolution_in_int32(site: Site) -> Term:
    """A matrix product in int32 with its windows."""
    return _by_product(site, _centred(site.x, site.input(2)), _centred(site.inputs[1], site.input(3)))


@form("QLinearConv", cost=COSTLY // 2)
def quantized_convolution_in_int32(site: Site) -> Term:
    """A matrix product in int32 with its windows, which is then scaled."""
    x, x_scale, x_zero, weights, w_scale, w_zero, scale, zero = site.inputs[:8]
    sums = _by_product(site, _centred(x, x_zero), _centred(weights, w_zero))
    sums = sums + along(site.inputs[8], 1, x.rank) if site.input(8) else sums
    return requantized(sums, along(flat(x_scale * w_scale / scale), 1, x.rank), zero)


def _explicit_transposed(site: Site) -> tuple[list[int], list[int], list[int]]:
    cover(
        site.get("auto_pad") in ("NOTSET", "VALID") and not site.get("output_shape"), "its pads are implied"
    )
    pads, rank = _setting(site, "pads"), site.x.rank - 2
    return pads[:rank], pads[rank:], _setting(site, "output_padding")


@form("ConvTranspose", widens=True, cost=1)
def cropped_apart(site: Site) -> Term:
    """Cropped and extended by a node of its own."""
    before, after, extra = _explicit_transposed(site)
    cover(any(before + after + extra), "it has no pads")
    y = site.again(*site.inputs[:2], None, pads=None, output_padding=None)
    y = padded(y, dict(enumerate(extra, 2)))
    ends = [y.size(at) - pad for at, pad in enumerate(after, 2)]
    return _biased(site, site.op.Slice(y, before, ends, list(range(2, y.rank))))


@form("ConvTranspose", cost=8)
def as_convolution(site: Site) -> Term:
    """A Conv of its input, spread out with zeros."""
    before, after, extra = _explicit_transposed(site)
    (x, weights), groups, dilations = site.inputs[:2], site.get("group"), _setting(site, "dilations")
    settings = zip(_kernel(site), _setting(site, "strides"), dilations, before, after, extra, strict=True)
    for at, (taps, stride, dilation, first, last, more) in enumerate(settings, 2):
        shape, reach = sizes(x), (taps - 1) * dilation
        length = (shape[at] - 1) * stride + 1
        shape[at] *= stride
        x = shaped(padded(x.unsqueeze(at + 1), {at + 1: stride - 1}), shape) if stride > 1 else x
        x = padded(x, {at: reach + more}, before={at: reach}).slice(
            at, first, length + 2 * reach + more - last
        )
    read, made, *kernel = sizes(weights)
    grouped = swapped(shaped(weights, [groups, read // groups, made, *kernel]), 1, 2)
    turned = flipped(shaped(grouped, [groups * made, read // groups, *kernel]), *range(2, x.rank))
    return site.op.Conv(x, turned, site.input(2), group=groups, dilations=dilations)
