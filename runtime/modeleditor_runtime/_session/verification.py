"""The `verify` option's comparison: a coarse guard for whole models. `modeleditor check` is the fine one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from .._errors import VerificationFailed
from .._interface.provider import on_host

_LEAST_TOLERANCE = 1e-3
_STEPS_ALLOWED = 16


def verify(
    names: Sequence[str], actual: Sequence[Any], expected: Sequence[Any], tolerance: float | None
) -> None:
    for name, got, wanted in zip(names, actual, expected, strict=True):
        if (difference := _difference(on_host(got), wanted, tolerance)) is not None:
            raise VerificationFailed(
                f"output {name!r} is not the CPU's: {difference}. `modeleditor check` finds the node"
            )


def _difference(got: Any, wanted: Any, tolerance: float | None) -> str | None:
    if isinstance(wanted, dict):
        if got.keys() != wanted.keys():
            return "other keys"
        return _difference(np.array([got[key] for key in wanted]), np.array(list(wanted.values())), tolerance)
    if isinstance(wanted, list):
        if len(got) != len(wanted):
            return f"{len(got)} items against {len(wanted)}"
        return next(
            filter(None, (_difference(a, b, tolerance) for a, b in zip(got, wanted, strict=True))), None
        )
    if wanted is None or got is None:
        return None if got is wanted else "only one of them is empty"
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        return f"{got.dtype}{list(got.shape)} against {wanted.dtype}{list(wanted.shape)}"
    if "float" in wanted.dtype.name:
        usual = max(_LEAST_TOLERANCE, _STEPS_ALLOWED * float(ml_dtypes.finfo(wanted.dtype).eps))
        share = usual if tolerance is None else tolerance
        got, wanted = got.astype(np.float64), wanted.astype(np.float64)
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        wrong = ~np.isclose(got, wanted, rtol=0, atol=share * largest, equal_nan=True)
    else:
        wrong = np.asarray(got != wanted)
    if not wrong.any():
        return None
    first = tuple(np.argwhere(wrong)[0].tolist())
    return (
        f"{wrong.sum()} of {wrong.size} elements, first {got[first]} against {wanted[first]} at {list(first)}"
    )
