"""Recorded decisions for the cases in which onnx.reference disagrees with the oracle, and is wrong.

A ruling covers one operator under one condition, and cites that operator's specification.
Where the specification decides nothing, the operator's bound leaves the result open instead.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from .site import Site


@dataclass(frozen=True)
class Ruling:
    operator: str
    applies: Callable[[Site], object]
    specification: str
    """Words of the operator's specification."""
    reference: str
    """What onnx.reference does instead."""


RULINGS: list[Ruling] = []


def find_ruling(site: Site) -> Ruling | None:
    return next((r for r in RULINGS if r.operator == site.operator and r.applies(site)), None)
