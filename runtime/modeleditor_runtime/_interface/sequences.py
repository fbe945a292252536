"""Sequences within a run. Nothing writes to their items, so they share them until the caller gets a copy."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .provider import on_host


class _Prefix(Sequence[Any]):
    """The first items of a list that only grows, so that a Loop appends in constant time."""

    def __init__(self, items: list[Any]) -> None:
        self.shared, self._length = items, len(items)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return itertools.islice(self.shared, self._length)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(self)[index]
        return self.shared[range(self._length)[index]]


def appended(items: Sequence[Any], item: Any) -> Sequence[Any]:
    shared = items.shared if isinstance(items, _Prefix) and len(items) == len(items.shared) else list(items)
    shared.append(item)
    return _Prefix(shared)


def unshared(value: Any) -> Any:
    """For a result that is also an input, a weight or another result."""
    return value if isinstance(value, list | _Prefix) else copy.deepcopy(on_host(value))


def handed_out(result: Any) -> Any:
    """A sequence as a list that the caller is free to change, items and all."""
    return list(map(_copied, result)) if isinstance(result, list | _Prefix) else result


def _copied(item: Any) -> Any:
    if isinstance(item, np.ndarray):
        return np.array(item, order="C")
    return dict(item) if isinstance(item, dict) else handed_out(item)
