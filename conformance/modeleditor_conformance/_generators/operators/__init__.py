"""Cases of one node, one family of operators to a file."""

from ..arrays import ANY, FINITE, MODERATE, ORDERED, TAME
from ..choices import Shape, replaced
from ..draft import Draft
from ..registry import generator

__all__ = ["ANY", "FINITE", "MODERATE", "ORDERED", "TAME", "Draft", "Shape", "generator", "replaced"]
