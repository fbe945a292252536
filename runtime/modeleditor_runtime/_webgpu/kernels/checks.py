"""Checks of shapes and attributes. The session adds the node's name to their errors."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from ..tracing.tensors import Tensor, View, normalize_axis

Ints = Sequence[int]
Choice = TypeVar("Choice")


def choose(name: str, value: Any, choices: Mapping[Any, Choice]) -> Choice:
    require_one_of(name, value, *choices)
    return choices[value]


def require_one_of(name: str, value: Any, *choices: Any) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}, but must be one of {', '.join(map(repr, choices))}")


def require_shape(x: Tensor | View | np.ndarray, name: str, shape: Ints) -> None:
    if x.shape != tuple(shape):
        raise ValueError(f"{name} has shape {list(x.shape)}, but must have shape {list(shape)}")


def require_rank(x: Tensor | View, name: str, least: int, most: int | None = None) -> None:
    if x.ndim < least or (most is not None and x.ndim > most):
        wanted = f"at least {least}" if most is None else least if least == most else f"{least} to {most}"
        raise ValueError(f"{name} has rank {x.ndim}, but must have rank {wanted}")


def scalar(x: np.ndarray, name: str) -> Any:
    if x.size != 1:
        raise ValueError(f"{name} must have one element, not {x.size}")
    return x.item()


def single(x: Tensor | View, name: str) -> View:
    """A device tensor of one element, as a scalar."""
    if x.size != 1:
        raise ValueError(f"{name} must have one element, not {x.size}")
    return View(x.view().base, (), (), x.view().offset)


def listed(values: np.ndarray | Iterable[int]) -> list[int]:
    return values.ravel().tolist() if isinstance(values, np.ndarray) else list(values)


def distinct_axes(axes: np.ndarray | Iterable[int], rank: int) -> list[int]:
    result = [normalize_axis(axis, rank) for axis in listed(axes)]
    if len(set(result)) != len(result):
        raise ValueError(f"the axes {listed(axes)} name one twice")
    return result
