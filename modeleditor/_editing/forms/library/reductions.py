"""Operators that reduce, rank or accumulate along axes."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from modeleditor._editing.forms.library import COSTLY, Site, Term, cover, each, form
from modeleditor._editing.forms.tensors import (
    along,
    as_term,
    extreme,
    fixed,
    flipped,
    is_float,
    padded,
    permuted,
    product,
    shaped,
    sizes,
    swapped,
    up_to_multiple,
)

_PLAIN = "ReduceMax ReduceMin ReduceProd ReduceSum"
_COMPOSITE = "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean ReduceSumSquare"
REDUCTIONS = f"{_PLAIN} {_COMPOSITE}"
_BLOCK = 256


def reduced_axes(site: Site) -> list[int]:
    rank = site.x.rank
    if site.op_type != "CumSum" and not site.op_type.startswith("Reduce"):
        return [site.axis()]
    given = sorted({axis % max(rank, 1) for axis in site.constant(1)})
    return given or ([] if site.get("noop_with_empty_axes") else list(range(rank)))


def _by_rows(site: Site, reduce: Callable[[Term], Term]) -> Term:
    """`reduce` gives one element for each row of a matrix."""
    axes, shape = reduced_axes(site), sizes(site.x)
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    counts = [product([shape[axis] for axis in part]) for part in (kept, axes)]
    result = [
        1 if at in axes else size for at, size in enumerate(shape) if at in kept or site.get("keepdims")
    ]
    return shaped(reduce(shaped(permuted(site.x, kept + axes), counts)), result)


def _last(site: Site, x: Term) -> Term:
    return site.again(x, [x.rank - 1], keepdims=0, noop_with_empty_axes=None)


def _neutral(site: Site) -> Any:
    if site.op_type in ("ReduceMax", "ReduceMin"):
        return extreme(site.x.dtype, lowest=site.op_type == "ReduceMax")
    return int(site.op_type == "ReduceProd")


@form(REDUCTIONS, cost=1)
def over_rows(site: Site) -> Term:
    """Over the rows of a matrix."""
    return _by_rows(site, lambda rows: _last(site, rows))


@form(f"{_PLAIN} ReduceL1 ReduceL2 ReduceLogSum ReduceSumSquare", cost=2)
def over_padded_rows(site: Site) -> Term:
    """Over rows that are padded with its neutral element."""
    return _by_rows(site, lambda x: _last(site, padded(x, {1: up_to_multiple(x.size(1), 4)}, _neutral(site))))


@form(_PLAIN, widens=True, cost=3)
def in_blocks(site: Site) -> Term:
    """In blocks, and then over their results."""

    def reduce(rows: Term) -> Term:
        length = rows.size(1)
        whole = padded(rows, {1: up_to_multiple(length, _BLOCK)}, _neutral(site))
        return _last(site, _last(site, shaped(whole, [rows.size(0), length // _BLOCK + 1, _BLOCK])))

    return _by_rows(site, reduce)


@form(_PLAIN)
def nothing_to_reduce(site: Site) -> Term:
    """Its input, as no axis is reduced."""
    cover(not reduced_axes(site), "it reduces some")
    return site.x


def _peak(x: Term, axes: Any) -> Term:
    """The maximum, or 0 where that is not finite."""
    peak = x.op.ReduceMax(x, axes)
    return x.op.Where(x.op.Abs(peak) < np.inf, peak, 0)


@form(_COMPOSITE, widens=True)
def by_plain_sum(site: Site) -> Term:
    """By a plain sum."""
    op, x, axes, name = site.op, site.x, reduced_axes(site), site.op_type
    cover(is_float(x) or name in ("ReduceL1", "ReduceSumSquare"), "integers have no such steps")

    def total(terms: Term) -> Term:
        return op.ReduceSum(terms, axes, keepdims=site.get("keepdims")) if axes else terms

    match name:
        case "ReduceL1":
            return total(op.Abs(x))
        case "ReduceSumSquare":
            return total(x * x)
        case "ReduceL2":
            return op.Sqrt(total(x * x)) if axes else op.Abs(x)
        case "ReduceLogSum":
            return op.Log(total(x))
        case "ReduceMean":
            return total(x) / as_term(op, product([x.size(axis) for axis in axes]), x.dtype)
    if not axes:
        return x
    peak = _peak(x, axes)
    return op.Log(total(op.Exp(x - peak))) + (peak if site.get("keepdims") else op.Squeeze(peak, axes))


@form("ReduceMax ReduceMin")
def by_opposite_extreme(site: Site) -> Term:
    """By the opposite extreme of negated values."""
    cover(is_float(site.x), "the lowest integer has no negative")
    opposite = site.op.ReduceMin if site.op_type == "ReduceMax" else site.op.ReduceMax
    return -opposite(-site.x, *site.inputs[1:], **site.node.attributes)


@form("ReduceSum", widens=True, cost=2)
def sum_by_product(site: Site) -> Term:
    """A product with ones."""
    return _by_rows(site, lambda x: x @ site.op.Expand(np.ones((), x.dtype), [x.size(1), 1]))


@form("ReduceSum", widens=True, cost=4)
def sum_by_accumulation(site: Site) -> Term:
    """The last of the running sums."""
    return _by_rows(site, lambda x: site.op.CumSum(padded(x, {1: 1}), 1).slice(1, -1))


@form("ArgMax ArgMin CumSum Hardmax LogSoftmax LpNormalization Softmax TopK", cost=1)
def along_rows(site: Site) -> list[Term | None]:
    """Along the rows of a matrix."""
    (axis,), op_type = reduced_axes(site), site.op_type
    *outer, length = sizes(moved := swapped(site.x, axis))
    rows = shaped(moved, [product(outer), length])
    if op_type == "CumSum":
        results = site.again(rows, np.int64(1))
    else:
        results = site.again(rows, axis=1, **({"keepdims": 1} if op_type.startswith("Arg") else {}))
    back = [swapped(shaped(y, [*outer, y.size(1)]), axis) if y.value.name else None for y in each(results)]
    return back if site.get("keepdims", 1) else [site.op.Squeeze(back[0], [axis])]


@form("LogSoftmax Softmax")
def shifted_first(site: Site) -> Term:
    """Its maximum is subtracted first."""
    x = site.x.widened()
    return site.again(x - _peak(x, [site.get("axis")]))


@form("LogSoftmax Softmax", widens=True, cost=2)
def softmax_by_exp(site: Site) -> Term:
    """By Exp and a sum, with its maximum subtracted."""
    op, axes = site.op, [site.get("axis")]
    shifted = site.x - op.ReduceMax(site.x, axes)
    powers = op.Exp(shifted)
    total = op.ReduceSum(powers, axes)
    return powers / total if site.op_type == "Softmax" else shifted - op.Log(total)


@form("ArgMax ArgMin")
def from_the_other_end(site: Site) -> Term:
    """Searched from the other end."""
    found = site.again(flipped(site.x, site.axis()), select_last_index=1 - site.get("select_last_index"))
    return site.x.size(site.axis()) - 1 - found


@form("ArgMax ArgMin", cost=2)
def position_of_extreme(site: Site) -> Term:
    """By finding where the extreme is."""
    op, x, axis, is_last = site.op, site.x, site.axis(), site.get("select_last_index")
    best = (op.ReduceMax if site.op_type == "ArgMax" else op.ReduceMin)(x, [axis])
    is_best = op.Equal(x, best) | ~op.Equal(x, x) if is_float(x) else op.Equal(x, best)
    places = op.Where(
        is_best, along(op.arange(x.size(axis)), axis, x.rank), 0 if is_last else x.size(axis) - 1
    )
    return (op.ReduceMax if is_last else op.ReduceMin)(places, [axis], keepdims=site.get("keepdims"))


@form("TopK")
def ranked_negated(site: Site) -> list[Term]:
    """Its negated values are ranked the other way."""
    cover(is_float(site.x), "the lowest integer has no negative")
    values, indices = site.op.TopK(
        -site.x, site.inputs[1], axis=site.get("axis"), largest=1 - site.get("largest"), outputs=2
    )
    return [-values, indices]


@form("TopK", ways=(2, 8), cost=2)
def ranked_in_parts(site: Site, count: int) -> list[Term]:
    """Each part is ranked, and then their winners."""
    op, axis, k = site.op, site.axis(), site.inputs[1]
    size = fixed(site.x, axis)
    cover(size >= count, "it is too short")

    def ranked(x: Term, most: Term) -> Any:
        return op.TopK(x, most, axis=axis, largest=site.get("largest"), outputs=2)

    winners, places = [], []
    for start, end in itertools.pairwise(size * at // count for at in range(count + 1)):
        known = site.known(1)
        most = op.Min(k, [end - start]) if known is None else op.constant(np.minimum(known, end - start))
        values, indices = ranked(site.x.slice(axis, start, end), most)
        winners.append(values)
        places.append(indices + start)
    values, chosen = ranked(op.Concat(*winners, axis=axis), k)
    return [values, op.GatherElements(op.Concat(*places, axis=axis), chosen, axis=axis)]


@form("CumSum")
def forwards_and_inclusive(site: Site) -> Term:
    """A plain running sum of flipped or shifted values."""
    (axis,), x = reduced_axes(site), site.x
    cover(site.get("reverse") or site.get("exclusive"), "it is plain")
    x = flipped(x, axis) if site.get("reverse") else x
    x = padded(x, {}, before={axis: 1}).slice(axis, 0, -1) if site.get("exclusive") else x
    sums = site.op.CumSum(x, np.int64(axis))
    return flipped(sums, axis) if site.get("reverse") else sums


@form("CumSum", widens=True, cost=COSTLY // 5)
def by_doubling(site: Site) -> Term:
    """By adding shifted copies."""
    (axis,), x = reduced_axes(site), site.x
    length = fixed(x, axis)

    def shifted(y: Term, steps: int) -> Term:
        if site.get("reverse"):
            return padded(y, {axis: steps}).slice(axis, steps)
        return padded(y, {}, before={axis: steps}).slice(axis, 0, length)

    x = shifted(x, 1) if site.get("exclusive") else x
    for power in range(max(length - 1, 0).bit_length()):
        x = x + shifted(x, 2**power)
    return x
