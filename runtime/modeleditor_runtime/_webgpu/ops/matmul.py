"""Matrix products."""

from __future__ import annotations

import numpy as np

from ..._fused import DOMAIN
from ..._node import Node
from ..builder import Builder
from ..elements import FLOATS, NUMBERS
from ..kernels.fusion import Epilogue, chain
from ..kernels.matmul import matmul, panel_layout, swap_last_axes
from ..registry import operator
from ..tensors import Packed, Tensor, View
from ..weights import Layout


def _pack_right(node: Node, weight: np.ndarray) -> Layout | None:
    return panel_layout(weight, bool(node.attributes.get("transB") or node.attributes.get("trans_b")))


@operator("MatMul", types=NUMBERS, packs={1: _pack_right})
def plain_matmul(b: Builder, left: View, right: View | Packed) -> Tensor:
    return matmul(b, left, right)


@operator("FusedMatMul", domain=DOMAIN, types=FLOATS, packs={1: _pack_right})
def fused_matmul(
    b: Builder,
    left: View,
    right: View | Packed,
    *operands: View,
    steps: str = "[]",
    trans_a: int = 0,
    trans_b: int = 0,
) -> Tensor:
    left = swap_last_axes(left) if trans_a else left
    return matmul(b, left, right, chain(steps, operands), transpose_right=bool(trans_b))


def _scales_integers(node: Node) -> str | None:
    first = node.input_types[0]
    scaled = any(node.attributes.get(name, 1.0) != 1.0 for name in ("alpha", "beta"))
    return "alpha and beta must be 1 for integers" if scaled and first and first.dtype not in FLOATS else None


@operator("Gemm", since=7, types=NUMBERS, packs={1: _pack_right}, declines=_scales_integers)
def gemm(
    b: Builder,
    left: View,
    right: View | Packed,
    addend: View | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if left.ndim == 1:
        left = left.broadcast_to([1, left.size])
    if left.ndim != 2 or len(right.shape) != 2:
        raise ValueError("A and B must be matrices")
    left = swap_last_axes(left) if transA else left
    operands = {}
    if addend is not None and beta != 0:
        operands["addend"] = addend.broadcast_to([left.shape[0], right.shape[0 if transB else 1]])
    if left.dtype in FLOATS:
        formula = "u.alpha * product" + (" + u.beta * addend" if operands else "")
    elif operands:
        formula = "add64(product, addend)" if left.element.bits == 64 else "product + addend"
    else:
        formula = "product"
    epilogue = Epilogue(formula, "", operands, {"alpha": float(alpha), "beta": float(beta)})
    return matmul(b, left, right, epilogue, transpose_right=bool(transB))
