"""Keeps results apart from weights, feeds and each other, while copying as few as possible."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np


def owned_outputs(outputs: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
    """The tensors as contiguous, writable arrays whose memory no other tensor refers to.

    Sequences go on sharing their items until the run ends. An item that is taken out is read-only.
    """
    taken, owned = set(), []
    for value in inputs:
        if isinstance(value, np.ndarray):
            taken.add(id(value if value.base is None else owner_of(value)))
    for value in outputs:
        if type(value) is np.ndarray and value.base is None and id(value) not in taken and value.flags.carray:
            taken.add(id(value))
            owned.append(value)
        else:
            owned.append(_owned(value, taken))
    return owned


def compact(array: np.ndarray) -> np.ndarray:
    return array if _fills(array, owner_of(array)) else array.copy()


def _fills(array: np.ndarray, owner: np.ndarray) -> bool:
    """A small view would keep a large buffer alive."""
    return owner.nbytes <= 2 * array.nbytes + 64


def owner_of(array: np.ndarray) -> np.ndarray:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _owned(value: Any, taken: set[int]) -> Any:
    if isinstance(value, dict):
        return dict(value)
    if not isinstance(value, np.ndarray):
        return value
    owner, flags = owner_of(value), value.flags
    is_private = owner.base is None and id(owner) not in taken and flags.writeable
    if is_private and flags.c_contiguous and _fills(value, owner):
        taken.add(id(owner))
        return value
    return np.array(value, order="C")
