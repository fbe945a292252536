"""Matrix products."""

from __future__ import annotations

import math
import string
from collections.abc import Iterable

import numpy as np

from ... import providers as p
from .. import algebra as a
from ..graph import Declined, Operand
from . import in_float32, only_floats, operator, value

Labelled = tuple[Operand, list[str]]


@operator("MatMul", declines=only_floats)
def matmul(x: Operand, y: Operand) -> Operand:
    shape = p.product_shape(x.shape, y.shape)
    return a.reshape(a.matmul(a.with_rank(x, 2), a.reshape(y, (y.size, 1)) if y.rank == 1 else y), shape)


@operator("Gemm", since=7, declines=only_floats)
@in_float32
def gemm(
    x: Operand, y: Operand, c: Operand | None = None, *,
    alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0,
) -> Operand:  # fmt: skip
    p.require_rank(y, "B", 2, 2)
    x = a.move_axis(x, x.rank - 1, x.rank - 2) if transA and x.rank > 1 else x
    shape = p.product_shape(x.shape, y.shape[:: -1 if transB else 1])
    if x.size:
        rows = a.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))
        flat = (rows.shape[0], shape[-1])
        result = a.reshape(x.graph.call("gemm", {"a": rows, "b": y}, flat, bTranspose=bool(transB)), shape)
    else:
        result = a.full(x, shape, 0)
    result = result if alpha == 1 else a.mul(result, alpha)
    if c is None:
        return result
    p.require_broadcast(c, "C", shape)
    return result if beta == 0 else a.add(result, c if beta == 1 else a.mul(c, beta))


@operator("AffineGrid", declines=only_floats)
@in_float32
def affine_grid(theta: Operand, size: Operand, *, align_corners: int = 0) -> Operand:
    """ONNX's function body fails for a batch of one."""
    lines = p.affine_lines(theta, value(size), align_corners)
    coordinates = np.meshgrid(*lines, indexing="ij")[::-1]
    pixels = np.stack([*coordinates, np.ones_like(coordinates[0])], -1).reshape(-1, len(lines) + 1)
    grid = a.matmul(theta.graph.constant(pixels, theta.dtype), a.move_axis(theta, 2, 1))
    return a.reshape(grid, (theta.shape[0], *map(len, lines), len(lines)))


@operator("Einsum", declines=only_floats)
@in_float32
def einsum(*operands: Operand, equation: str) -> Operand:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = [_diagonal(x, _labels(term, x.rank)) for x, term in zip(operands, given.split(","), strict=True)]
    hidden = max(sum(label[0] == "." for label in labels) for _, labels in terms)
    if not arrow:
        wanted = "..." + "".join(sorted(label for label in string.ascii_letters if given.count(label) == 1))
    output = _labels(wanted, len(wanted) - 3 + hidden if "..." in wanted else len(wanted))
    result = terms[0]
    for at, term in enumerate(terms[1:], 2):
        result = _contracted(
            result, term, {*output, *(label for _, labels in terms[at:] for label in labels)}
        )
    return _arranged(_summed(result, output), output)


def _labels(term: str, rank: int) -> list[str]:
    """The axes of an ellipsis are numbered from the last, as they broadcast."""
    before, ellipsis, after = term.partition("...")
    count = rank - len(before) - len(after)
    if count < 0 or (count and not ellipsis):
        raise ValueError(f"{term!r} does not fit an operand of rank {rank}")
    return [*before, *(f".{at}" for at in reversed(range(count))), *after]


def _arranged(term: Labelled, order: Iterable[str]) -> Operand:
    return a.transpose(term[0], list(map(term[1].index, order)))


def _diagonal(x: Operand, labels: list[str]) -> Labelled:
    while twice := next((label for label in labels if labels.count(label) > 1), None):
        first = labels.index(twice)
        second = labels.index(twice, first + 1)
        rest = [axis for axis in range(x.rank) if axis not in (first, second)]
        size = x.shape[first]
        if x.shape[second] != size:
            raise ValueError(f"the axes labelled {twice!r} differ in size")
        square = a.reshape(
            a.transpose(x, [*rest, first, second]), (*(x.shape[axis] for axis in rest), size**2)
        )
        x, labels = (
            a.cut(square, len(rest), slice(None, None, size + 1)),
            [*(labels[axis] for axis in rest), twice],
        )
    return x, labels


def _summed(term: Labelled, kept: Iterable[str]) -> Labelled:
    (x, labels), kept = term, set(kept)
    y = a.total(x, [axis for axis, label in enumerate(labels) if label not in kept])
    sizes = [size for size, label in zip(x.shape, labels, strict=True) if label in kept]
    return a.reshape(y, sizes), [label for label in labels if label in kept]


def _contracted(left: Labelled, right: Labelled, later: set[str]) -> Labelled:
    """The product, summed over the labels that nothing later has."""
    left = _summed(left, [*right[1], *later])
    right = _summed(right, [*left[1], *later])
    batch, inner = (
        [label for label in left[1] if label in right[1] and (label in later) == keep] for keep in (1, 0)
    )
    rows, columns = ([label for label in term[1] if label not in batch + inner] for term in (left, right))
    if len(batch + rows + columns) > left[0].graph.highest_rank("reshape"):
        raise Declined("the product has too many axes for WebNN")
    sizes: dict[str, int] = {}
    for x, labels in (left, right):
        sizes.update(
            (label, size) for label, size in zip(labels, x.shape, strict=True) if sizes.get(label, 1) == 1
        )

    def matrices(term: Labelled, *groups: list[str]) -> Operand:
        order = [label for group in groups for label in group]
        whole = a.expand(_arranged(term, order), [sizes[label] for label in order])
        return a.reshape(whole, [math.prod(sizes[label] for label in group) for group in groups])

    y = a.matmul(matrices(left, batch, rows, inner), matrices(right, batch, inner, columns))
    return a.reshape(y, [sizes[label] for label in batch + rows + columns]), batch + rows + columns
