"""Matrix products and their relatives."""

from __future__ import annotations

import math
import re

import numpy as np

from ..choices import PAST_LOOP_LIMIT
from ..networks import EQUATIONS, PRODUCTS
from ..types import FLOAT32, is_float, limits
from . import ANY, MODERATE, Draft, Shape, generator

_TILED = (4, 8, 16, 32, 64, 31, 33, 63, 65, 96, 127, 128, 130)


def product_sizes(case: Draft, *, empty: bool = True, large: bool = True) -> tuple[int, int, int]:
    """Rows, inner length and columns."""
    if sizes_of_a_model := case.real(PRODUCTS):
        return sizes_of_a_model
    if large and case.is_large():
        return case.pick(
            ((2, PAST_LOOP_LIMIT, 3), (2049, 3, 2052), (65_535 * 8 + 9, 2, 1), (1, 2, 65_535 * 8 + 9))
        )
    form = case.below(16)
    if form == 12:
        case.features.add("network-size")
        return (
            case.pick((1, 1, 2, 7, 40, 130)),
            case.pick((256, 384, 257, 1030)),
            case.pick((64, 100, 256, 259)),
        )
    sizes = [case.pick(_TILED) if form in (8, 9, 11) else case.size(65) for _ in range(3)]
    if form in (10, 13) and empty:  # mostly the inner length, since that leaves a result to check
        sizes[case.pick((1, 1, 0, 2))] = 0
    return sizes[0], sizes[1], sizes[2]


def matmul_shapes(case: Draft) -> tuple[Shape, Shape]:
    rows, inner, columns = product_sizes(case)
    if case.is_real:
        is_head = max(rows, inner, columns) <= 1025 and min(inner, columns) <= 128
        batch = case.pick(((1, 12), (8,))) if is_head else case.pick(((), (1,), (1,), (2,)))
        return (*batch, rows, inner), (*(batch if is_head else ()), inner, columns)
    plain = not case.features.isdisjoint({"large", "network-size"}) or not case.flag()
    batch = () if plain else case.shape(1, 3, budget=12)
    form = case.below(8)
    batches = [() if form == side else case.broadcastable(batch) for side in (2, 3)]
    left = (inner,) if form in (5, 7) else (*batches[0], rows, inner)
    right = (inner,) if form in (6, 7) else (*batches[1], inner, columns)
    return left, right


def factors(case: Draft, shapes: list[Shape], dtype: np.dtype, terms: int) -> list[np.ndarray]:
    """Operands for a sum of `terms` products. Only the first has extreme values; integers do not overflow."""
    if is_float(dtype):
        return [case.array(shapes[0], dtype, ANY), *(case.weights(shape, dtype) for shape in shapes[1:])]
    room = int(limits(dtype)[1]) // max(terms, 1)
    small = min(4, int(room ** (1 / len(shapes))))
    reaches = [room // max(small, 1) ** (len(shapes) - 1), *[small] * (len(shapes) - 1)]
    return [
        case.array(shape, dtype, low=-reach, high=reach) for shape, reach in zip(shapes, reaches, strict=True)
    ]


@generator("MatMul")
def matmul(case: Draft) -> None:
    dtype, (left, right) = case.type(), matmul_shapes(case)
    case.emit(*factors(case, [left, right], dtype, left[-1]))


@generator("Gemm")
def gemm(case: Draft) -> None:
    dtype, (rows, inner, columns) = case.type(), product_sizes(case)
    scales = (2.0, 0.5, -1.0, 0.0) if is_float(dtype) else (2.0, 0.0)
    case.attribute("alpha", *scales)
    case.attribute("beta", *scales)
    batch = case.shape(0, 2, budget=6) if case.version >= 29 and "large" not in case.features else ()
    left = (*batch, inner, rows) if case.attribute("transA", 1) else (*batch, rows, inner)
    right = (columns, inner) if case.attribute("transB", 1) else (inner, columns)
    result = (*batch, rows, columns)
    if case.version >= 29 and case.one_in(6):
        left, result = (inner,), (columns,)
    operands = factors(case, [left, right], dtype, 4 * inner)
    if case.version < 11 or not case.one_in(3):
        bias = case.pick(((columns,), result, (*result[:-1], 1), case.broadcastable(result)))
        operands.append(case.weights(bias, dtype))
    case.emit(*operands)


@generator("GroupedMatMul")
def grouped_matmul(case: Draft) -> None:
    dtype, groups = case.type(), case.between(1, 4)
    rows, inner, columns = (case.size(33) for _ in range(3))
    weights = (groups, columns, inner) if case.attribute("transB", 1) else (groups, inner, columns)
    chosen = case.integers((rows, case.pick((1, 2, 2, 3, 0))), 0, groups - 1, case.type("Tind"))
    bias = case.weights((groups, columns), dtype) if case.flag() else None
    case.emit(*factors(case, [(rows, inner), weights], dtype, inner), chosen, bias)


@generator("Einsum")
def einsum(case: Draft) -> None:
    dtype = case.type()
    if layer := case.real(EQUATIONS):
        equation, sizes = layer
        *terms, result = re.split(",|->", equation)
        shapes = [tuple(sizes[letter] for letter in term) for term in terms]
        count = math.prod(size for letter, size in sizes.items() if letter not in result)
        return case.emit(*factors(case, shapes, dtype, count), equation=equation, rank=len(result))
    letters = case.pick(("ijkl", "ijkl", "ijkl", "bZaC"))[: case.between(2, 4)]
    sizes = {letter: case.size(8) for letter in letters}
    terms = [
        "".join(case.pick(letters) for _ in range(case.between(1, 3))) for _ in range(case.pick((2, 1, 2, 3)))
    ]
    if not case.one_in(4):  # otherwise a repeated letter takes a diagonal
        terms = ["".join(dict.fromkeys(term)) for term in terms]
    batch = case.shape(1, 2, empty=False, budget=6) if case.one_in(4) else None
    dots = "" if batch is None else "..."
    equation = case.pick((",", ",", ", ")).join(dots + term for term in terms)
    used = sorted(set("".join(terms)))
    kept = [letter for letter in used if "".join(terms).count(letter) == 1]
    if not case.one_in(4):
        kept = [used[index] for index in case.axes(len(used), negative=False, at_least=0)]
        equation += f"->{dots}{''.join(kept)}"
    shapes = [(*(batch or ()), *(sizes[letter] for letter in term)) for term in terms]
    count = math.prod(sizes[letter] for letter in used if letter not in kept)
    case.emit(*factors(case, shapes, dtype, count), equation=equation, rank=len(kept) + len(batch or ()))


@generator("Det")
def determinant(case: Draft) -> None:
    dtype, order = case.type(), case.between(1, 5)
    shape = (*case.shape(0, 2, budget=12), order, order)
    case.emit(case.array(shape, dtype, MODERATE[:9] if dtype == FLOAT32 else MODERATE[:6]))
