"""Sequences, which are lists, and optionals, which are their content or None."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..kernels import operator
from ..operands import Array, along, axis_index, int_list, read_only, scalar
from .movement import split_into


def _position(position: Array | None, length: int, last: int) -> int:
    index = last if position is None else scalar(position, "position")
    if not -length <= index <= last:
        raise IndexError(f"position {index} is outside a sequence of {length}")
    return index + length if index < 0 else index


@operator("SequenceEmpty")
def empty_sequence(*, dtype: int = 1) -> list[Array]:
    return []


@operator("SequenceConstruct")
def construct_sequence(*items: Array) -> list[Array]:
    return list(items)


@operator("SequenceLength")
def sequence_length(items: list[Array]) -> Array:
    return np.array(len(items), np.int64)


@operator("SequenceAt")
def sequence_at(items: list[Array], position: Array) -> Array:
    return read_only(items[_position(position, len(items), len(items) - 1)])


@operator("SequenceInsert")
def sequence_insert(items: list[Array], item: Array, position: Array | None = None) -> list[Array]:
    index = _position(position, len(items), len(items))
    return [*items[:index], item, *items[index:]]


@operator("SequenceErase")
def sequence_erase(items: list[Array], position: Array | None = None) -> list[Array]:
    index = _position(position, len(items), len(items) - 1)
    return items[:index] + items[index + 1 :]


@operator("ConcatFromSequence")
def concat_from_sequence(items: list[Array], *, axis: int, new_axis: int = 0) -> Array:
    if not items:
        raise ValueError("the sequence is empty")
    return (np.stack if new_axis else np.concatenate)(list(items), axis)


@operator("SplitToSequence")
def split_to_sequence(
    x: Array, split: Array | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Array]:
    axis = axis_index(axis, x.ndim)
    if split is not None and split.ndim:
        return list(split_into(x, axis, split.size, tuple(int_list(split))))
    size, length = 1 if split is None else split.item(), x.shape[axis]
    if size < 1:
        raise ValueError(f"split must be positive, not {size}")
    parts = [x[along(axis, slice(start, start + size))] for start in range(0, length, size)]
    return parts if keepdims or split is not None else [part.squeeze(axis) for part in parts]


@operator("Optional")
def optional(content: Any = None, *, type: Any = None) -> Any:
    return content


@operator("OptionalHasElement")
def has_element(content: Any = None) -> Array:
    return np.array(content is not None)


@operator("OptionalGetElement")
def get_element(content: Any) -> Any:
    if content is None:
        raise ValueError("the optional is empty")
    return content
