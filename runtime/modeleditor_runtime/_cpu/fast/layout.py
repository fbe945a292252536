"""What a planner knows of an array: everything but its contents."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._operators.operands import Sizes, with_axis
from .memory import FLOAT32


class NeedsCopy(Exception):
    """Plan again, with this input copied into the order in which it is read."""

    def __init__(self, layout: Layout, wanted: Layout | None = None) -> None:
        """`wanted` has the input's shape, and is row-major by default."""
        self.position, self.is_transposed, self.wanted = layout.position, layout.is_transposed, wanted


class Layout(NamedTuple):
    shape: Sizes
    strides: Sizes  # in elements; 0 on an axis of size 1
    dtype: np.dtype[Any] = FLOAT32
    position: int = -1  # among the node's inputs
    is_transposed: bool = False  # its last two axes are the input's, swapped

    @classmethod
    def of(cls, array: np.ndarray, position: int = -1) -> Layout:
        return cls(
            array.shape, _in_elements(array.shape, array.strides, array.itemsize), array.dtype, position
        )

    @classmethod
    def row_major(cls, shape: Sizes, dtype: np.dtype[Any] = FLOAT32, position: int = -1) -> Layout:
        return cls(shape, _row_major_strides(shape), dtype, position)

    @classmethod
    def channels_last(cls, shape: Sizes, dtype: np.dtype[Any] = FLOAT32, position: int = -1) -> Layout:
        """Of [batch, channel, ...], with each pixel's channels side by side."""
        stored = cls.row_major((shape[0], *shape[2:], shape[1]), dtype, position)
        return stored.transpose([0, len(shape) - 1, *range(1, len(shape) - 1)])

    @property
    def is_channels_last(self) -> bool:
        """Though perhaps a part of such an array."""
        return self.ndim > 2 and self.strides[1] == 1

    @property
    def by_pixel(self) -> Layout:
        """With the channels as the last axis."""
        return self.transpose([0, *range(2, self.ndim), 1])

    def in_pixels(self, dtype: np.dtype[Any] | None = None) -> Layout:
        """`by_pixel`, if the channels are contiguous and of this type."""
        dtype = dtype or self.dtype
        if self.dtype != dtype or (self.shape[1] > 1 and not self.is_channels_last):
            raise NeedsCopy(self, Layout.channels_last(self.shape, dtype))
        return self.by_pixel

    @property
    def order(self) -> list[int]:
        """The axes, from the outermost in memory."""
        return sorted(range(self.ndim), key=lambda axis: -abs(self.strides[axis]) or -math.inf)

    def alike(self, shape: Sizes, dtype: np.dtype[Any] | None = None) -> Layout:
        """A dense layout with the channels where this one has them."""
        make = Layout.channels_last if self.is_channels_last else Layout.row_major
        return make(shape, dtype or self.dtype)

    def require(self, wanted: Layout) -> Layout:
        if self.strides != wanted.strides:
            raise NeedsCopy(self, wanted)
        return self

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def dense(self) -> Layout:
        if self.strides != _row_major_strides(self.shape):
            raise NeedsCopy(self)
        return self

    def dense_rows(self) -> Layout:
        """This layout, if its last axis is contiguous."""
        if self.ndim and self.shape[-1] > 1 and self.strides[-1] != 1:
            raise NeedsCopy(self)
        return self

    def dense_or_repeated_rows(self) -> Layout:
        return self.dense_rows() if self.strides[-1] else self

    def reshape(self, *shape: int) -> Layout:
        if math.prod(shape) != self.size:
            raise ValueError("the sizes differ")
        return Layout.row_major(shape, self.dense().dtype, self.position)

    def split_axis(self, axis: int, outer: int) -> Layout:
        if outer < 1 or self.shape[axis] % outer:
            raise ValueError("the axis does not divide")
        inner, stride = self.shape[axis] // outer, self.strides[axis]
        strides = with_axis(self.strides, axis, stride * inner * (outer > 1), stride * (inner > 1))
        return self._replace(shape=with_axis(self.shape, axis, outer, inner), strides=strides)

    def swap(self, first: int = -2, second: int = -1) -> Layout:
        order = list(range(self.ndim))
        order[first], order[second] = order[second], order[first]
        return self.transpose(order)

    def transpose(self, order: Sequence[int]) -> Layout:
        shape, strides = (tuple(sizes[axis] for axis in order) for sizes in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def broadcast_to(self, shape: Sizes) -> Layout:
        if shape == self.shape:
            return self
        if _broadcast_shapes(self.shape, shape) != shape:
            raise ValueError("the operand is larger than the result")
        return self._replace(shape=shape, strides=(0,) * (len(shape) - self.ndim) + self.strides)


_broadcast_shapes = functools.lru_cache(maxsize=1024)(np.broadcast_shapes)


@functools.lru_cache(maxsize=1024)
def _row_major_strides(shape: Sizes) -> Sizes:
    return tuple(math.prod(shape[axis + 1 :]) * (size > 1) for axis, size in enumerate(shape))


@functools.lru_cache(maxsize=1024)
def _in_elements(shape: Sizes, strides: Sizes, itemsize: int) -> Sizes:
    if any(stride % itemsize for stride in strides):
        raise ValueError("the strides are not whole elements")
    return tuple(stride // itemsize * (size > 1) for size, stride in zip(shape, strides, strict=True))


def collapse(layouts: Sequence[Layout], start: int, stop: int, rank: int) -> list[Layout]:
    """Merge the axes from `start` to `stop`, of one size in all the layouts, into exactly `rank` axes."""
    merged: list[tuple[int, Sizes]] = []
    for axis in range(start, stop):
        size, strides = layouts[0].shape[axis], tuple(layout.strides[axis] for layout in layouts)
        if size == 1:
            continue
        if merged and merged[-1][1] == tuple(stride * size for stride in strides):
            size *= merged.pop()[0]
        merged.append((size, strides))
    if len(merged) > rank:
        raise ValueError("too many axes")
    merged[:0] = [(1, (0,) * len(layouts))] * (rank - len(merged))
    return [
        layout._replace(
            shape=(*layout.shape[:start], *(size for size, _ in merged), *layout.shape[stop:]),
            strides=(*layout.strides[:start], *(steps[index] for _, steps in merged), *layout.strides[stop:]),
        )
        for index, layout in enumerate(layouts)
    ]
