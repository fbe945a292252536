"""Operators that make a tensor from a few numbers."""

from __future__ import annotations

import numpy as np

from modeleditor.internal import range_length

from ..kernels import narrow, operator
from ..operands import Array, element_type, int_list, require_rank, scalar


@operator("ConstantOfShape")
def constant_of_shape(shape: Array, *, value: Array | None = None) -> Array:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    return np.full(int_list(shape), fill, fill.dtype)


@operator("EyeLike")
def eye_like(x: Array, *, dtype: int | None = None, k: int = 0) -> Array:
    require_rank(x, "input", 2, 2)
    return np.eye(len(x), x.shape[1], k, bool).astype(x.dtype if dtype is None else element_type(dtype))


@operator("Range")
def number_range(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    first, last, step = scalar(start, "start"), scalar(limit, "limit"), scalar(delta, "delta")
    return narrow(first + np.arange(range_length(first, last, step)) * step, start.dtype)
