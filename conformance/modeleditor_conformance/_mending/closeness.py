"""Whether two results differ by more than rounding, element by element."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._check.allowances import kinds_of
from .._oracle.estimate import COMPUTING_FLOATS, Array, distance, magnitude
from .._oracle.precision import precision_of

# Magnitudes with this many powers of two between them, and none in those, are not of one kind.
_GAP_BINADES = 7
_ROUNDINGS, _HALF_ROUNDINGS = 24, 1
_SAFETY_FACTOR = 4
_WITNESSES_FOR_A_STRAY = 4


def tensors_in(value: Any) -> Iterator[Array]:
    """Those of a tensor, a sequence, a map or an optional."""
    if isinstance(value, list):
        for item in value:
            yield from tensors_in(item)
    elif isinstance(value, dict):
        values = np.array([value[key] for key in sorted(value)])
        yield np.array(sorted(value))
        yield values.astype(np.float32) if values.dtype.kind == "f" else values
    elif value is not None:
        yield np.asarray(value)


def layout_of(value: Any) -> str:
    return ", ".join(f"{tensor.dtype}{list(tensor.shape)}" for tensor in tensors_in(value)) or "nothing"


def are_identical(a: Any, b: Any) -> bool:
    pairs = zip(tensors_in(a), tensors_in(b), strict=True)
    with np.errstate(invalid="ignore"):  # for infinities
        return layout_of(a) == layout_of(b) and not any(distance(*pair).any() for pair in pairs)


def difference(expected: Any, actual: Any, nodes: int, jittered: Sequence[Any] = ()) -> str | None:
    """How `actual` differs, or None.

    Rounding errors add up like a random walk over the `nodes`. Where that does not explain an element, the
    `jittered` evaluations of the original may: they show how far rounding carries in this very model.
    """
    if layout_of(expected) != layout_of(actual):
        return f"is {layout_of(actual)}, where the original's is {layout_of(expected)}"
    alike = [other for other in jittered if layout_of(other) == layout_of(expected)]
    for ours, theirs, *others in zip(*map(tensors_in, (expected, actual, *alike)), strict=True):
        if np.array_equal(ours, theirs):
            continue
        with np.errstate(all="ignore"):
            gap = distance(ours, theirs)
            offending = _offending(ours, theirs, gap, nodes, others)
        if offending.any():
            worst = np.unravel_index(np.where(offending, gap, -1).argmax(), gap.shape)
            return (
                f"differs in {np.count_nonzero(offending):,} of {gap.size:,} elements: at "
                f"{list(map(int, worst))} it is {theirs[worst]!s}, where the original's is {ours[worst]!s}"
            )
    return None


def _offending(expected: Array, actual: Array, gap: Array, nodes: int, jittered: list[Array]) -> Array:
    is_float = expected.dtype in COMPUTING_FLOATS
    kinds = kinds_of(magnitude(expected), _GAP_BINADES) if is_float else [np.ones(gap.shape, bool)]
    offending = np.asarray(gap > (_allowance(expected, kinds, nodes) if is_float else 0))
    if len(jittered) < 2 or not offending.any():
        return offending
    noise = np.max([distance(jittered[0], other) for other in jittered[1:]], axis=0)
    gap = np.min([gap, *(distance(other, actual) for other in jittered)], axis=0)
    for kind in kinds:
        if is_float:
            # A few samples understate some elements' noise, and show none where a Relu hid it.
            typical = np.mean(np.where(np.isfinite(noise), noise, 0), where=kind)
            offending &= ~(kind & (gap <= _SAFETY_FACTOR * (noise + 2 * typical)))
        else:
            offending &= (gap > 0) & (noise == 0)
        # Where many elements sit near a jump, the samples miss a few of them.
        strays = offending & kind
        witnesses = kind & (noise >= gap[strays].max(initial=0) / 2 if is_float else noise > 0)
        if np.count_nonzero(strays) * _WITNESSES_FOR_A_STRAY <= np.count_nonzero(witnesses):
            offending &= ~kind
    return offending


def _allowance(expected: Array, kinds: list[Array], nodes: int) -> Array:
    """An element near zero is what is left of larger terms, so it also gets room from its kind's size."""
    size = magnitude(expected)
    scale = np.array(size)
    for kind in kinds:
        members = size[kind & (size > 0)]
        if members.size:
            quartile = np.partition(members, members.size // 4)[members.size // 4]
            # Zeros may have nothing but a mask's values beside them.
            scale += np.where(kind, np.where(size > 0, quartile, min(quartile, 1)), 0)
    precision = precision_of(expected.dtype, "ieee")
    roundings = (_HALF_ROUNDINGS if precision.is_half else _ROUNDINGS) * math.sqrt(max(nodes, 1))
    return scale * (roundings * precision.unit) + precision.underflow
