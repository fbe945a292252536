"""Padding and joining."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..._operators.movement import padding_sources
from ..._operators.operands import Ints, with_axis
from ..shaders.elements import U32
from ..tracing import Builder, Tensor, View
from .map import Operand, copy, copy_into, line_start, map_into, on_axis


def concatenate(b: Builder, parts: Sequence[Operand], axis: int) -> Tensor:
    shape = parts[0].shape
    if any(
        part.ndim != len(shape) or with_axis(part.shape, axis) != with_axis(shape, axis) for part in parts
    ):
        raise ValueError(f"the shapes differ off axis {axis}")
    result = b.empty(parts[0].dtype, with_axis(shape, axis, sum(part.shape[axis] for part in parts)))
    start = 0
    for part in parts:
        copy_into(b, result.view().slice(axis, start, part.shape[axis]), part)
        start += part.shape[axis]
    return result


def pad_constant(b: Builder, x: View, before: Ints, shape: Ints, value: View) -> View:
    """Place `x` in a tensor of `shape` that holds the scalar `value` elsewhere."""
    if tuple(shape) == x.shape:
        return x
    result = interior = copy(b, value.broadcast_to(shape)).view()
    for axis, (start, size) in enumerate(zip(before, x.shape, strict=True)):
        interior = interior.slice(axis, start, size)
    copy_into(b, interior, x)
    return result


def pad_from_itself(b: Builder, x: View, axis: int, before: int, size: int, mode: str) -> View:
    """Pad one axis to `size`, in mode "reflect", "edge" or "wrap"."""
    length = x.shape[axis]
    result = b.empty(x.dtype, with_axis(x.shape, axis, size)).view()
    copy_into(b, result.slice(axis, before, length), x)
    for start, count in ((0, before), (before + length, size - before - length)):
        sources = padding_sources(np.arange(start, start + count) - before, length, mode).astype(U32)
        map_into(
            b,
            result.slice(axis, start, count),
            "load_x(line + source * u.stride)",
            {"source": on_axis(b, b.constant(sources), axis, x.ndim)},
            {"stride": x.strides[axis]},
            tables={"x": x.base},
            ramps={"line": line_start(x, axis)},
        )
    return result
