"""Keeps results apart from weights, feeds and each other, while copying as few as possible."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


def read_only(value: Any) -> Any:
    """A view that cannot be written to. Views of it inherit that, which marks them as shared."""
    if isinstance(value, list):
        return [read_only(item) for item in value]
    if isinstance(value, np.ndarray):
        value = value.view(np.ndarray)
        value.flags.writeable = False
    return value


def owned_outputs(outputs: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
    """The outputs as contiguous, writable arrays whose memory nothing else refers to."""
    taken: set[int] = set()
    _note_owners(inputs, taken)
    return [_owned(value, taken) for value in outputs]


def _note_owners(values: Iterable[Any], taken: set[int]) -> None:
    for value in values:
        if isinstance(value, np.ndarray):
            taken.add(id(_owner(value)))
        elif isinstance(value, list):
            _note_owners(value, taken)


def _owner(array: np.ndarray) -> np.ndarray:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _owned(value: Any, taken: set[int]) -> Any:
    if isinstance(value, list):
        return [_owned(item, taken) for item in value]
    if isinstance(value, dict):
        return dict(value)
    if not isinstance(value, np.ndarray):
        return value
    owner, flags = _owner(value), value.flags
    is_private = owner.base is None and id(owner) not in taken and flags.writeable
    # A small view would keep a large buffer alive.
    if is_private and flags.c_contiguous and owner.nbytes <= 2 * value.nbytes + 64:
        taken.add(id(owner))
        return value
    return np.array(value, order="C")
