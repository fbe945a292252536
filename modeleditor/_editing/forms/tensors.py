"""What several families of forms do to terms. All of it holds for empty tensors and for free sizes."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from modeleditor._formulas.terms import Declined, Ops, Size, Term

END = 2**63 - 1
FLOATS = ("float16", "bfloat16", "float32", "float64")


def is_float(x: Term) -> bool:
    return x.dtype.name in FLOATS


def is_integer(x: Term) -> bool:
    """Of whole bytes."""
    return x.dtype.kind in "iu"


def sizes(x: Term) -> list[Size]:
    return [x.size(axis) for axis in range(x.rank)]


def fixed(x: Term, axis: int) -> int:
    if (size := x.shape[axis]) is None:
        raise Declined(f"axis {axis} has no fixed size")
    return size


def product(factors: Sequence[Size]) -> Size:
    number = math.prod(size for size in factors if isinstance(size, int))
    terms = [size for size in factors if isinstance(size, Term)]
    if not terms:
        return number
    free = functools.reduce(Term.__mul__, terms)
    return free if number == 1 else free * number


def larger(op: Ops, a: Size, b: Size) -> Size:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else op.Max(a, b)


def smaller(op: Ops, a: Size, b: Size) -> Size:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else op.Min(a, b)


def as_term(op: Ops, size: Size, dtype: Any) -> Term:
    return size.cast(dtype) if isinstance(size, Term) else op.constant(size, dtype)


def shaped(x: Term, shape: Sequence[Size] | Term) -> Term:
    """A size of 0 is 0."""
    if isinstance(shape, Term) or not all(isinstance(size, int) and size for size in shape):
        return x.op.Reshape(x, shape, allowzero=1)
    return x if x.value.shape is not None and x.shape == tuple(shape) else x.reshape(*shape)


def flat(x: Term) -> Term:
    return x if x.value.shape is not None and x.rank == 1 else x.reshape(-1)


def permuted(x: Term, order: Sequence[int]) -> Term:
    return x if list(order) == sorted(order) else x.transpose(*order)


def swapped(x: Term, a: int = -2, b: int = -1) -> Term:
    order = list(range(x.rank))
    order[a], order[b] = order[b], order[a]
    return permuted(x, order)


def flipped(x: Term, *axes: int) -> Term:
    return x.op.Slice(x, [-1] * len(axes), [-END] * len(axes), axes, [-1] * len(axes))


def along(vector: Term, axis: int, rank: int) -> Term:
    """A vector that broadcasts along one axis."""
    return vector.unsqueeze(*range(1, rank - axis)) if axis < rank - 1 else vector


def padded(
    x: Term, after: dict[int, Size], filler: Any = None, before: dict[int, Size] | None = None
) -> Term:
    pads = [side.get(axis, 0) for side in (before or {}, after) for axis in range(x.rank)]
    if all(isinstance(pad, int) and not pad for pad in pads):
        return x
    return x.op.Pad(x, pads, None if filler is None else np.array(filler, x.dtype))


def up_to_multiple(size: Size, block: int) -> Size:
    """What to add for the next multiple above, which is never 0."""
    return (size // block + 1) * block - size


def halves(x: Term, axis: int) -> tuple[Term, Term]:
    middle = (x.size(axis) + 1) // 2
    return x.slice(axis, 0, middle), x.slice(axis, middle)


def common_shape(op: Ops, shapes: Sequence[Sequence[Size]]) -> list[Size]:
    """What shapes broadcast to."""
    common: list[Size] = []
    for axis in range(-max(map(len, shapes)), 0):
        held = [shape[axis] for shape in shapes if len(shape) >= -axis]
        numbers = [size for size in held if isinstance(size, int) and size != 1]
        free = [size for size in held if isinstance(size, Term)]
        if numbers or not free:
            common.append(numbers[0] if numbers else 1)
        else:
            common.append(functools.reduce(lambda a, b: op.Where(op.Equal(a, 1), b, a), free))
    return common


def expanded(x: Term, shape: Sequence[Size]) -> Term:
    is_already = all(isinstance(size, int) for size in shape) and x.shape == tuple(shape)
    return x if is_already else x.op.Expand(x, shape)


def broadcast(op: Ops, terms: Sequence[Term]) -> tuple[list[Term], list[Size]]:
    shape = common_shape(op, [sizes(term) for term in terms])
    return [expanded(term, shape) for term in terms] if len(terms) > 1 else list(terms), shape


def from_the_front(indices: Term, size: Size) -> Term:
    wide = indices.cast(np.int64)
    return wide.op.Where(wide < 0, wide + size, wide)


def extreme(dtype: np.dtype[Any], *, lowest: bool) -> Any:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if lowest else np.iinfo(dtype).max
    return not lowest if dtype.kind == "b" else -np.inf if lowest else np.inf
