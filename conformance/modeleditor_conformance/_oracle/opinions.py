"""Guards a target against a fault in a definition, by asking the runtime's kernel and onnx.reference."""

from __future__ import annotations

from typing import Any

import numpy as np

from .bounds import rule_for
from .estimate import Estimate, distance, magnitude, map_tensors
from .evaluators import Evaluator, by_definition, by_reference
from .rulings import find_ruling
from .site import Site

MOST_ELEMENTS = 20_000
"""Some of the reference's operators loop in Python."""

# Meaning is in question here, not rounding, and parts of the reference compute in float32.
_RELATIVE_SLACK = 1e-5


def opinion_of(evaluator: Evaluator, site: Site) -> list[Any] | None:
    """The node's results by another evaluator; None if that raises."""
    values = dict(enumerate(site.values)) | rule_for(site.operator).substitutes(site)
    try:
        # Copies, since a faulty kernel may write into its inputs.
        results = evaluator(site.node, [map_tensors(np.copy, value) for value in values.values()])
    except Exception:
        return None
    return [map_tensors(np.asarray, result) for result in results]


def find_dispute(site: Site, ours: list[Estimate], kernel: list[Any] | None) -> str | None:
    """How the definition is outvoted: the kernel and the reference agree with each other, and not with it."""
    if site.evaluator is not by_definition or kernel is None or site.shape_open or site.undefined:
        return None
    if _size(site.values) + _size(site.results) > MOST_ELEMENTS:
        return None
    if not difference(site, ours, site.results, kernel) or find_ruling(site):
        return None
    reference = opinion_of(by_reference, site)
    if reference is None or difference(site, ours, kernel, reference):
        return None
    found = difference(site, ours, site.results, reference)
    return found and f"{site.node}: its definition and onnx.reference, with the CPU kernel, differ in {found}"


def difference(site: Site, estimates: list[Estimate], first: list[Any], second: list[Any]) -> str | None:
    """Where two opinions are further apart than the estimates' bounds."""
    for index, (output, estimate, a, b) in enumerate(
        zip(site.node.outputs, estimates, first, second, strict=True)
    ):
        if estimate.may_be_flat:
            a, b = np.atleast_2d(a, b)
        if output and output.name and (found := _difference(a, b, estimate.value, estimate.error)):
            return f"output {index}: {found}"
    return None


def _size(value: Any) -> int:
    return sum(map(_size, value)) if isinstance(value, list) else getattr(value, "size", 0)


def _difference(a: Any, b: Any, bounded: Any, error: Any) -> str | None:
    if isinstance(a, list) and isinstance(b, list):
        if len(a) != len(b):
            return f"{len(a)} items against {len(b)}"
        errors = error if isinstance(error, list) and len(error) == len(a) else [0.0] * len(a)
        return next(filter(None, map(_difference, a, b, errors, errors)), None)
    if not isinstance(a, np.ndarray) or not isinstance(b, np.ndarray):
        return None if type(a) is type(b) and a == b else f"{a!r:.80} against {b!r:.80}"
    if a.shape != b.shape:
        return f"shape {list(a.shape)} against {list(b.shape)}"
    if (a.dtype.kind in "OU") != (b.dtype.kind in "OU"):
        return f"type {a.dtype} against {b.dtype}"
    gap, error = distance(a, b), error if np.shape(bounded) == a.shape else 0.0
    disagree = gap > error
    if disagree.any() and a.dtype.kind == "f":
        disagree = gap > error + _RELATIVE_SLACK * magnitude(a).max() + np.finfo(np.float32).tiny
    if not disagree.any():
        return None
    at = tuple(np.argwhere(disagree)[0].tolist())
    return f"{a[at]} against {b[at]} at {list(at)}"
