"""The optimiser steps of ai.onnx.preview.training."""

from __future__ import annotations

import numpy as np

from .registry import Array, define

TRAINING = "ai.onnx.preview.training."


def _joined(tensors: tuple[Array, ...], kinds: int) -> list[Array]:
    """One vector for each kind of input, which is how the specification treats several tensors."""
    shapes = [x.shape for x in tensors[: len(tensors) // kinds]] * kinds
    return np.split(np.concatenate([x.ravel() for x in map(np.broadcast_to, tensors, shapes)]), kinds)


def _parted(vectors: list[Array], tensors: tuple[Array, ...]) -> tuple[Array, ...]:
    """Every kind of input has a result, except the gradients."""
    like = tensors[: len(tensors) // (len(vectors) + 1)]
    ends = np.cumsum([tensor.size for tensor in like])[:-1]
    return tuple(
        part.reshape(tensor.shape)
        for vector in vectors
        for part, tensor in zip(np.split(vector, ends), like, strict=True)
    )


@define(TRAINING + "Adagrad")
def adagrad(
    r: Array, t: Array, *tensors: Array, decay_factor: float = 0.0, epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> tuple[Array, ...]:  # fmt: skip
    x, g, h = _joined(tensors, 3)
    g = g + norm_coefficient * x
    h = h + g**2
    return _parted([x - r / (1 + t * decay_factor) * g / (h**0.5 + epsilon), h], tensors)


@define(TRAINING + "Adam")
def adam(
    r: Array, t: Array, *tensors: Array, alpha: float = 0.9, beta: float = 0.999, epsilon: float = 1e-6,
    norm_coefficient: float = 0.0, norm_coefficient_post: float = 0.0,
) -> tuple[Array, ...]:  # fmt: skip
    x, g, v, h = _joined(tensors, 4)
    g = g + norm_coefficient * x
    v, h = g + alpha * (v - g), g**2 + beta * (h - g**2)
    if t > 0:
        r = r * (1 - beta**t) ** 0.5 / (1 - alpha**t)
    return _parted([(x - r * v / (h**0.5 + epsilon)) * (1 - norm_coefficient_post), v, h], tensors)


@define(TRAINING + "Momentum")
def momentum(
    r: Array, t: Array, *tensors: Array, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> tuple[Array, ...]:
    x, g, v = _joined(tensors, 3)
    g = g + norm_coefficient * x
    v = alpha * v + (beta * g if t > 0 else g)
    return _parted([x - r * {"standard": v, "nesterov": g + alpha * v}[mode], v], tensors)
