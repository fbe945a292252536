"""Tests ONNX backends with generated models, finds what is wrong with your own, and mends it."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._cases.case import Case
    from ._cases.trial import Variation
    from ._check.checking import check
    from ._errors import ConformanceError, NotRepairable, ResultsChanged, TargetUnavailable
    from ._generators import cases, labels
    from ._mending.halving.converting import Conversion, convert
    from ._mending.repairing.repairing import Change, Repair, repair
    from ._mending.simplifying import Simplification, simplify
    from ._targets import Outcome, Target, open_target
    from ._testing import assert_conforms, variations

__all__ = [
    "Case",
    "Change",
    "ConformanceError",
    "Conversion",
    "NotRepairable",
    "Outcome",
    "Repair",
    "ResultsChanged",
    "Simplification",
    "Target",
    "TargetUnavailable",
    "Variation",
    "assert_conforms",
    "cases",
    "check",
    "convert",
    "labels",
    "open_target",
    "repair",
    "simplify",
    "variations",
]

# The command line and every target's worker import this package, and need little of it.
_MODULES = {
    "_cases.case": ("Case",),
    "_cases.trial": ("Variation",),
    "_check.checking": ("check",),
    "_errors": ("ConformanceError", "NotRepairable", "ResultsChanged", "TargetUnavailable"),
    "_generators": ("cases", "labels"),
    "_mending.halving.converting": ("Conversion", "convert"),
    "_mending.repairing.repairing": ("Change", "Repair", "repair"),
    "_mending.simplifying": ("Simplification", "simplify"),
    "_targets": ("Outcome", "Target", "open_target"),
    "_testing": ("assert_conforms", "variations"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
