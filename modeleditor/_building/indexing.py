"""NumPy-style indexing, built from Unsqueeze, Slice, Gather and GatherND."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from modeleditor._errors import ModelError

if TYPE_CHECKING:
    from modeleditor._building.building import Builder
    from modeleditor._building.handles import Value

_FIRST, _LAST = -(2**63), 2**63 - 1


def _is_value(item: Any) -> bool:
    return hasattr(item, "_builder")


def _is_mask(item: Any) -> bool:
    return getattr(item, "dtype", None) == np.bool_


def _rank(item: Any) -> int:
    if item.shape is None:
        raise ModelError(f"Cannot index with {item.name!r}, whose rank is unknown")
    return len(item.shape)


def _as_item(item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if not _is_value(item):
        item = np.asarray(item)
        if item.dtype.kind in "iu" or not item.size:
            item = item.astype(np.int64)
    if item.dtype is None or item.dtype.kind not in "iub" or (_is_mask(item) and not _rank(item)):
        raise ModelError(
            f"An index is an integer, a slice, None, ..., or an array of integers or bools; got {item!r}"
        )
    return item


def index(builder: Builder, value: Value, key: Any) -> Value:
    with builder.state.journal:
        if isinstance(builder.own(value).type, ir.SequenceType):
            return builder.op("SequenceAt", value, key)
        return _Indexer(builder, value).apply(
            [_as_item(item) for item in (key if isinstance(key, tuple) else (key,))]
        )


class _Indexer:
    def __init__(self, builder: Builder, value: Value) -> None:
        self._op = builder.op
        self._value = value
        self._opset = builder.state.model.opset_imports.get("", 0)

    def _unsqueeze(self, value: Any, axes: list[int]) -> Any:
        return self._op("Unsqueeze", value, axes=axes) if axes else value

    def apply(self, items: list[Any]) -> Value:
        selectors = [
            item is not None and item is not Ellipsis and not isinstance(item, slice) for item in items
        ]
        # NumPy puts the selected axes first when the arrays that select are not side by side.
        separated = any(selectors) and not all(
            selectors[selectors.index(True) : len(items) - selectors[::-1].index(True)]
        )
        items = self._expand(items)
        new_axes = [axis for axis, item in enumerate(items) if item is None]
        value = self._unsqueeze(self._value, new_axes)
        value = self._slice(value, {axis: item for axis, item in enumerate(items) if isinstance(item, slice)})
        picks = {
            axis: item for axis, item in enumerate(items) if item is not None and not isinstance(item, slice)
        }
        for axis, pick in picks.items():
            self._require_in_range(value, axis, pick)
        arrays = [axis for axis, pick in picks.items() if _rank(pick)]
        if len(arrays) > 1 or (arrays and separated):
            return self._gather_together(value, picks, separated)
        for axis, pick in reversed(picks.items()):
            value = self._op("Gather", value, self._as_int64(pick), axis=axis)
        return value

    def _expand(self, items: list[Any]) -> list[Any]:
        """Replace the ellipsis with slices, and each mask with the positions along its axes."""
        value = self._value
        used = sum(
            _rank(item) if _is_mask(item) else item is not None and item is not Ellipsis for item in items
        )
        ellipses = sum(item is Ellipsis for item in items)
        if ellipses > 1:
            raise ModelError("An index can hold only one ellipsis")
        if value.shape is None and ellipses:
            raise ModelError(f"An ellipsis needs the rank of {value.name!r}, which is unknown")
        if value.shape is not None and used > len(value.shape):
            raise ModelError(f"{used} indices are too many for {value!r}")
        expanded: list[Any] = []
        for item in items:
            if item is Ellipsis:
                expanded += [slice(None)] * (_rank(value) - used)
            elif _is_mask(item):
                sizes = (value.shape or ())[sum(other is not None for other in expanded) :]
                pairs = zip(sizes, item.shape, strict=False)
                if any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs):
                    raise ModelError(f"A mask of shape {list(item.shape)} does not match {value!r}")
                if _is_value(item):
                    positions = self._op("NonZero", item)
                    expanded += [self._op("Gather", positions, axis) for axis in range(_rank(item))]
                else:
                    expanded += [axis.astype(np.int64) for axis in np.nonzero(item)]
            else:
                expanded.append(item)
        return expanded

    @staticmethod
    def _require_in_range(value: Value, axis: int, pick: Any) -> None:
        size = None if value.shape is None else value.shape[axis]
        if (
            isinstance(size, int)
            and not _is_value(pick)
            and (outside := pick[(pick < -size) | (pick >= size)]).size
        ):
            raise ModelError(f"The index {outside[0]} is out of range for an axis of size {size}")

    def _as_int64(self, pick: Any) -> Any:
        return pick if pick.dtype == np.int64 else pick.astype(np.int64)

    def _slice(self, value: Value, slices: dict[int, slice]) -> Value:
        bounds = {}
        for axis, item in slices.items():
            if _is_value(item.step):
                raise ModelError("A slice's step must be a number; for a computed step use op.Slice")
            step = 1 if item.step is None else self._number(item.step)
            if step == 0:
                raise ModelError("A slice's step cannot be zero")
            if item.start is None and item.stop is None and step == 1:
                continue
            start = (0 if step > 0 else _LAST) if item.start is None else self._number(item.start)
            stop = (_LAST if step > 0 else _FIRST) if item.stop is None else self._number(item.stop)
            if step < 0:
                start, stop = self._backwards(value, axis, start, stop)
            bounds[axis] = (start, stop, step)
        if not bounds:
            return value
        starts, ends, steps = (self._vector(column) for column in zip(*bounds.values(), strict=True))
        if self._opset < 10 and set(steps) == {1}:
            steps = None
        return self._op("Slice", value, starts=starts, ends=ends, axes=list(bounds), steps=steps)

    def _backwards(self, value: Value, axis: int, start: Any, stop: Any) -> tuple[Any, Any]:
        """Going backwards from before the first element is empty in NumPy, but ONNX starts at 0."""
        if not _is_value(start) and start >= 0:
            return start, stop
        size = None if value.shape is None else value.shape[axis]
        if isinstance(size, int) and not _is_value(start):
            return (start, stop) if start >= -size else (0, 0)
        before = self._op(
            "Less", self._op("Add", self._op("Gather", self._op("Shape", value), axis), start), 0
        )
        return start, self._op("Where", before, np.int64(0), stop)

    def _number(self, bound: Any) -> Any:
        if _is_value(bound):
            if bound.dtype is None or bound.dtype.kind not in "iu" or bound.shape not in ((), (1,)):
                raise ModelError(f"A slice's bound must be one integer, not {bound!r}")
            return self._as_int64(bound)
        if not hasattr(bound, "__index__"):
            raise ModelError(f"A slice's bound must be an integer, not {bound!r}")
        return max(_FIRST, min(operator.index(bound), _LAST))

    def _vector(self, numbers: tuple[Any, ...]) -> Any:
        if not any(map(_is_value, numbers)):
            return list(numbers)
        parts = [self._op("Reshape", n, [1]) if _is_value(n) else np.array([n], np.int64) for n in numbers]
        return parts[0] if len(parts) == 1 else self._op("Concat", *parts, axis=0)

    def _gather_together(self, value: Value, picks: dict[int, Any], separated: bool) -> Value:
        """Several index arrays broadcast against each other and select single elements."""
        others = [axis for axis in range(_rank(value)) if axis not in picks]
        columns = [self._as_int64(pick) for pick in picks.values()]
        rank = max(map(_rank, columns))
        zeros = self._op("Mul", columns[0], 0)
        for column in columns[1:]:
            zeros = self._op("Mul", zeros, column)
        stacked = self._op(
            "Concat", *(self._unsqueeze(zeros + column, [rank]) for column in columns), axis=rank
        )
        value = self._op("GatherND", self._transpose(value, [*picks, *others]), stacked)
        before = 0 if separated else min(picks)
        rest = list(range(rank, rank + len(others)))
        return self._transpose(value, [*rest[:before], *range(rank), *rest[before:]])

    def _transpose(self, value: Value, order: list[int]) -> Value:
        return value if order == sorted(order) else self._op("Transpose", value, perm=order)
