"""Normalisations."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...providers import (
    Node,
    axis_index,
    axis_indices,
    require_broadcast,
    require_one_of,
    require_rank,
    require_shape,
)
from .. import algebra as a
from ..graph import Operand, Shape
from . import in_float32, operator

_EPSILON = float(np.float32(1e-5))


def _standardized(
    x: Operand, axes: Sequence[int], epsilon: float, centre: bool = True
) -> tuple[Operand, Operand, Operand]:
    """With the mean and the inverse deviation."""
    mean = a.mean(x, axes)
    deviations = a.sub(x, mean) if centre else x
    inverse = a.div(1, a.sqrt(a.add(a.mean(a.mul(deviations, deviations), axes), epsilon)))
    return a.mul(deviations, inverse), mean, inverse


def _scaled(y: Operand, scale: Operand, bias: Operand | None) -> Operand:
    require_broadcast(scale, "scale", y.shape)
    y = a.mul(y, a.widened(scale))
    if bias is not None:
        require_broadcast(bias, "bias", y.shape)
    return y if bias is None else a.add(y, a.widened(bias))


def _per_channel(x: Operand, name: str, values: Operand) -> Operand:
    require_shape(values, name, [x.shape[1] if x.rank > 1 else 1])
    return a.on_axis(a.widened(values), 1, max(x.rank, 2))


def _as_declared(node: Node, *results: Operand) -> list[Operand]:
    declared: Any = node.output_types
    return [a.convert(y, known.dtype) if known else y for y, known in zip(results, declared, strict=False)]


@operator("LayerNormalization")
def layer_normalization(
    x: Operand, scale: Operand, bias: Operand | None = None, *,
    node: Node, axis: int = -1, epsilon: float = _EPSILON, stash_type: int = 1,
) -> list[Operand]:  # fmt: skip
    y, mean, inverse = _standardized(a.widened(x), range(axis_index(axis, x.rank), x.rank), epsilon)
    return _as_declared(node, _scaled(y, scale, bias), mean, inverse)


@operator("SimplifiedLayerNormalization")
@operator("RMSNormalization")
def rms_normalization(
    x: Operand, scale: Operand, *, node: Node, axis: int = -1, epsilon: float = _EPSILON, stash_type: int = 1
) -> list[Operand]:
    y, _, inverse = _standardized(
        a.widened(x), range(axis_index(axis, x.rank), x.rank), epsilon, centre=False
    )
    return _as_declared(node, _scaled(y, scale, None), inverse)


def _unless_training(node: Node) -> str | None:
    is_training = node.attributes.get("training_mode") or len(node.outputs) > 1
    return "WebNN has no training mode" if is_training else None


@operator("BatchNormalization", since=9, declines=_unless_training)
def batch_normalization(
    x: Operand, scale: Operand, bias: Operand, mean: Operand, variance: Operand, *,
    epsilon: float = _EPSILON, momentum: float = 0.9, training_mode: int = 0,
) -> Operand:  # fmt: skip
    require_rank(x, "X", 1)
    named = {"scale": scale, "B": bias, "mean": mean, "var": variance}
    gain, shift, centre, spread = (_per_channel(x, name, values) for name, values in named.items())
    factor = a.div(gain, a.sqrt(a.add(spread, epsilon)))
    return a.convert(a.add(a.mul(a.sub(a.widened(x), centre), factor), shift), x.dtype)


@operator("InstanceNormalization", since=6)
@in_float32
def instance_normalization(
    x: Operand, scale: Operand, bias: Operand, *, epsilon: float = _EPSILON
) -> Operand:
    require_rank(x, "input", 2)
    y, _, _ = _standardized(x, range(2, x.rank), epsilon)
    return _scaled(y, _per_channel(x, "scale", scale), _per_channel(x, "B", bias))


@operator("GroupNormalization")
@in_float32
def group_normalization(
    x: Operand, scale: Operand, bias: Operand, *,
    node: Node, num_groups: int, epsilon: float = _EPSILON, stash_type: int = 1,
) -> Operand:  # fmt: skip
    require_rank(x, "X", 2)
    if num_groups < 1 or x.shape[1] % num_groups:
        raise ValueError(f"{x.shape[1]} channels do not divide into {num_groups} groups")
    size = int(np.prod(x.shape[1:])) // num_groups
    y, _, _ = _standardized(a.reshape(x, (x.shape[0], num_groups, size)), [2], epsilon)
    # Opset 18 scales each group, and opset 21 each channel.
    y = a.reshape(y, x.shape) if node.version >= 21 else y
    return a.reshape(_scaled(y, _per_channel(y, "scale", scale), _per_channel(y, "bias", bias)), x.shape)


@operator("MeanVarianceNormalization")
@in_float32
def mean_variance_normalization(x: Operand, *, axes: Shape = (0, 2, 3), epsilon: float = 1e-9) -> Operand:
    chosen = axis_indices(axes or range(x.rank), x.rank)
    deviations = a.sub(x, a.mean(x, chosen))
    return a.div(deviations, a.add(a.sqrt(a.mean(a.mul(deviations, deviations), chosen)), epsilon))


@operator("LpNormalization")
@in_float32
def lp_normalization(x: Operand, *, axis: int = -1, p: int = 2) -> Operand:
    require_one_of("p", p, 1, 2)
    axes = [axis_index(axis, x.rank)]
    norm = a.total(a.magnitude(x), axes) if p == 1 else a.sqrt(a.total(a.mul(x, x), axes))
    return a.where(a.equal(norm, 0), 0, a.div(x, norm))


@operator("LRN")
@in_float32
def local_response_normalization(
    x: Operand, *, size: int, alpha: float = float(np.float32(1e-4)), beta: float = 0.75, bias: float = 1.0
) -> Operand:
    require_rank(x, "X", 2)
    if size < 1:
        raise ValueError(f"size must be positive, not {size}")
    channels = x.shape[1]
    before, after = min((size - 1) // 2, channels), min(size // 2, channels)
    squares = a.pad(a.around(a.mul(x, x), 1), (before, 0), (after, 0))
    sums = functools.reduce(
        a.add, (a.cut(squares, 1, slice(at, at + channels)) for at in range(before + after + 1))
    )
    return a.div(x, a.power(a.add(a.mul(a.reshape(sums, x.shape), alpha / size), bias), beta))
