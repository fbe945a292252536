"""TopK and Unique."""

from __future__ import annotations

import math

import numpy as np

from ..kernels import operator, widen
from ..operands import Array, along, axis_index, scalar
from ..requirements import choosing_axis


@operator("TopK")
def top_k_by_attribute(x: Array, *, k: int, axis: int = -1, largest: int = 1) -> tuple[Array, Array]:
    axis = choosing_axis(x, axis, k)
    length = x.shape[axis]
    rows = np.moveaxis(widen(x), axis, -1)
    columns = np.broadcast_to(np.arange(length), rows.shape)
    if 0 < 8 * k < length and rows.size:
        columns = _contenders(rows, k, largest)
        rows = np.take_along_axis(rows, columns, -1)
    # The lower index wins a tie, and NaN counts as the largest value.
    if largest:
        order = rows.shape[-1] - 1 - np.argsort(rows[..., ::-1], kind="stable")[..., ::-1]
    else:
        order = np.argsort(rows, kind="stable")
    indices = np.moveaxis(np.take_along_axis(columns, order[..., :k], -1), -1, axis)
    return np.take_along_axis(x, indices, axis), indices


def _contenders(rows: Array, k: int, largest: int) -> Array:
    """The columns of each row's top `k`, in ascending order, found without sorting the row."""
    rank = rows.shape[-1] - k if largest else k - 1
    edge = np.partition(rows, rank)[..., rank : rank + 1]
    missing, edge_missing = rows != rows, edge != edge
    ties = (rows == edge) | (missing & edge_missing)
    above = (rows > edge) | (missing & ~edge_missing)
    better = above if largest else ~(above | ties)
    chosen = better | (ties & (ties.cumsum(-1) <= k - better.sum(-1, keepdims=True)))
    return chosen.nonzero()[-1].reshape(*rows.shape[:-1], k)


@operator("TopK", since=10)
def top_k(x: Array, k: Array, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Array, Array]:
    return top_k_by_attribute(x, k=scalar(k, "K"), axis=axis, largest=largest)


@operator("Unique")
def unique(x: Array, *, axis: int | None = None, sorted: int = 1) -> tuple[Array, Array, Array, Array]:
    x, axis = (x.ravel(), 0) if axis is None else (x, axis_index(axis, x.ndim))
    keys = widen(x)
    if x.ndim > 1:
        # Ranks stand in for the values, as NumPy cannot compare rows of strings or of NaN.
        ranks = np.unique(keys, return_inverse=True)[1].reshape(x.shape)
        rows = np.moveaxis(ranks, axis, 0).reshape(x.shape[axis], math.prod(x[along(axis, slice(1))].shape))
        keys = np.unique(rows, return_inverse=True, axis=0)[1].ravel() if rows.size else np.zeros(len(rows))
    _, first, inverse, counts = np.unique(keys, True, True, True)
    if not sorted:
        order = np.argsort(first)
        first, inverse, counts = first[order], np.argsort(order)[inverse], counts[order]
    return x.take(first, axis), first, inverse, counts
