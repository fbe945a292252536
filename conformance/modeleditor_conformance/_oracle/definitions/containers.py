"""Sequences and optionals. A sequence is a list, and an empty optional None."""

from __future__ import annotations

from typing import Any

import numpy as np

from .elements import integers
from .movement import cut
from .registry import Array, define


@define("SequenceEmpty")
def empty(*, dtype: int = 1) -> list[Array]:
    return []


@define("SequenceConstruct")
def construct(*items: Array) -> list[Array]:
    return list(items)


@define("SequenceLength")
def length(items: list[Array]) -> Array:
    return np.array(len(items), np.int64)


@define("SequenceAt")
def item_at(items: list[Array], position: Array) -> Array:
    return items[position.item()]


@define("SequenceInsert")
def insert(items: list[Array], item: Array, position: Any = None) -> list[Array]:
    at = len(items) if position is None else position.item()
    if abs(at) > len(items):
        raise IndexError(f"position {at} in a sequence of {len(items)}")
    return [*items[:at], item, *items[at:]]


@define("SequenceErase")
def erase(items: list[Array], position: Any = None) -> list[Array]:
    rest = list(items)
    del rest[-1 if position is None else position.item()]
    return rest


@define("ConcatFromSequence")
def join(items: list[Array], *, axis: int, new_axis: int = 0) -> Array:
    return np.stack(items, axis) if new_axis else np.concatenate(items, axis)


@define("SplitToSequence")
def split(x: Array, lengths: Any = None, *, axis: int = 0, keepdims: int = 1) -> list[Array]:
    if lengths is not None and lengths.ndim:
        return cut(x, integers(lengths), axis)
    size, chunk = x.shape[axis], 1 if lengths is None else lengths.item()
    parts = cut(x, [min(chunk, size - start) for start in range(0, size, chunk)], axis)
    return parts if keepdims or lengths is not None else [part.squeeze(axis) for part in parts]


@define("Optional")
def optional(content: Any = None, *, type: Any = None) -> Any:
    return content


@define("OptionalHasElement")
def has_element(content: Any = None) -> Array:
    return np.array(content is not None)


@define("OptionalGetElement")
def element(content: Any) -> Any:
    if content is None:
        raise ValueError("the optional is empty")
    return content
