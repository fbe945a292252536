"""Bounded views of tensors. Elements are text, so that NaN and 64-bit integers survive JSON."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from .places import places_behind

MAX_ELEMENTS = 96
MAX_TEXT = 400
_MOST_COPIES = 4

Shape = list[Annotated[int, Meta(ge=0, le=2**63 - 1)]]


def clip(text: str) -> str:
    return text if len(text) <= MAX_TEXT else text[:MAX_TEXT] + "…"


def _texts(elements: Iterable[Any]) -> list[str]:
    return [clip(repr(str(e)) if isinstance(e, str) else str(e)) for e in elements]


def _is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic)


@dataclass(kw_only=True)
class Tensor:
    """A value's type and some of its elements, by flat index. A sequence, map or optional has no shape."""

    name: str
    dtype: str
    shape: Shape | None = None
    values: dict[Annotated[int, Meta(ge=0)], str] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return len(self.values) if self.shape is None else math.prod(self.shape)

    @classmethod
    def of(cls, name: str, value: Any, indices: list[int] | None = None) -> Tensor:
        """Preview an array, a list of them, a dict or None: the elements at `indices`, else the first."""
        if value is None:
            return cls(name=name, dtype="empty optional")
        if isinstance(value, list | tuple):
            items = (
                v.tolist() if _is_tensor(v) and v.size <= MAX_ELEMENTS else v for v in value[:MAX_ELEMENTS]
            )
            return cls(name=name, dtype=f"sequence of {len(value)}", values=dict(enumerate(_texts(items))))
        if not _is_tensor(value):
            kind = "map" if isinstance(value, dict) else type(value).__name__
            return cls(name=name, dtype=kind, values={0: clip(str(value))})
        array = np.asarray(value)
        if indices is None:
            indices = list(range(min(array.size, MAX_ELEMENTS)))
        return cls(
            name=name,
            dtype="string" if array.dtype.kind in "OUST" else array.dtype.name,
            shape=list(array.shape),
            values=dict(zip(indices, _texts(array.flat[index] for index in indices), strict=True)),
        )

    @classmethod
    def behind(cls, name: str, value: Any, outputs: Sequence[Comparison]) -> Tensor:
        """Preview an input by what goes with the wrong elements of `outputs`, as shapes and values tell."""
        if not _is_tensor(value) or value.size <= MAX_ELEMENTS:
            return cls.of(name, value)
        # Each output's first wrong element comes before any one's second, and their neighbours last.
        elements = [
            (turn, output, index)
            for output in outputs
            if output.offending
            for turn, index in enumerate(dict.fromkeys([*output.offending, *output.expected.values]))
        ]
        indices: dict[int, None] = {}
        for turn, output, index in sorted(elements, key=lambda element: element[0]):
            if len(indices) >= MAX_ELEMENTS:
                break
            if turn < min(len(output.offending), _MOST_COPIES):
                indices |= dict.fromkeys(_copies(output.expected, index, value))
            indices |= dict.fromkeys(
                places_behind(index, output.expected.shape or [], value.shape, MAX_ELEMENTS)
            )
        return cls.of(name, value, sorted(list(indices)[:MAX_ELEMENTS]) or None)


def _copies(output: Tensor, index: int, source: np.ndarray) -> list[int]:
    """Where an operator that only moves elements may have taken this one from."""
    if output.dtype != source.dtype.name:
        return []
    try:
        found = np.flatnonzero(source == source.dtype.type(output.values[index]))
    except (TypeError, ValueError):  # Not every type reads its own text.
        return []
    return found.tolist() if found.size <= _MOST_COPIES else []


@dataclass(kw_only=True)
class Comparison:
    """One output, expected against actual. `bounds`, `errors` and `offending` go by flat index."""

    expected: Tensor
    actual: Tensor | None = None
    bounds: dict[int, str] = field(default_factory=dict)
    errors: dict[int, str] = field(default_factory=dict)
    offending: list[int] = field(default_factory=list)
    offending_count: int = 0
    error: float | None = None
    """For a checked model's float output, the largest as a share of its range."""

    @classmethod
    def of(
        cls,
        name: str,
        expected: Any,
        actual: Any = None,
        bounds: Any = None,
        offending: Any = None,
        exact: Any = None,
    ) -> Comparison:
        """Preview an output. `actual` is None if there was none; `bounds` and `offending` are per element.

        Errors are measured from `exact`, the expected floats before they were rounded, if that is given.
        A large tensor is shown by its first offending elements and their neighbours.
        """
        if not (_is_tensor(expected) and _is_tensor(actual) and expected.shape == actual.shape):
            return cls(
                expected=Tensor.of(name, expected), actual=None if actual is None else Tensor.of(name, actual)
            )
        expected, actual = np.asarray(expected), np.asarray(actual)
        wrong = np.flatnonzero(np.broadcast_to(False if offending is None else offending, expected.shape))
        indices = _indices_to_show(wrong[:MAX_ELEMENTS].tolist(), expected.size)
        comparison = cls(
            expected=Tensor.of(name, expected, indices),
            actual=Tensor.of(name, actual, indices),
            offending=np.intersect1d(wrong[:MAX_ELEMENTS], indices).astype(np.int64).tolist(),
            offending_count=wrong.size,
        )
        if bounds is not None and "float" in expected.dtype.name and "float" in actual.dtype.name:
            bounds = np.broadcast_to(bounds, expected.shape)
            for index in indices:
                rounded, got = float(expected.flat[index]), float(actual.flat[index])
                is_exact = _is_tensor(exact) and (math.isfinite(rounded) or index in comparison.offending)
                want = float(exact.flat[index]) if is_exact else rounded
                if want != rounded and math.isfinite(want):
                    comparison.expected.values[index] = f"{want:.{2 * expected.itemsize + 3}g}"
                same = want == got or (math.isnan(want) and math.isnan(got))
                error = 0 if same else math.inf if math.isnan(got - want) else abs(got - want)
                comparison.errors[index], comparison.bounds[index] = _told_apart(
                    error, float(bounds.flat[index])
                )
        return comparison


def _told_apart(first: float, second: float) -> tuple[str, str]:
    """With three digits, or as many more as show which is larger."""
    texts = ((f"{first:.{digits}g}", f"{second:.{digits}g}") for digits in range(3, 18))
    return next(pair for pair in texts if pair[0] != pair[1] or first == second)


def _indices_to_show(offending: list[int], size: int) -> list[int]:
    if size <= MAX_ELEMENTS or not offending:
        return list(range(min(size, MAX_ELEMENTS)))
    around = {index + step for index in offending for step in (-1, 0, 1) if 0 <= index + step < size}
    return sorted(around)[:MAX_ELEMENTS]
