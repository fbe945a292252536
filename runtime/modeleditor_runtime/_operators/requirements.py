"""What single operators require of their operands, and the axis or size that follows."""

from __future__ import annotations

import functools
import math

import numpy as np

from .operands import (
    Array,
    Shaped,
    Sizes,
    axis_index,
    require_one_of,
    require_rank,
    require_shape,
    scalar,
    with_axis,
)


@functools.lru_cache(maxsize=1024)
def product_shape(a: Sizes, b: Sizes) -> Sizes:
    """MatMul's result. Either operand may be a vector, and the axes before the matrices broadcast."""
    if not a or not b:
        raise ValueError("an operand is a scalar")
    depth, *columns = b[-2:]
    if a[-1] != depth:
        raise ValueError(f"A has {a[-1]} columns, but B has {depth} rows")
    return *np.broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *columns


def element_axis(x: Shaped, indices: Shaped, axis: int) -> int:
    """The axis along which GatherElements and ScatterElements index."""
    axis = axis_index(axis, len(x.shape))
    require_rank(indices, "indices", len(x.shape), len(x.shape))
    if any(size > x.shape[other] for other, size in enumerate(indices.shape) if other != axis):
        raise ValueError(f"indices is larger than data on an axis other than {axis}")
    return axis


def indexed_depth(x: Shaped, indices: Shaped, batch_dims: int = 0, updates: Shaped | None = None) -> int:
    """How many of the first axes GatherND or ScatterND takes positions in, the batch's included."""
    require_rank(indices, "indices", 1)
    depth = batch_dims + indices.shape[-1]
    if not 0 <= batch_dims < len(indices.shape) or depth > len(x.shape):
        raise ValueError(f"{batch_dims} batch axes and {indices.shape[-1]} coordinates do not fit the data")
    if indices.shape[:batch_dims] != x.shape[:batch_dims]:
        raise ValueError(f"data and indices differ in their first {batch_dims} axes")
    require_shape(updates, "updates", indices.shape[:-1] + x.shape[depth:])
    return depth


def cache_axis(cache: Shaped, update: Shaped, starts: Shaped | None, axis: int, mode: str) -> int:
    """The axis along which TensorScatter writes."""
    require_one_of("mode", mode, "linear", "circular")
    axis = axis_index(axis, len(cache.shape))
    require_rank(update, "update", len(cache.shape), len(cache.shape))
    require_shape(update, "update", with_axis(cache.shape, axis, min(update.shape[axis], cache.shape[axis])))
    if axis == 0:
        raise ValueError("axis must not be the batch axis")
    require_shape(starts, "write_indices", cache.shape[:1])
    return axis


def choosing_axis(x: Shaped, axis: int, count: int = 1) -> int:
    """The axis from which TopK, ArgMax or ArgMin takes `count` elements."""
    axis = axis_index(axis, len(x.shape))
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"axis {axis} has {x.shape[axis]} elements, so {count} cannot be chosen")
    return axis


def quantization_axis(values: Shaped, name: str, shape: Sizes, axis: int, block_size: int) -> int | None:
    """The axis of `shape` along which a scale or zero point varies, or None if it is one number."""
    if math.prod(values.shape) == 1 and not (block_size and values.shape):
        return None
    axis = axis_index(axis, len(shape))
    length = shape[axis]
    require_shape(values, name, with_axis(shape, axis, -(-length // block_size)) if block_size else [length])
    return axis


def channels_per_group(x: Shaped, groups: int) -> int:
    require_rank(x, "X", 2)
    if groups < 1 or x.shape[1] % groups:
        raise ValueError(f"{x.shape[1]} channels do not divide into {groups} groups")
    return x.shape[1] // groups


def require_loss(x: Shaped, labels: Shaped, weights: Shaped | None, reduction: str) -> None:
    require_one_of("reduction", reduction, "none", "sum", "mean")
    require_rank(x, "input", 2)
    require_shape(labels, "target", with_axis(x.shape, 1))
    require_shape(weights, "weight", x.shape[1:2])


def _require_signal(parts: int, length: int, is_halved: bool) -> None:
    require_one_of("the size of the last axis", parts, 1, 2)
    if length < 1:
        raise ValueError(f"the transform's length must be positive, not {length}")
    if is_halved and parts == 2:
        raise ValueError("a one-sided spectrum needs a real signal")


def transform_extent(
    x: Shaped, length: Array | None, axis: int, inverse: int, onesided: int
) -> tuple[int, int]:
    """DFT's axis and length."""
    require_rank(x, "the signal", 2)
    axis = axis_index(axis, len(x.shape))
    if axis == len(x.shape) - 1:
        raise ValueError("the last axis holds real and imaginary parts, and cannot be transformed")
    natural = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    size = natural if length is None else scalar(length, "dft_length")
    _require_signal(x.shape[-1], size, bool(onesided and not inverse))
    return axis, size


def framing(
    x: Shaped, step: Array, window: Shaped | None, length: Array | None, onesided: int
) -> tuple[Sizes, int]:
    """STFT's frames as [batch, frame, sample, part], and the samples from one to the next."""
    require_rank(x, "signal", 2, 3)
    # PyTorch exports a real signal without its last axis.
    (batch, samples, parts), hop = (*x.shape, 1)[:3], scalar(step, "frame_step")
    natural = samples if window is None else math.prod(window.shape)
    size = natural if length is None else scalar(length, "frame_length")
    if hop < 1 or not 1 <= size <= samples:
        raise ValueError(f"frames of {size} in steps of {hop} do not fit a signal of {samples}")
    require_shape(window, "window", [size])
    _require_signal(parts, size, bool(onesided))
    return (batch, (samples - size) // hop + 1, size, parts), hop
