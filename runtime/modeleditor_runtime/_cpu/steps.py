"""A node as a call on numbered slots."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

Vouch = Callable[[Sequence[Any], Any], bool]
"""Takes a call's operands and its result, and tells whether it only launched kernels and made views."""


class Bound(NamedTuple):
    kernel: Callable[..., Any]
    vouch: Vouch | None = None
    deciding: Sequence[int] = ()
    """The inputs whose values decide what it launches, or which view it makes."""


class Step(NamedTuple):
    kernel: Callable[..., Any]
    read: Callable[[list[Any]], Sequence[Any]]
    targets: tuple[int, ...]
    released: tuple[int, ...]
    position: int
    sources: Sequence[int] = ()
    vouch: Vouch | None = None
    deciding: Sequence[int] = ()
    """As slots."""
    stretch: Any = None
    """If it has one, that runs in its place."""
