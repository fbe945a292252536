"""Forms of all elementwise operators, and identities of arithmetic and logic."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from modeleditor._editing.forms.library import Site, Term, cover, form
from modeleditor._editing.forms.tensors import (
    broadcast,
    flat,
    halves,
    is_float,
    is_integer,
    padded,
    product,
    shaped,
    up_to_multiple,
)

_BROADCASTING = (
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Max"
    " Mean Min Mod Mul Or PRelu Pow Sub Sum Where Xor"
)
_UNARY = (
    "Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Clip Cos Cosh Elu Erf Exp Floor Gelu"
    " HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Shrink Sigmoid"
    " Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu"
)
_MIRRORED = {
    **{
        name: name
        for name in ["Add", "And", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Equal", "Mul", "Or", "Xor"]
    },
    "Less": "Greater",
    "Greater": "Less",
    "LessOrEqual": "GreaterOrEqual",
    "GreaterOrEqual": "LessOrEqual",
}
_MOST_FACTORS = 4
_EXPONENT_BITS = 6  # no higher power of 2 fits an integer


@form(_BROADCASTING)
def explicit_broadcasting(site: Site) -> Term:
    """Its operands are expanded to one shape first."""
    return site.again(*broadcast(site.op, site.inputs)[0])


def _on_vectors(site: Site, compute: Callable[[list[Term], Any], Term]) -> Term:
    operands, shape = broadcast(site.op, site.inputs[:1] if site.op_type == "Clip" else site.inputs)
    return shaped(compute([flat(x) for x in operands], product(shape)), shape)


@form(f"{_BROADCASTING} {_UNARY}", cost=1)
def on_one_axis(site: Site) -> Term:
    """On flattened operands."""
    return _on_vectors(site, lambda vectors, count: site.again(*vectors))


@form(f"{_BROADCASTING} {_UNARY}", cost=4)
def on_a_padded_axis(site: Site) -> Term:
    """On flattened operands, padded to a multiple of 16."""
    cover(all(x.dtype.kind != "O" for x in site.inputs if x), "strings have no neutral element")

    def compute(vectors: list[Term], count: Any) -> Term:
        pads = {0: up_to_multiple(count, 16)}
        return site.again(*(padded(x, pads, 1) for x in vectors)).slice(0, 0, count)

    return _on_vectors(site, compute)


@form(f"{_BROADCASTING} {_UNARY}", cost=4)
def on_two_halves(site: Site) -> Term:
    """On each half of its flattened operands."""

    def compute(vectors: list[Term], count: Any) -> Term:
        parts = zip(*(halves(x, 0) for x in vectors), strict=True)
        return site.op.Concat(*(site.again(*part) for part in parts), axis=0)

    return _on_vectors(site, compute)


@form(" ".join(_MIRRORED))
def mirrored(site: Site) -> Term:
    """With its operands in the other order."""
    return getattr(site.op, _MIRRORED[site.op_type])(*site.inputs[::-1])


@form("Max Mean Min Sum", widens=True)
def two_at_a_time(site: Site) -> Term:
    """Two inputs at a time."""
    pair = getattr(site.op, site.op_type if site.op_type in ("Max", "Min") else "Add")
    total = functools.reduce(pair, site.inputs)
    return total / len(site.inputs) if site.op_type == "Mean" else total


@form("Add")
def as_sum(site: Site) -> Term:
    """A Sum."""
    return site.op.Sum(*site.inputs)


def _negated(x: Term) -> Term:
    return x * np.array(-1).astype(x.dtype)


@form("Add Sub Neg")
def by_negation(site: Site) -> Term:
    """By a product with -1."""
    last = _negated(site.inputs[-1])
    return last if site.op_type == "Neg" else site.x - last if site.op_type == "Add" else site.x + last


@form("Mul", cost=4)
def as_reduced_product(site: Site) -> Term:
    """A ReduceProd of its stacked operands."""
    cover(is_float(site.x), "runtimes reduce integers through floats")
    stack = site.op.Concat(*(x.unsqueeze(0) for x in broadcast(site.op, site.inputs)[0]), axis=0)
    return site.op.ReduceProd(stack, [0], keepdims=0)


@form("Div")
def without_remainder(site: Site) -> Term:
    """The remainder is taken off first, so that nothing is rounded."""
    cover(is_integer(site.x), "it divides no integers")
    return (site.x - site.op.Mod(*site.inputs, fmod=1)) / site.inputs[1]


@form("Mod")
def remainder_by_division(site: Site) -> Term:
    """What a division leaves."""
    (a, b), op = site.inputs, site.op
    cover(is_integer(a), "it divides no integers")
    rest = a - a / b * b
    if site.get("fmod") or a.dtype.kind == "u":
        return rest
    return op.Where(~op.Equal(rest, 0) & op.Xor(rest < 0, b < 0), rest + b, rest)


@form("Reciprocal")
def as_division(site: Site) -> Term:
    """A division of 1."""
    return 1 / site.x


@form("Pow", widens=True)
def power_by_products(site: Site) -> Term:
    """By multiplication."""
    (x, exponent), op, known = site.inputs, site.op, site.known(1)
    if known is not None and known.size == 1 and known.item() in range(1, _MOST_FACTORS + 1):
        power = functools.reduce(op.Mul, [x] * int(known.item()))
        return power if known.ndim <= x.rank else op.Expand(power, known.shape)
    cover(is_integer(x) and is_integer(exponent), "its exponent is no small whole number")
    exponent = exponent.cast(np.int64)
    # Beyond these bits, and below 0, only bases of 1 and -1 give a result other than 0.
    is_odd = ~op.Equal(exponent / 2 * 2, exponent)
    rest = op.Where((exponent < 0) | (exponent >= 2**_EXPONENT_BITS), is_odd.cast(np.int64) + 2, exponent)
    power, square = op.Where((exponent < 0) & ((x > 1) | (x < -1)), 0, op.constant(1, x.dtype)), x
    for _ in range(_EXPONENT_BITS):
        half = rest / 2
        power, rest, square = op.Where(op.Equal(half * 2, rest), power, power * square), half, square * square
    return power


def _chosen(a: Term, b: Term, *, larger: bool) -> Term:
    wins = a > b if larger else a < b
    return a.op.Where(wins | ~a.op.Equal(a, a) if is_float(a) else wins, a, b)


@form("Abs Clip Max Min Relu Sign", cost=1)
def by_comparison(site: Site) -> Term:
    """By comparison and choice."""
    x, op = site.x, site.op
    match site.op_type:
        case "Abs":
            return op.Where(x <= 0, 0 - x, x)
        case "Relu":
            return op.Where(x < 0, 0, x)
        case "Sign":
            return op.Where(x > 0, 1, x if x.dtype.kind == "u" else op.Where(x < 0, -1, x))
        case "Clip":
            x = op.Where(x < site.inputs[1], site.inputs[1], x) if site.input(1) else x
            return op.Where(x > site.inputs[2], site.inputs[2], x) if site.input(2) else x
    return functools.reduce(functools.partial(_chosen, larger=site.op_type == "Max"), site.inputs)


@form("Clip Relu")
def by_extremes(site: Site) -> Term:
    """By Max and Min."""
    low = 0 if site.op_type == "Relu" else site.input(1)
    x = site.x if low is None else site.op.Max(site.x, low)
    return site.op.Min(x, site.inputs[2]) if site.input(2) else x


@form("Ceil Floor Max Min")
def by_its_opposite(site: Site) -> Term:
    """By its opposite, on negated values."""
    cover(is_float(site.x), "the lowest integer has no negative")
    opposite = {"Ceil": "Floor", "Floor": "Ceil", "Max": "Min", "Min": "Max"}[site.op_type]
    return -getattr(site.op, opposite)(*(-x for x in site.inputs))


@form("Equal GreaterOrEqual IsNaN LessOrEqual")
def by_other_comparisons(site: Site) -> Term:
    """By other comparisons."""
    a, b, op = site.x, site.inputs[-1], site.op
    if site.op_type == "IsNaN":
        return ~op.Equal(a, a)
    if site.op_type == "Equal":
        return (a <= b) & (a >= b) if is_float(a) else ~((a < b) | (a > b))
    return (a < b if site.op_type == "LessOrEqual" else a > b) | op.Equal(a, b)


@form("Equal Greater GreaterOrEqual Less LessOrEqual", cost=4)
def compared_as_floats(site: Site) -> Term:
    """Compared as floats, and by their difference where those are equal."""
    (a, b), op = site.inputs, site.op
    cover(a.dtype.kind == "i", "a difference has no sign")
    rough = a.cast(np.float32), b.cast(np.float32)
    is_near = op.Equal(*rough)
    return (is_near & site.again((a - b).cast(np.float32), 0)) | (~is_near & site.again(*rough))


@form("And Not Or Xor", cost=1)
def logic_by_arithmetic(site: Site) -> Term:
    """By counting the flags that are set."""
    count = functools.reduce(site.op.Add, (x.cast(np.float32) for x in site.inputs))
    return (
        count > 0
        if site.op_type == "Or"
        else site.op.Equal(count, {"And": 2, "Not": 0, "Xor": 1}[site.op_type])
    )


@form("Where")
def choice_by_logic(site: Site) -> Term:
    """By And and Or."""
    condition, first, second = site.inputs
    return (condition & first) | (~condition & second)


@form("Where", cost=4)
def choice_by_gathering(site: Site) -> Term:
    """By gathering from its stacked operands."""
    condition, first, second = (x.unsqueeze(0) for x in broadcast(site.op, site.inputs)[0])
    stack = site.op.Concat(second, first, axis=0)
    return site.op.Squeeze(site.op.GatherElements(stack, condition.cast(np.int32), axis=0), [0])
