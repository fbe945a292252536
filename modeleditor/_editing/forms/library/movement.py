"""Operators that only move elements."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from modeleditor._editing.forms.library import Site, Size, Term, cover, form
from modeleditor._editing.forms.tensors import (
    END,
    along,
    common_shape,
    expanded,
    fixed,
    flat,
    larger,
    padded,
    product,
    shaped,
    sizes,
    swapped,
)


def _entries(site: Site, index: int) -> list[Any]:
    """Those of a vector of fixed length, as numbers if they are known."""
    if (known := site.known(index)) is not None:
        return known.tolist()
    vector = site.inputs[index].cast(np.int64)
    return [site.op.Gather(vector, at) for at in range(fixed(vector, 0))]


def _is(size: Size, number: int) -> bool:
    return isinstance(size, int) and size == number


@form("Concat", ways=(2, 4))
def fewer_at_a_time(site: Site, most: int) -> Term:
    """Fewer inputs at a time."""
    parts = site.inputs
    cover(len(parts) > most, "it has few")
    while len(parts) > 1:
        groups = [parts[at : at + most] for at in range(0, len(parts), most)]
        parts = [site.op.Concat(*group, axis=site.get("axis")) if group[1:] else group[0] for group in groups]
    return parts[0]


@form("Concat")
def without_empty_inputs(site: Site) -> Term:
    """Without its empty inputs."""
    parts = [x for x in site.inputs if x.shape[site.axis()] != 0] or site.inputs[:1]
    return site.op.Concat(*parts, axis=site.get("axis")) if parts[1:] else parts[0]


@form("Concat", cost=4)
def joined_by_choice(site: Site) -> Term:
    """By padding and choice."""
    axis = site.axis()

    def join(a: Term, b: Term) -> Term:
        is_first = along(site.op.arange(a.size(axis) + b.size(axis)) < a.size(axis), axis, a.rank)
        return site.op.Where(
            is_first, padded(a, {axis: b.size(axis)}), padded(b, {}, None, {axis: a.size(axis)})
        )

    return functools.reduce(join, site.inputs)


@form("Split")
def split_by_slices(site: Site) -> list[Term]:
    """A Slice for each part."""
    axis, count = site.axis(), len(site.node.outputs)
    lengths = _entries(site, 1) if site.input(1) else [(site.x.size(axis) + (count - 1)) // count] * count
    starts = [sum(lengths[:at]) for at in range(count + 1)]
    return [site.x.slice(axis, *starts[at : at + 2]) for at in range(count)]


def _slices(site: Site) -> list[tuple[Any, Any, int, Any]]:
    starts, ends = _entries(site, 1), _entries(site, 2)
    steps = _entries(site, 4) if site.input(4) else [1] * len(starts)
    axes = [axis % site.x.rank for axis in site.constant(3) or range(len(starts))]
    return list(zip(starts, ends, axes, steps, strict=True))


@form("Slice")
def one_axis_at_a_time(site: Site) -> Term:
    """One axis at a time."""
    x = site.x
    for at in range(fixed(site.inputs[1], 0)):
        starts, ends, axes, steps = (
            site.input(index) and site.inputs[index].slice(0, at, at + 1) for index in (1, 2, 3, 4)
        )
        x = site.op.Slice(x, starts, ends, axes or np.array([at], starts.dtype), steps)
    return x


@form("Slice", cost=2)
def slice_by_gathering(site: Site) -> Term:
    """By gathering along each axis."""
    op, x = site.op, site.x
    for start, end, axis, step in _slices(site):
        size, start, end, step = (
            item if isinstance(item, Term) else op.constant(item, np.int64)
            for item in (x.size(axis), start, end, step)
        )
        back = (step < 0).cast(np.int64)
        start, end = (op.Where(at < 0, op.Max(at, -END // 2) + size, at) for at in (start, end))
        start, end = op.Min(op.Max(start, 0), size - back), op.Min(op.Max(end, -back), size - back)
        # A huge step would overflow in Range.
        x = op.Gather(x, op.Range(start, end, op.Max(op.Min(step, size + 1), -1 - size)), axis=axis)
    return x


def _order(site: Site) -> list[int]:
    return list(site.get("perm", range(site.x.rank)[::-1]))


@form("Transpose", cost=1)
def by_swaps(site: Site) -> Term:
    """Two axes at a time."""
    x, present = site.x, list(range(site.x.rank))
    for at, axis in enumerate(_order(site)):
        other = present.index(axis)
        x, present[at], present[other] = swapped(x, at, other), axis, present[at]
    return x


@form("Transpose", cost=2)
def in_rank_three(site: Site) -> Term:
    """By moving one axis at a time to the back, in rank 3."""
    x, shape, present = site.x, sizes(site.x), list(range(site.x.rank))
    for axis in _order(site):
        at = present.index(axis)
        parts = (present[:at], [axis], present[at + 1 :])
        x = shaped(x, [product([shape[other] for other in part]) for part in parts]).transpose(0, 2, 1)
        present.append(present.pop(at))
    return shaped(x, [shape[axis] for axis in present])


@form("Transpose", cost=12)
def transpose_by_gathering(site: Site) -> Term:
    """By gathering from its flattened input."""
    shape, op = sizes(site.x), site.op
    cover(shape, "it has no axis")
    offsets = (
        along(op.arange(shape[axis]) * product(shape[axis + 1 :]), at, len(shape))
        for at, axis in enumerate(_order(site))
    )
    return op.Gather(flat(site.x), functools.reduce(op.Add, offsets))


@form("Expand Tile", cost=2)
def repeated_by_gathering(site: Site) -> Term:
    """By gathering along each axis."""
    op, x, given = site.op, site.x, _entries(site, 1)
    if site.op_type == "Tile":
        wanted = [size * times for size, times in zip(sizes(x), given, strict=True)]
    else:
        wanted = common_shape(op, [sizes(x), given])
        x = x.unsqueeze(*range(len(wanted) - x.rank)) if len(wanted) > x.rank else x
    for axis, (size, total) in enumerate(zip(sizes(x), wanted, strict=True)):
        if not (isinstance(size, int) and _is(total, size)):
            x = op.Gather(x, op.Mod(op.arange(total), larger(op, size, 1)), axis=axis)
    return x


@form("Tile", cost=1)
def tile_by_expansion(site: Site) -> Term:
    """By expanding one axis at a time, in rank 3."""
    x, shape = site.x, sizes(site.x)
    for axis, times in enumerate(_entries(site, 1)):
        if not _is(times, 1):
            outer, inner = product(shape[:axis]), product(shape[axis:])
            x = expanded(shaped(x, [outer, 1, inner]), [outer, times, inner])
            shape[axis] *= times
    return shaped(x, shape)


def _pads(site: Site) -> list[tuple[int, Size, Size]]:
    pads = _entries(site, 1)
    axes = [axis % site.x.rank for axis in site.constant(3)] if site.input(3) else range(site.x.rank)
    every = zip(axes, pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True)
    return [(axis, before, after) for axis, before, after in every if not (_is(before, 0) and _is(after, 0))]


def _cropped(site: Site) -> tuple[Term, list[tuple[int, Size, Size]]]:
    """What negative pads leave, and the pads that remain."""
    op, x, remaining = site.op, site.x, []
    for axis, before, after in _pads(site):
        start, cut = larger(op, -before, 0), larger(op, -after, 0)
        if not (_is(start, 0) and _is(cut, 0)):
            x = x.slice(axis, start, x.size(axis) - cut)
        remaining.append((axis, larger(op, before, 0), larger(op, after, 0)))
    return x, remaining


@form("Pad", cost=1)
def pad_by_parts(site: Site) -> Term:
    """By Slice and Concat, or by gathering."""
    op, mode = site.op, site.get("mode")
    x, pads = _cropped(site)
    for axis, before, after in pads:
        shape, size = sizes(x), x.size(axis)
        if mode == "constant":
            cover(site.input(2) or x.dtype.kind != "O", "it pads with empty strings")
            filler = site.inputs[2].reshape() if site.input(2) else op.constant(0, x.dtype)
            first, last = (
                [] if _is(pad, 0) else [op.Expand(filler, [*shape[:axis], pad, *shape[axis + 1 :]])]
                for pad in (before, after)
            )
            x = op.Concat(*first, x, *last, axis=axis) if first or last else x
            continue
        places = op.arange(before + size + after) - before
        if mode == "edge":
            places = op.Max(op.Min(places, size - 1), 0)
        elif mode == "wrap":
            places = op.Mod(places, larger(op, size, 1))
        else:
            cover(mode == "reflect", f"it pads by {mode}")
            period = larger(op, 2 * size - 2, 1)
            places = op.Min(op.Mod(places, period), op.Mod(-places, period))
        x = op.Gather(x, places, axis=axis)
    return x


@form("Flatten Squeeze Unsqueeze")
def as_reshape(site: Site) -> Term:
    """A Reshape."""
    shape = sizes(site.x)
    if site.op_type == "Flatten":
        return shaped(site.x, [product(shape[: site.get("axis")]), product(shape[site.get("axis") :])])
    axes = site.constant(1)
    cover(axes, "it names no axes")
    if site.op_type == "Squeeze":
        return shaped(site.x, [size for at, size in enumerate(shape) if not {at, at - len(shape)} & {*axes}])
    for axis in sorted(axis % (len(shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return shaped(site.x, shape)


@form("DepthToSpace SpaceToDepth")
def blocks_by_transposition(site: Site) -> Term:
    """By Reshape and Transpose."""
    (n, c, h, w), b, by_depth = sizes(site.x), site.get("blocksize"), site.get("mode", "DCR") == "DCR"
    if site.op_type == "SpaceToDepth":
        order = (0, 3, 5, 1, 2, 4) if by_depth else (0, 1, 3, 5, 2, 4)
        return shaped(
            shaped(site.x, [n, c, h // b, b, w // b, b]).transpose(*order), [n, c * b * b, h // b, w // b]
        )
    c //= b * b
    x = shaped(site.x, [n, b, b, c, h, w] if by_depth else [n, c, b, b, h, w])
    return shaped(
        x.transpose(*((0, 3, 4, 1, 5, 2) if by_depth else (0, 1, 4, 2, 5, 3))), [n, c, h * b, w * b]
    )
