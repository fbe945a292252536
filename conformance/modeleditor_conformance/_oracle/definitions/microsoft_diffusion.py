"""What onnxruntime's optimiser writes for a U-Net, from its schemas. Images have their channels last."""

from __future__ import annotations

from typing import Any

import numpy as np

from .activations import gelu
from .convolution import convolution
from .microsoft import MICROSOFT
from .normalization import EPSILON
from .registry import Array, define


@define(MICROSOFT + "BiasAdd")
def bias_add(x: Array, bias: Array, skip: Array) -> Array:
    return x + bias + skip


@define(MICROSOFT + "BiasSplitGelu")
def bias_split_gelu(x: Array, bias: Array) -> Array:
    left, right = np.split(x + bias, 2, -1)
    return left * gelu(right)


@define(MICROSOFT + "GroupNorm", MICROSOFT + "SkipGroupNorm")
def group_norm(
    x: Array,
    gamma: Array,
    beta: Array,
    skip: Any = None,
    bias: Any = None,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = EPSILON,
) -> tuple[Array, Array]:
    total = x if channels_last else np.moveaxis(x, 1, 3)
    if skip is not None:
        total = total + (
            skip[:, None, None] if skip.ndim == 2 else np.moveaxis(skip, 3 if channels_last else 1, 3)
        )
    if bias is not None:
        total = total + bias
    grouped = total.reshape(*total.shape[:3], groups, total.shape[3] // groups)
    mean, variance = grouped.mean((1, 2, 4), keepdims=True), grouped.var((1, 2, 4), keepdims=True)
    y = gamma * ((grouped - mean) / np.sqrt(variance + epsilon)).reshape(total.shape) + beta
    if activation:
        y = y / (1 + np.exp(-y))
    return (y, total) if channels_last else (np.moveaxis(y, 3, 1), np.moveaxis(total, 3, 1))


@define(MICROSOFT + "NhwcConv")
def channels_last_convolution(x: Array, w: Array, bias: Any = None, **window: Any) -> Array:
    return np.moveaxis(convolution(np.moveaxis(x, -1, 1), np.moveaxis(w, -1, 1), bias, **window), 1, -1)
