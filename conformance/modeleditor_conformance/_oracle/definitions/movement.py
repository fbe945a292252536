"""Operators that reshape, cut, join and pad."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .elements import along, integers, trailing, zeros
from .registry import Array, define


@define("Identity")
def identity(x: Any) -> Any:
    return x


@define("Reshape")
def reshape(x: Array, given: Any = None, *, shape: Any = None, allowzero: int = 0) -> Array:
    sizes = integers(shape if given is None else given)
    return x.reshape([x.shape[i] if size == 0 and not allowzero else size for i, size in enumerate(sizes)])


@define("Flatten")
def flatten(x: Array, *, axis: int = 1) -> Array:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@define("Squeeze")
def squeeze(x: Array, given: Any = None, *, axes: Any = None) -> Array:
    chosen = (axes or None) if given is None else given
    return np.squeeze(x, None if chosen is None else tuple(integers(chosen)))


@define("Unsqueeze")
def unsqueeze(x: Array, given: Any = None, *, axes: Any = None) -> Array:
    return np.expand_dims(x, integers(given) or integers(axes))


@define("Transpose")
def transpose(x: Array, *, perm: Any = None) -> Array:
    return x.transpose(perm)


@define("Expand")
def expand(x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(integers(shape))))


@define("Tile")
def tile(x: Array, repeats: Array) -> Array:
    if repeats.size != x.ndim:
        raise ValueError(f"{repeats.size} repeats for rank {x.ndim}")
    return np.tile(x, integers(repeats))


@define("Concat")
def concat(*parts: Array, axis: int = 1) -> Array:
    return np.concatenate(parts, axis)


def cut(x: Array, lengths: Sequence[int], axis: int) -> list[Array]:
    if sum(lengths) != x.shape[axis] or min(lengths, default=0) < 0:
        raise ValueError(f"parts of {list(lengths)} do not make {x.shape[axis]}")
    return np.split(x, list(itertools.accumulate(lengths)), axis)[:-1]


@define("Split")
def split(
    x: Array, given: Any = None, *, outputs: int, axis: int = 0, split: Any = None, num_outputs: int = 0
) -> tuple[Array, ...]:
    size, count = x.shape[axis], num_outputs or outputs
    chunk = -(-size // count)
    equal = [min(chunk, max(size - i * chunk, 0)) for i in range(count)]
    return tuple(cut(x, integers(given) or integers(split) or equal, axis))


@define("Slice")
def slice_(x: Array, *given: Any, starts: Any = None, ends: Any = None, axes: Any = None) -> Array:
    first, last, chosen, steps = map(integers, (*(given or (starts, ends, axes)), None, None)[:4])
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(
        chosen or range(len(first)), first, last, steps or [1] * len(first), strict=True
    ):
        size, backward = x.shape[axis], int(step < 0)
        start = min(max(start + size * (start < 0), 0), size - backward)
        end = min(max(end + size * (end < 0), -backward), size - backward)
        index[axis] = slice(start, None if end < 0 else end, step)
    return trailing(x, index)


def _padded(x: Array, widths: Sequence[tuple[int, int]], mode: str, filler: Any) -> Array:
    """Negative widths remove elements, before any are added."""
    kept = [slice(max(-a, 0), max(size + min(b, 0), 0)) for size, (a, b) in zip(x.shape, widths, strict=True)]
    shape = [size + a + b for size, (a, b) in zip(x.shape, widths, strict=True)]
    x = trailing(x, kept)
    if mode == "constant":
        result = zeros(shape, x.dtype)
        if filler is not None:
            result[...] = np.reshape(filler, ())
        starts = (max(before, 0) for before, _ in widths)
        trailing(result, (slice(at, at + size) for at, size in zip(starts, x.shape, strict=True)))[...] = x
        return result
    for axis, (before, after) in enumerate(widths):
        if before > 0 or after > 0:
            x = x.take(np.pad(np.arange(x.shape[axis]), (max(before, 0), max(after, 0)), mode), axis)  # type: ignore[call-overload]
    return x


@define("Pad")
def pad(
    x: Array,
    given: Any = None,
    filler: Any = None,
    axes: Any = None,
    *,
    mode: str = "constant",
    pads: Any = None,
    paddings: Any = None,
    value: Any = None,
) -> Array:
    amounts = integers(given) or integers(pads) or integers(paddings)
    half, widths = len(amounts) // 2, [(0, 0)] * x.ndim
    chosen = range(x.ndim) if axes is None else integers(axes)
    for axis, before, after in zip(chosen, amounts[:half], amounts[half:], strict=True):
        widths[axis] = before, after
    return _padded(x, widths, mode, value if filler is None else filler)


@define("CenterCropPad")
def center_crop_pad(x: Array, shape: Array, *, axes: Any = None) -> Array:
    widths = [(0, 0)] * x.ndim
    for axis, size in zip(axes or range(x.ndim), integers(shape), strict=True):
        growth = size - x.shape[axis]
        widths[axis] = int(growth / 2), growth - int(growth / 2)
    return _padded(x, widths, "constant", None)


@define("DepthToSpace")
def depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    batch, channels, height, width = x.shape
    depth = channels // blocksize**2
    if mode == "DCR":
        blocks = np.einsum("nijchw->nchiwj", x.reshape(batch, blocksize, blocksize, depth, height, width))
    else:
        blocks = np.einsum("ncijhw->nchiwj", x.reshape(batch, depth, blocksize, blocksize, height, width))
    return blocks.reshape(batch, depth, height * blocksize, width * blocksize)


@define("SpaceToDepth")
def space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    (batch, depth), height, width = x.shape[:2], x.shape[2] // blocksize, x.shape[3] // blocksize
    blocks = x.reshape(batch, depth, height, blocksize, width, blocksize)
    moved = np.einsum("nchiwj->nijchw" if mode == "DCR" else "nchiwj->ncijhw", blocks)
    return moved.reshape(batch, depth * blocksize**2, height, width)


@define("Trilu")
def triangle(x: Array, k: Any = None, *, upper: int = 1) -> Array:
    diagonal = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
    limit = 0 if k is None else k.item()
    return np.where(diagonal >= limit if upper else diagonal <= limit, x, zeros((), x.dtype))


@define("ReverseSequence")
def reverse_sequence(x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Array:
    time, length = along(np.arange(x.shape[time_axis]), time_axis, x.ndim), along(lengths, batch_axis, x.ndim)
    source = np.where(time < length, length - 1 - time, time)
    return np.take_along_axis(x, np.broadcast_to(source, x.shape), time_axis)
