"""Matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._interface.fused import DOMAIN
from ..kernels.fusion import Epilogue, chain
from ..kernels.products.matmul import matmul, panel_layout, swap_last_axes
from ..shaders.elements import FLOATS, NUMBERS
from ..tracing import Builder, Node, Packed, Tensor, View, operator
from ..tracing.weights import Layout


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


def _fractions_of_integers(node: Node) -> str | None:
    first = node.input_types[0]
    whole = all(float(node.attributes.get(name, 1)).is_integer() for name in ("alpha", "beta"))
    return None if whole or (first and first.dtype in FLOATS) else "alpha and beta must be whole for integers"


def _gemm_epilogue(like: View, alpha: float, beta: float, addend: View | None) -> Epilogue:
    terms = {"alpha": "product"} | ({} if addend is None else {"beta": "addend"})
    factors = {"alpha": alpha, "beta": beta}
    uniforms: dict[str, Any]
    if like.element.bits == 64:
        uniforms = {name: (int(factor), int(factor) >> 32) for name, factor in factors.items()}
        scaled = [f"mul64(vec2(u.{name}_0, u.{name}_1), {term})" for name, term in terms.items()]
        formula = scaled[0] if addend is None else f"add64({', '.join(scaled)})"
    else:
        uniforms = {
            name: (float if like.dtype in FLOATS else int)(factor) for name, factor in factors.items()
        }
        formula = " + ".join(f"{like.element.wgsl}(u.{name}) * {term}" for name, term in terms.items())
    return Epilogue(formula, "", {} if addend is None else {"addend": addend}, uniforms)


@operator("Gemm", since=7, types=NUMBERS, packs={1: _pack_right}, declines=_fractions_of_integers)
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
    # As onnxruntime does, take an A of any rank.
    if not left.ndim or len(right.shape) != 2:
        raise ValueError("A and B must be matrices")
    left = swap_last_axes(left) if transA and left.ndim > 1 else left
    shape = [*left.shape[:-1], right.shape[0 if transB else 1]]
    addend = addend and addend.broadcast_to(shape)
    epilogue = _gemm_epilogue(left, alpha, beta, addend if beta else None)
    return matmul(b, left, right, epilogue, transpose_right=bool(transB))
