"""The experimental operators that ONNX has withdrawn, from onnxruntime's schemas."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .activations import softplus
from .registry import Array, define


@define("Affine")
def affine(x: Array, *, alpha: float = 1.0, beta: float = 0.0) -> Array:
    return alpha * x + beta


@define("ScaledTanh", "ParametricSoftplus")
def scaled_curve(x: Array, *, operator: str, alpha: float, beta: float) -> Array:
    return alpha * (np.tanh if operator == "ScaledTanh" else softplus)(beta * x)


@define("ImageScaler")
def image_scaler(x: Array, *, bias: Sequence[float], scale: float = 1.0) -> Array:
    return scale * x + np.reshape(bias, (-1, 1, 1))


@define("Crop")
def crop(x: Array, *, border: Sequence[int], scale: Sequence[int] = ()) -> Array:
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return x[:, :, top : top + height, left : left + width]
