"""The error that each operator may make, one family to a module."""

import importlib
import pkgutil

from .probing import probe
from .registry import RULES, Rule

for _family in pkgutil.iter_modules(__path__):  # Importing a family registers its rules.
    importlib.import_module(f"{__name__}.{_family.name}")

_DEFAULT = Rule(probe)


def rule_for(operator: str) -> Rule:
    return RULES.get(operator, _DEFAULT)
