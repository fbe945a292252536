"""The placeholders that operators work on while a plan is traced."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ..._operators.movement import permutation
from ..device.memory import Memory
from ..shaders.elements import ELEMENTS, DType, Element

Shape = tuple[int, ...]

Host: TypeAlias = np.ndarray
"""Annotates an input whose value the operator reads while tracing, as it decides a shape."""


@dataclass(eq=False, slots=True)
class Storage:
    """Bytes that a plan reads or writes. With none of the origins below, it is scratch."""

    nbytes: int
    memory: Memory | None = None
    """A weight, already on the device."""
    input_index: int | None = None
    data: np.ndarray | None = None
    """Bytes computed on the host while tracing."""
    refresh: Callable[[], np.ndarray] | None = None
    """Gives each run new bytes in the place of `data`."""

    @property
    def is_scratch(self) -> bool:
        return self.memory is None and self.input_index is None and self.data is None


class _Placeholder:
    __slots__ = ()
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)


@dataclass(eq=False, slots=True)
class Tensor(_Placeholder):
    """A contiguous, row-major tensor."""

    storage: Storage
    dtype: DType
    shape: Shape
    packed: bool = False
    """In ONNX's byte layout, which differs from a word per element for types narrower than 32 bits."""
    value: np.ndarray | None = None
    """The contents, if the plan knows them: shape arithmetic, and small weights."""

    @property
    def element(self) -> Element:
        return ELEMENTS[self.dtype]

    def reshape(self, shape: Sequence[int]) -> Tensor:
        shape = _same_size(self.shape, shape)
        value = None if self.value is None else self.value.reshape(shape)
        return Tensor(self.storage, self.dtype, shape, self.packed, value)

    def view(self) -> View:
        return View(self, self.shape, row_major_strides(self.shape))


@dataclass(eq=False, slots=True)
class View(_Placeholder):
    """A strided window on a tensor, in elements. It costs nothing until something needs it contiguous."""

    base: Tensor
    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0

    @property
    def dtype(self) -> DType:
        return self.base.dtype

    @property
    def element(self) -> Element:
        return self.base.element

    def view(self) -> View:
        return self

    def as_tensor(self) -> Tensor | None:
        """The same elements as a tensor, if that needs no copy."""
        if self.offset or self.size != self.base.size:
            return None
        steps = zip(self.shape, self.strides, row_major_strides(self.shape), strict=True)
        return self.base.reshape(self.shape) if all(n == 1 or a == b for n, a, b in steps) else None

    def transpose(self, axes: Sequence[int] | None) -> View:
        order = permutation(self.ndim, None if axes is None else tuple(axes))
        shape, strides = (tuple(values[axis] for axis in order) for values in (self.shape, self.strides))
        return View(self.base, shape, strides, self.offset)

    def cut(self, parts: Sequence[slice]) -> View:
        """One Python slice for each axis."""
        x = self
        for axis, part in enumerate(parts):
            kept = range(x.shape[axis])[part]
            x = x.slice(axis, kept.start if kept else 0, len(kept), kept.step if len(kept) > 1 else 1)
        return x

    def slice(self, axis: int, start: int, count: int, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step
        return View(self.base, tuple(shape), tuple(strides), self.offset + start * self.strides[axis])

    def broadcast_to(self, shape: Sequence[int]) -> View:
        shape = tuple(shape)
        if shape == self.shape:
            return self
        extra = len(shape) - self.ndim
        if extra < 0 or any(old not in (1, new) for old, new in zip(self.shape, shape[extra:], strict=True)):
            raise ValueError(f"cannot broadcast {list(self.shape)} to {list(shape)}")
        strides = (0 if size == 1 else step for size, step in zip(self.shape, self.strides, strict=True))
        return View(self.base, shape, (*[0] * extra, *strides), self.offset)

    def try_reshape(self, shape: Sequence[int]) -> View | None:
        """None if no strides give this shape."""
        shape = _same_size(self.shape, shape)
        if self.size == 0:
            return View(self.base, shape, (0,) * len(shape))
        sizes, (steps,) = coalesce(self.shape, [self.strides])
        runs = list(zip(sizes, steps, strict=True))
        strides = []
        left, step = runs.pop()
        for size in reversed(shape):
            if left == 1 and runs:
                left, step = runs.pop()
            if left % size:
                return None
            strides.append(step)
            left, step = left // size, step * size
        return View(self.base, shape, tuple(reversed(strides)), self.offset)


@dataclass(eq=False, slots=True)
class Packed:
    """A weight that an operator's `packs` trait rearranged when the session was made."""

    tensor: Tensor
    shape: Shape
    """The shape that the model gives it."""

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype


def _same_size(old: Shape, new: Sequence[int]) -> Shape:
    if math.prod(new) != math.prod(old) or min(new, default=0) < 0:
        raise ValueError(f"cannot reshape {list(old)} to {list(new)}")
    return tuple(new)


def row_major_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def coalesce(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> tuple[list[int], list[list[int]]]:
    """Drop axes of size 1 and merge those that every list of strides crosses evenly. One axis remains."""
    sizes: list[int] = []
    merged: list[list[int]] = [[] for _ in strides]
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        if sizes and all(new[-1] == old[axis] * size for new, old in zip(merged, strides, strict=True)):
            sizes[-1] *= size
            for new, old in zip(merged, strides, strict=True):
                new[-1] = old[axis]
        else:
            sizes.append(size)
            for new, old in zip(merged, strides, strict=True):
                new.append(old[axis])
    return (sizes, merged) if sizes else ([1], [[1] for _ in strides])


def broadcast_shape(*shapes: Shape) -> Shape:
    first = shapes[0]
    return first if all(shape == first for shape in shapes) else np.broadcast_shapes(*shapes)
