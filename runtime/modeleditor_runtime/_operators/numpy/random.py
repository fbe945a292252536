"""Random draws. A node's stream starts at its seed when the session is made, and goes on from run to run."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._interface.node import Node
from ..._interface.seeding import unseeded_stream
from ..kernels import narrow, operator, widen
from ..operands import Array, Ints, element_type, require_rank, scalar
from .normalization import softmax


def _stream(seed: float | None) -> np.random.RandomState:
    """NumPy promises the same numbers in every release for RandomState alone."""
    if seed is None:
        return unseeded_stream()
    whole = float(seed).is_integer() and 0 <= seed < 2**32
    return np.random.RandomState(int(seed) if whole else np.array([seed], np.float64).view(np.uint32))


def _type_or(code: int, like: Array) -> np.dtype[Any]:
    return element_type(code) if code else like.dtype


@operator("RandomNormal", prepared=True)
def random_normal(
    *, shape: Ints, dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Callable[[], Array]:
    stream = _stream(seed)
    return lambda: narrow(mean + scale * np.asarray(stream.standard_normal(shape)), element_type(dtype))


@operator("RandomNormalLike", prepared=True)
def random_normal_like(
    *, dtype: int = 0, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Callable[[Array], Array]:
    stream = _stream(seed)
    return lambda x: narrow(mean + scale * np.asarray(stream.standard_normal(x.shape)), _type_or(dtype, x))


@operator("RandomUniform", prepared=True)
def random_uniform(
    *, shape: Ints, dtype: int = 1, high: float = 1.0, low: float = 0.0, seed: float | None = None
) -> Callable[[], Array]:
    stream = _stream(seed)
    return lambda: narrow(stream.uniform(low, high, shape), element_type(dtype))


@operator("RandomUniformLike", prepared=True)
def random_uniform_like(
    *, dtype: int = 0, high: float = 1.0, low: float = 0.0, seed: float | None = None
) -> Callable[[Array], Array]:
    stream = _stream(seed)
    return lambda x: narrow(stream.uniform(low, high, x.shape), _type_or(dtype, x))


@operator("Bernoulli", prepared=True)
def bernoulli(*, dtype: int = 0, seed: float | None = None) -> Callable[[Array], Array]:
    stream = _stream(seed)
    return lambda chances: narrow(
        stream.uniform(size=chances.shape) < widen(chances), _type_or(dtype, chances)
    )


@operator("Multinomial", prepared=True)
def multinomial(
    *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Callable[[Array], Array]:
    stream = _stream(seed)

    def draw(logits: Array) -> Array:
        require_rank(logits, "input", 2, 2)
        rows = [stream.choice(len(row), sample_size, p=row) for row in softmax(logits.astype(np.float64))]
        return np.array(rows, element_type(dtype)).reshape(len(logits), sample_size)

    return draw


@operator("Dropout", since=7)
def inference_dropout(x: Array, *, node: Node, ratio: float = 0.5) -> tuple[Array, Array]:
    return x, np.broadcast_to(np.ones((), bool if node.version >= 10 else x.dtype), x.shape)


@operator("Dropout", since=12, prepared=True)
def dropout(*, seed: int | None = None) -> Callable[..., tuple[Array, Array]]:
    stream = functools.cache(lambda: _stream(seed))

    def drop(x: Array, ratio: Array | None = None, training: Array | None = None) -> tuple[Array, Array]:
        if training is None or not scalar(training, "training_mode"):
            return x, np.broadcast_to(True, x.shape)
        share = 0.5 if ratio is None else float(scalar(ratio, "ratio"))
        if not 0 <= share < 1:
            raise ValueError(f"ratio must be at least 0 and below 1, not {share}")
        mask = stream().uniform(size=x.shape) >= share
        return narrow(x.astype(np.float64) * mask / (1 - share), x.dtype), mask

    return drop
