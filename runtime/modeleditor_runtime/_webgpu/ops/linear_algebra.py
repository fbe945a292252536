"""Einsum, as a series of matrix products, and Det."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..._operators.operands import require_rank
from ..kernels import reductions
from ..kernels.map import Operand, Ramp, cast, coordinate, elementwise, map_into, reshape
from ..kernels.products.matmul import matmul
from ..kernels.reduce import reduce
from ..kernels.typed import computing_type, output_type
from ..shaders.elements import F32, FLOATS, NUMBERS, U32
from ..tracing import Builder, Node, Tensor, View, operator


class _Term(NamedTuple):
    """A tensor with a distinct label for each axis. The axes of an ellipsis are "-1", "-2" and so on."""

    labels: list[str]
    values: View

    def arranged(self, *groups: Sequence[str]) -> View:
        return self.values.transpose([self.labels.index(label) for group in groups for label in group])


def _labels(subscripts: str, dots: int) -> list[str]:
    if not re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", subscripts):
        raise ValueError(f"{subscripts!r} is not letters with at most one ellipsis")
    before, ellipsis, after = subscripts.partition("...")
    return [*before, *map(str, range(-dots if ellipsis else 0, 0)), *after]


def _parse(equation: str, operands: Sequence[View]) -> tuple[list[list[str]], list[str]]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    pairs = list(zip(left.split(","), operands, strict=False))
    if left.count(",") + 1 != len(operands):
        raise ValueError(f"{equation!r} does not have {len(operands)} terms")
    dots = [x.ndim - len(term) + 3 if "..." in term else 0 for term, x in pairs]
    inputs = [_labels(term, count) for (term, _), count in zip(pairs, dots, strict=True)]
    if any(len(labels) != x.ndim for labels, x in zip(inputs, operands, strict=True)):
        raise ValueError(f"the terms of {equation!r} do not match the operands' ranks")
    letters = Counter(filter(str.isalpha, left))
    output = _labels(
        right if arrow else "..." + "".join(sorted(c for c in letters if letters[c] == 1)), max(dots)
    )
    if len(set(output)) != len(output) or not set(output) <= set(itertools.chain(*inputs)):
        raise ValueError(f"the output of {equation!r} repeats a label, or has a new one")
    return inputs, output


def _term(labels: Sequence[str], x: View, sizes: dict[str, int]) -> _Term:
    """Axes that share a label become their diagonal. Axes of size 1 broadcast, so they are left out."""
    strides: dict[str, int] = {}
    for label, size, stride in zip(labels, x.shape, x.strides, strict=True):
        if size != 1:
            if sizes.setdefault(label, size) != size:
                raise ValueError(f"label {label!r} stands for both {sizes[label]} and {size} elements")
            strides[label] = strides.get(label, 0) + stride
    return _Term(
        list(strides), View(x.base, tuple(sizes[c] for c in strides), tuple(strides.values()), x.offset)
    )


def _sum_out(b: Builder, term: _Term, needed: Collection[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    if not axes:
        return term
    dtype = computing_type(term.values.dtype)
    summed = reduce(b, term.values, axes, reductions.total(dtype), dtype)
    return _Term([label for label in term.labels if label in needed], summed.view())


def _contract(b: Builder, left: _Term, right: _Term, needed: set[str], sizes: dict[str, int]) -> _Term:
    left, right = _sum_out(b, left, needed | set(right.labels)), _sum_out(b, right, needed | set(left.labels))
    shared = [label for label in left.labels if label in right.labels]
    batch, depth = [c for c in shared if c in needed], [c for c in shared if c not in needed]
    rows, columns = ([c for c in term.labels if c not in shared] for term in (left, right))

    def as_matrices(term: _Term, *groups: list[str]) -> View:
        flat = [math.prod(sizes[label] for label in group) for group in groups]
        return reshape(b, term.arranged(batch, *groups), [*(sizes[label] for label in batch), *flat])

    dtype = computing_type(left.values.dtype)
    product = matmul(b, as_matrices(left, rows, depth), as_matrices(right, depth, columns), dtype=dtype)
    labels = batch + rows + columns
    return _Term(labels, product.reshape([sizes[label] for label in labels]).view())


@operator("Einsum", types=NUMBERS)
def einsum(b: Builder, *operands: View, equation: str) -> Operand:
    inputs, output = _parse(equation, operands)
    sizes: dict[str, int] = {}
    terms = [_term(labels, x, sizes) for labels, x in zip(inputs, operands, strict=True)]

    def needed_after(pair: tuple[int, int]) -> set[str]:
        return set(output).union(*(term.labels for index, term in enumerate(terms) if index not in pair))

    def result_size(pair: tuple[int, int]) -> int:
        return math.prod(
            sizes[c] for c in needed_after(pair) & {*terms[pair[0]].labels, *terms[pair[1]].labels}
        )

    while len(terms) > 1:
        first, second = pair = min(itertools.combinations(range(len(terms)), 2), key=result_size)
        terms[first] = _contract(b, terms[first], terms[second], needed_after(pair), sizes)
        del terms[second]
    result = _sum_out(b, terms[0], output).arranged([label for label in output if label in sizes])
    return cast(b, reshape(b, result, [sizes.get(label, 1) for label in output]), operands[0].dtype)


# The pivot's row trades places with the first, and then the first row and column are eliminated.
_ELIMINATION = """
  let pivot_row = matrix + best * u.size;
  let own_row = matrix + select(row + 1u, 0u, row + 1u == best) * u.size;
  let pivot = load_x(pivot_row);
  let factor = select(0.0, divide_exactly(load_x(own_row), pivot), nonzero_f32(pivot));"""


@operator("Det", types=FLOATS)
def determinant(b: Builder, x: Tensor, *, node: Node) -> Tensor:
    require_rank(x, "X", 2)
    *batch, rows, columns = x.shape
    if rows != columns:
        raise ValueError("the matrices are not square")
    count = math.prod(batch)
    x, pivots = x.reshape([count, rows, rows]), b.empty(F32, [count, rows, 1])
    for size in range(rows, 0, -1):
        best = {"best": reductions.position_of_extreme(b, x.view().slice(2, 0, 1), 1, U32, of="abs_T(x)")}
        uniforms, tables, ramps = {"size": size}, {"x": x}, {"matrix": Ramp([size * size, 0, 0])}
        signed = "load_x(matrix + best * u.size) * select(-1.0, 1.0, best == 0u)"
        map_into(b, pivots.view().slice(1, size - 1, 1), signed, best, uniforms, tables=tables, ramps=ramps)
        x = elementwise(
            b,
            "load_x(own_row + column + 1u) - factor * load_x(pivot_row + column + 1u)",
            F32,
            best,
            uniforms,
            shape=[count, size - 1, size - 1],
            statements=_ELIMINATION,
            tables=tables,
            ramps={**ramps, "row": coordinate(1, 3), "column": coordinate(2, 3)},
        )
    return reduce(b, pivots, [1, 2], reductions.product(F32), output_type(node)).reshape(batch)
