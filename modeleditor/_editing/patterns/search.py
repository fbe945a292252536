"""What one attempt to fit a pattern has bound so far, and where it came closest."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from modeleditor._building.building import Builder
from modeleditor._graph.graphs import node_label

# Authors and exporters round a constant such as sqrt(2 / pi) after seven digits, each in their own way.
_DEFAULT_RTOL = 1e-6


class Tolerance(NamedTuple):
    relative: float
    absolute: float


class Site(NamedTuple):
    """A value where a pattern meets it: as an input of `reader`, or as the result of the whole match."""

    value: ir.Value | None
    reader: ir.Node | None = None
    position: int = 0
    tolerance: Tolerance | None = None

    def __str__(self) -> str:
        name = "" if self.value is None else f" ({self.value.name!r})"
        if self.reader is None:
            return f"the result{name}"
        return f"input {self.position}{name} of {node_label(self.reader)}"


class Fit(NamedTuple):
    nodes: tuple[ir.Node, ...] = ()  # outermost first, and again each time that the pattern meets one
    captures: Mapping[str, Any] = {}
    unshared: tuple[ir.Node, ...] = ()
    steps: int = 0  # how much of the pattern has fitted

    def advanced(self) -> Fit:
        return self._replace(steps=self.steps + 1)


@dataclasses.dataclass
class Search:
    builder: Builder
    as_match: Callable[[Fit], Any]  # what a condition is given
    reasons: list[Callable[[], str]] = dataclasses.field(default_factory=list)
    _furthest: float = -1

    def miss(self, fit: Fit, reason: Callable[[], str], *, narrowly: bool = False) -> None:
        """Keep the reasons of the attempts that got furthest. Few are ever read, so they are worded late."""
        progress = fit.steps + narrowly / 2
        if progress > self._furthest:
            self._furthest, self.reasons = progress, []
        if progress == self._furthest:
            self.reasons.append(reason)


def equal(actual: Any, wanted: Any, tolerance: Tolerance | None) -> bool:
    """Floats are equal if `wanted` rounds to what is stored, or lies within the tolerance of it."""
    stored, exact = np.asarray(actual), np.asarray(wanted)
    if stored.dtype == np.float64 and not isinstance(actual, np.ndarray):
        stored = stored.astype(np.float32)  # as attributes are
    if stored.shape != exact.shape:
        return False
    is_float = "float" in stored.dtype.name
    if not is_float or exact.dtype.kind not in "iuf":
        return np.array_equal(stored, exact)
    with np.errstate(all="ignore"):
        wide = exact.astype(np.float64)
        relative, absolute = tolerance or (np.where(wide == np.round(wide), 0, _DEFAULT_RTOL), 0)
        near = np.isclose(stored.astype(np.float64), wide, relative, absolute, equal_nan=True)
        return bool((near | (stored == exact.astype(stored.dtype))).all())


def shown(content: Any) -> str:
    if isinstance(content, np.ndarray):
        return np.array2string(content, separator=", ", threshold=8, precision=9)
    return repr(content)
