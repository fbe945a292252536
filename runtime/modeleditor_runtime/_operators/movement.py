"""The geometry of the operators that only move elements.

Each function takes the input's shape, then the operator's other inputs and attributes under ONNX's rules, and
raises `ValueError` for those that do not fit. `Sizes` must be tuples, since results are cached.
Slices are Python's: `range(size)[part]` lists the positions.
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from modeleditor.internal import onnx_slice

from .operands import Array, Ints, Sizes, axis_indices, choose, int_list, require_one_of


@functools.lru_cache(maxsize=1024)
def reshaped(shape: Sizes, sizes: Sizes, allowzero: int = 0) -> Sizes:
    """Reshape's result, with the -1 and the zeros that copy an axis worked out."""
    if min(sizes, default=0) < -1 or sizes.count(-1) > 1:
        raise ValueError(f"the new shape must be a list of sizes, with at most one -1, not {list(sizes)}")
    if not allowzero and 0 in sizes[len(shape) :]:
        raise ValueError(f"the new shape {list(sizes)} copies an axis that the input does not have")
    result = [size if size or allowzero else shape[axis] for axis, size in enumerate(sizes)]
    if -1 in result and 0 not in result:
        result[result.index(-1)] = math.prod(shape) // -math.prod(result)
    if -1 in result or math.prod(result) != math.prod(shape):
        raise ValueError(f"cannot reshape {list(shape)} to {list(sizes)}")
    return tuple(result)


def flattened(shape: Sizes, axis: int = 1) -> Sizes:
    if not -len(shape) <= axis <= len(shape):
        raise ValueError(f"axis {axis} is out of bounds for rank {len(shape)}")
    return math.prod(shape[:axis]), math.prod(shape[axis:])


@functools.lru_cache(maxsize=1024)
def squeezed(shape: Sizes, axes: Sizes | None = None) -> Sizes:
    """Without `axes`, every axis of size 1 goes. With an empty list, none does."""
    ones = {axis for axis, size in enumerate(shape) if size == 1}
    dropped = ones if axes is None else set(axis_indices(axes, len(shape)))
    if not dropped <= ones:
        raise ValueError(f"the axes {sorted(dropped)} are not all of size 1")
    return tuple(size for axis, size in enumerate(shape) if axis not in dropped)


@functools.lru_cache(maxsize=1024)
def unsqueezed(shape: Sizes, axes: Sizes) -> Sizes:
    sizes = list(shape)
    for axis in sorted(axis_indices(axes, len(shape) + len(axes))):
        sizes.insert(axis, 1)
    return tuple(sizes)


@functools.lru_cache(maxsize=1024)
def tiled(shape: Sizes, repeats: Sizes) -> Sizes:
    if len(repeats) != len(shape) or min(repeats, default=0) < 0:
        raise ValueError(f"repeats must be {len(shape)} numbers of at least 0, not {list(repeats)}")
    return tuple([size * count for size, count in zip(shape, repeats, strict=True)])


@functools.lru_cache(maxsize=1024)
def permutation(rank: int, perm: Sizes | None = None) -> Sizes:
    """For each axis of Transpose's result, the axis of the input."""
    if perm is not None and sorted(perm) != list(range(rank)):
        raise ValueError(f"{list(perm)} is not a permutation of {rank} axes")
    return tuple(reversed(range(rank)) if perm is None else perm)


def split_parts(length: int, count: int, sizes: Ints = (), num_outputs: int | None = None) -> list[slice]:
    """How Split cuts an axis of `length`, for a node with `count` outputs."""
    if num_outputs is None:
        sizes = sizes or [length // max(count, 1)] * count
    elif sizes or num_outputs < 1:
        raise ValueError("num_outputs must be positive, and excludes the split input")
    else:
        count, part = num_outputs, -(-length // num_outputs)
        sizes = [min(part, max(length - index * part, 0)) for index in range(count)]
    if len(sizes) != count or sum(sizes) != length or min(sizes, default=0) < 0:
        raise ValueError(f"sizes {list(sizes)} do not cut an axis of size {length} into {count} parts")
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def slices(
    shape: Sizes, starts: Array | Ints, ends: Array | Ints, axes: Array | Ints | None = None,
    steps: Array | Ints | None = None,
) -> list[slice]:  # fmt: skip
    """What Slice keeps of each axis."""
    starts, ends = int_list(starts), int_list(ends)
    axes = axis_indices(range(len(starts)) if axes is None else axes, len(shape))
    steps = [1] * len(starts) if steps is None else int_list(steps)
    if not len(starts) == len(ends) == len(axes) == len(steps) or 0 in steps:
        raise ValueError("starts, ends, axes and steps must have one length, and no step can be zero")
    kept = [slice(None)] * len(shape)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        kept[axis] = onnx_slice(shape[axis], start, end, step)
    return kept


class Padding(NamedTuple):
    """Crop each axis to `kept`, and put what is left `before` positions into a result of `shape`."""

    kept: list[slice]
    before: list[int]
    shape: list[int]


def padding(
    shape: Sizes, pads: Array | Ints, axes: Array | Ints | None = None, mode: str = "constant"
) -> Padding:
    """What Pad does to each axis. Negative pads crop first."""
    require_one_of("mode", mode, "constant", "reflect", "edge", "wrap")
    pads, axes = int_list(pads), range(len(shape)) if axes is None else axis_indices(axes, len(shape))
    if len(pads) != 2 * len(axes):
        raise ValueError(f"pads has {len(pads)} entries, but {len(axes)} axes need {2 * len(axes)}")
    kept, before, sizes = [slice(None)] * len(shape), [0] * len(shape), list(shape)
    for axis, start, end in zip(axes, pads, pads[len(axes) :], strict=False):
        first, stop = max(-start, 0), max(shape[axis] + min(end, 0), 0)
        sizes[axis] += start + end
        if sizes[axis] < 0:
            raise ValueError(f"pads {start} and {end} remove more than the {shape[axis]} of axis {axis}")
        if mode != "constant" and sizes[axis] and stop <= first:
            raise ValueError(f"axis {axis} is empty, so mode {mode!r} has nothing to pad it with")
        kept[axis], before[axis] = slice(first, stop), min(max(start, 0), sizes[axis])
    return Padding(kept, before, sizes)


def centred_padding(shape: Sizes, sizes: Ints, axes: Ints | None = None) -> Padding:
    """What CenterCropPad does to each axis."""
    axes = range(len(shape)) if axes is None else axis_indices(axes, len(shape))
    if len(sizes) != len(axes):
        raise ValueError(f"shape has {len(sizes)} entries for {len(axes)} axes")
    growth = [size - shape[axis] for axis, size in zip(axes, sizes, strict=True)]
    before = [math.trunc(amount / 2) for amount in growth]
    return padding(
        shape, before + [amount - start for amount, start in zip(growth, before, strict=True)], axes
    )


def padding_sources(places: Array, length: int, mode: str) -> Array:
    """The positions that "reflect", "edge" or "wrap" reads for `places`, which may lie outside the axis."""
    if mode == "reflect" and length > 1:
        return length - 1 - np.abs(places % (2 * length - 2) - (length - 1))
    return places % length if mode == "wrap" else places.clip(0, length - 1)


class Regrouping(NamedTuple):
    """Reshape to `split`, transpose by `order`, and reshape to `shape`."""

    split: Sizes
    order: Sizes
    shape: Sizes


@functools.lru_cache(maxsize=1024)
def depth_to_space(shape: Sizes, *, blocksize: int, mode: str = "DCR") -> Regrouping:
    if len(shape) != 4 or blocksize < 1 or shape[1] % blocksize**2:
        raise ValueError(
            f"{list(shape)} is not images whose channels form blocks of {blocksize} by {blocksize}"
        )
    (batch, channels, height, width), side = shape, blocksize
    depth = channels // side**2
    layouts = {
        "DCR": ((side, side, depth), (0, 3, 4, 1, 5, 2)),
        "CRD": ((depth, side, side), (0, 1, 4, 2, 5, 3)),
    }
    parts, order = choose("mode", mode, layouts)
    return Regrouping((batch, *parts, height, width), order, (batch, depth, height * side, width * side))


@functools.lru_cache(maxsize=1024)
def space_to_depth(shape: Sizes, *, blocksize: int, mode: str = "DCR") -> Regrouping:
    if len(shape) != 4 or blocksize < 1 or shape[2] % blocksize or shape[3] % blocksize:
        raise ValueError(f"{list(shape)} is not images that divide into blocks of {blocksize} by {blocksize}")
    (batch, channels, height, width), side = shape, blocksize
    rows, columns = height // side, width // side
    order = choose("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    split = (batch, channels, rows, side, columns, side)
    return Regrouping(split, order, (batch, channels * side**2, rows, columns))
