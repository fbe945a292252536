"""Operators that make a tensor from sizes, and sizes from a tensor."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .elements import TYPES, integers
from .registry import Array, define


@define("Shape")
def shape(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@define("Size")
def size(x: Array) -> Array:
    return np.array(x.size, np.int64)


@define("ConstantOfShape")
def constant_of_shape(shape: Array, *, value: Any = None) -> Array:
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), integers(shape))


@define("EyeLike")
def eye_like(x: Array, *, dtype: int = 0, k: int = 0) -> Array:
    rows, columns = x.shape
    return (np.arange(columns) - np.arange(rows)[:, None] == k).astype(TYPES[dtype] if dtype else x.dtype)


@define("Range")
def arange(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    span, step = limit.item() - start.item(), delta.item()
    count = math.ceil(span / step) if isinstance(step, float) else -(-span // step)
    return (start.item() + np.arange(max(count, 0)) * step).astype(start.dtype)


@define("OneHot")
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Array:
    classes, indices = int(depth.item()), indices.astype(np.int64)
    hot = np.where(indices < 0, indices + classes, indices)[..., None] == np.arange(classes)
    return np.moveaxis(np.where(hot, values[1:], values[:1]), -1, axis)
