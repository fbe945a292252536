"""The error that each operator may make, one family to a module."""

from . import (  # noqa: F401  (importing a family registers its rules)
    arithmetic,
    composites,
    conversion,
    functions,
    movement,
    normalization,
    order,
    probing,
    resize,
    signals,
    sums,
)
from .registry import RULES, Rule

_DEFAULT = Rule(probing.probe)


def rule_for(operator: str) -> Rule:
    return RULES.get(operator, _DEFAULT)
