"""Matrix products."""

from __future__ import annotations

import math

import numpy as np

from ..kernels import in_float32, narrow, operator
from ..operands import Array, require_broadcast, require_rank, require_shape
from ..requirements import product_shape


@operator("MatMul")
@in_float32
def matmul(a: Array, b: Array) -> Array:
    shape = product_shape(a.shape, b.shape)
    if a.ndim > 2 and b.ndim == 2:
        # One large product is faster than a batch of small ones.
        return (a.reshape(math.prod(a.shape[:-1]), len(b)) @ b).reshape(shape)
    return a @ b


def _scaled(x: Array, factor: float) -> Array:
    if factor == 1:
        return x
    if x.dtype.kind in "iu" and float(factor).is_integer():
        return x * np.asarray(int(factor)).astype(x.dtype)
    return x * factor


@operator("Gemm", since=7)
@in_float32
def gemm(
    a: Array, b: Array, c: Array | None = None, *,
    alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0,
) -> Array:  # fmt: skip
    require_rank(b, "B", 2, 2)
    result = _scaled(matmul(a.mT if transA and a.ndim > 1 else a, b.T if transB else b), alpha)
    if c is not None:
        require_broadcast(c, "C", result.shape)
        if beta != 0:
            result = result + _scaled(c, beta)
    return narrow(result, a.dtype)


@operator("GroupedMatMul")
@in_float32
def grouped_matmul(
    x: Array, weights: Array, groups: Array, bias: Array | None = None, *, transB: int = 0
) -> Array:
    require_rank(x, "input", 2, 2)
    require_rank(weights, "weights", 3, 3)
    require_shape(groups, "group_indices", [len(x), groups.shape[-1]])
    weights = weights.mT if transB else weights
    y = np.empty((*groups.shape, weights.shape[2]), x.dtype)
    for group in np.unique(groups):
        if not 0 <= group < len(weights):
            raise IndexError(f"group {group} is not among the {len(weights)} groups")
        rows, selections = np.nonzero(groups == group)
        y[rows, selections] = matmul(x[rows], weights[group])
    if bias is not None:
        require_shape(bias, "bias", [len(weights), weights.shape[2]])
        y += bias[groups]
    return y


@operator("Einsum")
@in_float32
def einsum(*operands: Array, equation: str) -> Array:
    equation = equation.replace(" ", "")
    terms, arrow, output = equation.partition("->")
    worth_planning = len(operands) > 1 and math.prod(x.size for x in operands) > 1 << 16
    if not arrow or "..." in output or "..." not in terms:
        return narrow(np.einsum(equation, *operands, optimize=worth_planning), operands[0].dtype)
    # NumPy will not sum over an ellipsis that the output leaves out.
    kept = np.einsum(f"{terms}->...{output}", *operands, optimize=worth_planning)
    return kept.sum(tuple(range(kept.ndim - len(output))), operands[0].dtype)


@operator("Det")
def determinant(x: Array) -> Array:
    require_rank(x, "X", 2)
    return narrow(np.linalg.det(x.astype(np.float64)), x.dtype)
