"""Matrix products and determinants."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .registry import Array, define


@define("MatMul")
def matrix_product(a: Array, b: Array) -> Array:
    return a @ b


@define("Gemm")
def gemm(
    a: Array,
    b: Array,
    c: Any = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,
) -> Array:
    result = (a.swapaxes(-1, -2) if transA and a.ndim > 1 else a) @ (b.T if transB else b)
    # A factor of 1 is skipped, which keeps integers out of float64.
    result = result if alpha == 1 else alpha * result
    if c is not None and beta != 0:
        result = result + np.broadcast_to(c if beta == 1 else beta * c, result.shape)
    return result.astype(a.dtype, copy=False)


@define("GroupedMatMul")
def grouped_product(x: Array, weights: Array, groups: Array, bias: Any = None, *, transB: int = 0) -> Array:
    weights = weights.swapaxes(1, 2) if transB else weights
    result = np.zeros((*groups.shape, weights.shape[2]), x.dtype)
    for group in np.unique(groups):
        rows, selections = np.nonzero(groups == group)
        result[rows, selections] = x[rows] @ weights[group] + (0 if bias is None else bias[group])
    return result


@define("Einsum")
def einsum(*operands: Array, equation: str) -> Array:
    # Contracting in pairs is for sizes at which one loop over every index would take too long.
    in_pairs = operands[0].dtype.kind == "f" and math.prod(x.size for x in operands) > 2**24
    return np.asarray(np.einsum(equation.replace(" ", ""), *operands, optimize=in_pairs), operands[0].dtype)


@define("Det")
def determinant(x: Array) -> Array:
    return np.linalg.det(x)
