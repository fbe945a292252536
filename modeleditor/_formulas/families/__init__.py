"""The formulas, one family of operators to a file. Every file here is found and imported."""

from modeleditor._formulas.registry import ALL_FLOATS, FLOATS, formula
from modeleditor._formulas.terms import Ops, Size, Term, cover, require, require_shape

__all__ = ["ALL_FLOATS", "FLOATS", "Ops", "Size", "Term", "cover", "formula", "require", "require_shape"]
