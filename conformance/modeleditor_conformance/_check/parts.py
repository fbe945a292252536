"""An output may hold parts of different scale, as a detector's boxes and scores. Each has its own range."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from .._oracle.estimate import COMPUTING_FLOATS, Array, as_real, magnitude
from .allowances import kinds_of, spans

_APART_BINADES = 3
# Probabilities that are all near zero are still judged against 1.
_LEAST_SPAN = 1.0
# So few elements may be small by chance, unless the graph shows them to be a part.
_LEAST_ELEMENTS = 8

Part = tuple[Any, ...]
"""An index into the output."""


def output_spans(output: ir.Value, expected: Any, *, from_zero: bool = True) -> Array:
    """As `spans`, but a part that is far smaller than the rest has the range of its own elements."""
    found = spans(expected, from_zero=from_zero)
    if not isinstance(expected, np.ndarray) or expected.dtype not in COMPUTING_FLOATS or not expected.size:
        return found
    size = magnitude(expected)
    for part in (*_joined(output, size.shape), *_small_slices(size)):
        if size[part].any():  # Zeros have no scale.
            own, whole = np.maximum(spans(as_real(expected[part])), _LEAST_SPAN), found[part]
            found[part] = np.where(own * 2**_APART_BINADES < whole, own, whole)
    return found


def _joined(value: ir.Value | None, shape: tuple[int, ...]) -> Iterator[Part]:
    """The operands of a final Concat, if the lengths of all but one are known."""
    while (node := value and value.producer()) and node.op_type in ("Cast", "Identity"):
        value = node.inputs[0]
    if not node or node.op_type != "Concat":
        return
    axis = node.attributes.get_int("axis", 1) % len(shape)
    dims = [x.shape[axis] if x and x.shape and len(x.shape) == len(shape) else None for x in node.inputs]
    known = [dim for dim in dims if isinstance(dim, int)]
    ends = np.cumsum([0, *(dim if isinstance(dim, int) else shape[axis] - sum(known) for dim in dims)])
    if len(known) >= len(dims) - 1 and ends[-1] == shape[axis]:
        yield from ((slice(None),) * axis + (slice(*pair),) for pair in itertools.pairwise(ends))


def _small_slices(size: Array) -> Iterator[Part]:
    """Along each axis, the groups of slices whose largest elements a wide gap parts from larger ones."""
    for axis in range(size.ndim):
        peaks = size.max(tuple(other for other in range(size.ndim) if other != axis))
        for kind in kinds_of(np.maximum(peaks, _LEAST_SPAN), _APART_BINADES)[:-1]:
            chosen = kind & (peaks > 0)
            if chosen.sum() * (size.size // len(peaks)) >= _LEAST_ELEMENTS:
                yield (slice(None),) * axis + (chosen,)
