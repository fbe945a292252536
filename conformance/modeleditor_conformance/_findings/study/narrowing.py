"""Traces a failure to a narrowed type where no rule on its values does: a shape, a crash, a constant."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..._cases.variants import identical, tensors_of
from ..._oracle.estimate import Array
from ..examining import Examination
from .experiments import Experiments
from .explanations import IN_FLOAT32, IN_INT32, with_changed_operands

_INT32 = np.iinfo(np.int32)


def narrowing_behind(experiments: Experiments) -> str:
    """The explanation whose cause the failure shares, if any."""
    if experiments.failure.verdict != "wrong":
        return ""
    with np.errstate(all="ignore"):
        if _is_rounded_to_float32(experiments.failure):
            return IN_FLOAT32
        return IN_INT32 if _reads_32_bits(experiments) else ""


def _is_rounded_to_float32(failure: Examination) -> bool:
    due, given = map(tensors_of, (failure.subject.expectation.values, failure.outcome.outputs or []))
    pairs = list(zip(due, given, strict=False))
    return any(y.dtype == np.float64 for _, y in pairs) and all(
        identical(x.astype(np.float32).astype(y.dtype) if y.dtype == np.float64 else x, y) for x, y in pairs
    )


def _reads_32_bits(experiments: Experiments) -> bool:
    """It is right once its integers fit int32, and gives the same as before from their low halves alone."""
    changed = []

    def examined(narrow: Callable[[Array], Array]) -> Examination | None:
        def change(x: Array) -> Array:
            if x.dtype.kind not in "iu" or ((x >= _INT32.min) & (x <= _INT32.max)).all():
                return x
            changed.append(x)
            return np.asarray(narrow(x)).astype(x.dtype)

        trial = with_changed_operands(experiments.trial, change)
        return experiments.examine(trial) if changed else None

    fitting = examined(lambda x: np.clip(x.astype(np.float64), -(2**24), 2**24))
    if fitting is None or fitting.verdict != "pass":
        return False
    wrapped = examined(lambda x: x.astype(np.int32))
    return wrapped is not None and identical(wrapped.outcome.outputs, experiments.failure.outcome.outputs)
