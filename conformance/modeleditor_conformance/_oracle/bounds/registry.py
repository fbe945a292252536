"""The table of bounds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..site import Site

Bound = Callable[[Site], Any]
"""Gives the error allowed in the node's results, with the inputs' errors carried through.

One array or float serves every result; a tuple has an entry for each. NaN counts as `OPEN`.
"""


Substitutes = Callable[[Site], dict[int, Any]]


def _none(site: Site) -> dict[int, Any]:
    return {}


def in_declared_type(index: int) -> Substitutes:
    """For an input whose type has a meaning, so that the kernel must not get it as float64."""
    return lambda site: {i: given.typed() for i, given in site.given([index]).items()}


@dataclass(frozen=True)
class Rule:
    bound: Bound
    computes: bool = True
    """False if floats are only moved or classified, which WGSL's liberties do not touch."""
    substitutes: Substitutes = _none
    """What the kernel gets in place of some inputs."""


RULES: dict[str, Rule] = {}


def bound(*operators: str, computes: bool = True, substitutes: Substitutes = _none) -> Callable[[Any], Any]:
    def register(function: Bound) -> Bound:
        for operator in operators:
            RULES[operator] = Rule(function, computes, substitutes)
        return function

    return register
