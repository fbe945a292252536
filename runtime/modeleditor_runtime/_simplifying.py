"""The editor's simplifier, folding with the plain NumPy kernels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from modeleditor import Model
from modeleditor.internal import simplify_with

from ._graph.lowering import find_kernel


def simplified(model: Model, *, skip: Collection[str] = ()) -> tuple[Model, Counter[str]]:
    """A new model that shares the untouched weights, and how often each rule fired. `skip` names rules."""
    return simplify_with(model, find_kernel, skip)
