"""Raises the precision of the nodes for which a model cannot work in its own types."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import onnx_ir as ir

from modeleditor import Model

from ..._check.checking import stand_in_for
from ..._check.specimen import Specimen
from ..halving.narrowing import Narrowing
from ..halving.proving import proven
from ..halving.search import Search
from .checker import Samples

WIDER = {
    ir.DataType.FLOAT16: ir.DataType.FLOAT,
    ir.DataType.BFLOAT16: ir.DataType.FLOAT,
    ir.DataType.FLOAT: ir.DataType.DOUBLE,
}


class Raised(NamedTuple):
    model: Model
    reasons: dict[ir.Node, str]
    errors: dict[str, float]


def narrowest(node: ir.Node) -> ir.DataType | None:
    types = {value.dtype for value in (*node.inputs, *node.outputs) if value}
    return next((dtype for dtype in WIDER if dtype in types), None)


def raise_precision(
    model: Model, narrow: ir.DataType, samples: Samples, tolerance: float, tell: Callable[[str], object]
) -> Raised:
    """The fewest nodes of this type go to a wider one. Raises `ResultsChanged` if even all do not suffice."""
    specimen = Specimen(model)
    narrowing = Narrowing(specimen, narrow, WIDER[narrow], lowers=False)
    stand_in = stand_in_for(specimen, samples.targets)
    search = Search(narrowing, samples.sets, tolerance, samples.steps, stand_in, tell)
    raised, errors = proven(search, samples.targets, tolerance, tell)
    return Raised(raised, {n: search.reasons[n] for n in narrowing.nodes if n in search.reasons}, errors)
