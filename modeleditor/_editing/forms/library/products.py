"""Matrix products."""

from __future__ import annotations

import numpy as np

from modeleditor._editing.forms.library import COSTLY, Site, Term, cover, form
from modeleditor._editing.forms.tensors import (
    common_shape,
    expanded,
    halves,
    is_float,
    padded,
    product,
    shaped,
    sizes,
    swapped,
    up_to_multiple,
)


def _matrices(site: Site) -> tuple[Term, Term]:
    a, b = site.inputs
    return a.unsqueeze(0) if a.rank == 1 else a, b.unsqueeze(1) if b.rank == 1 else b


def _without_added_axes(site: Site, y: Term) -> Term:
    added = [axis for axis, x in zip((y.rank - 2, y.rank - 1), site.inputs, strict=True) if x.rank == 1]
    return site.op.Squeeze(y, added) if added else y


@form("Gemm", widens=True)
def as_matmul(site: Site) -> Term:
    """A MatMul, with its factors and its bias apart."""
    (a, b), bias, alpha, beta = site.inputs[:2], site.input(2), site.get("alpha"), site.get("beta")
    cover(is_float(a) or alpha == beta == 1, "its factors are no integers")
    y = (swapped(a) if site.get("transA") and a.rank > 1 else a) @ (swapped(b) if site.get("transB") else b)
    y = y if alpha == 1 else y * alpha
    return y + (bias if beta == 1 else bias * beta) if bias and beta else y


@form("MatMul", cost=1)
def as_gemm(site: Site) -> Term:
    """A Gemm of its rows."""
    a, b = _matrices(site)
    cover(b.rank == 2, "it has several right factors")
    *outer, inner = sizes(a)
    y = site.op.Gemm(shaped(a, [product(outer), inner]), b)
    return _without_added_axes(site, shaped(y, [*outer, b.size(1)]))


@form("MatMul", cost=1)
def over_one_batch(site: Site) -> Term:
    """Both factors are expanded to one batch axis."""
    factors = _matrices(site)
    batch = common_shape(site.op, [sizes(x)[:-2] for x in factors])
    a, b = (shaped(expanded(x, batch + sizes(x)[-2:]), [product(batch), *sizes(x)[-2:]]) for x in factors)
    return _without_added_axes(site, shaped(a @ b, [*batch, a.size(1), b.size(2)]))


@form("MatMul", cost=2)
def transposed(site: Site) -> Term:
    """The transposed product of its transposed factors."""
    a, b = _matrices(site)
    return _without_added_axes(site, swapped(swapped(b) @ swapped(a)))


@form("MatMul", widens=True, cost=2)
def inner_halves(site: Site) -> Term:
    """The sum of two products over half its inner axis."""
    a, b = _matrices(site)
    (a0, a1), (b0, b1) = halves(a, a.rank - 1), halves(b, b.rank - 2)
    return _without_added_axes(site, a0 @ b0 + a1 @ b1)


@form("MatMul", cost=3)
def inner_padding(site: Site) -> Term:
    """Its inner axis is padded with zeros to a multiple of 4."""
    a, b = _matrices(site)
    added = up_to_multiple(a.size(-1), 4)
    return _without_added_axes(site, padded(a, {a.rank - 1: added}) @ padded(b, {b.rank - 2: added}))


@form("MatMul", cost=8)
def as_einsum(site: Site) -> Term:
    """An Einsum."""
    a, b = _matrices(site)
    cover(b.rank == 2 and is_float(a), "runtimes differ on how an ellipsis broadcasts")
    return _without_added_axes(site, site.op.Einsum(a, b, equation="...ij,jk->...ik"))


@form("MatMul", widens=True, cost=COSTLY)
def as_sum_of_products(site: Site) -> Term:
    """Elementwise products and their sum."""
    a, b = _matrices(site)
    terms = a.unsqueeze(a.rank) * b.unsqueeze(b.rank - 2)
    return _without_added_axes(site, site.op.ReduceSum(terms, [terms.rank - 2], keepdims=0))


def _of_rows(parameter: Term) -> Term:
    return (
        parameter.unsqueeze(1) if parameter.rank == 1 and parameter.shape != (1,) else _of_columns(parameter)
    )


def _of_columns(parameter: Term) -> Term:
    return parameter.reshape() if parameter.shape == (1,) else parameter


def _integer_product(a: Term, a_zero: Term | None, b: Term, b_zero: Term | None) -> Term:
    a, b = a.cast(np.int32), b.cast(np.int32)
    a = a - _of_rows(a_zero).cast(np.int32) if a_zero else a
    return a @ (b - _of_columns(b_zero).cast(np.int32) if b_zero else b)


def requantized(sums: Term, factor: Term, zero: Term) -> Term:
    cover(zero.dtype.kind in "iu", "its codes are not integers")
    limits = np.iinfo(zero.dtype)
    steps = sums.op.Round(sums.cast(np.float32) * factor) + zero.cast(np.float32)
    return sums.op.Clip(steps, limits.min, limits.max)


@form("MatMulInteger")
def product_in_int32(site: Site) -> Term:
    """A MatMul in int32."""
    return _integer_product(site.x, site.input(2), site.inputs[1], site.input(3))


@form("QLinearMatMul", widens=True)
def quantized_product_in_int32(site: Site) -> Term:
    """A MatMul in int32, which is then scaled."""
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = site.inputs
    cover(a.dtype.kind in "iu" and b.dtype.kind in "iu", "its codes are not integers")
    factor = _of_rows(a_scale) * _of_columns(b_scale) / _of_rows(scale)
    return requantized(_integer_product(a, a_zero, b, b_zero), factor, _of_rows(zero))
