"""Raises the precision of the nodes for which a model cannot work in its own types."""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from modeleditor import Model

from ..._cases.trial import Feeds
from ..._check.ideal import StandIn
from ..._check.meaning import default_tolerance
from ..._check.specimen import Specimen
from .narrowing import Narrowing
from .search import Search

WIDER = {"float16": ir.DataType.FLOAT, "bfloat16": ir.DataType.FLOAT, "float32": ir.DataType.DOUBLE}


def raise_precision(
    specimen: Specimen,
    dtype: str,
    sets: list[tuple[str, Feeds]],
    steps: int,
    stand_in: StandIn | None,
    tell: Callable[[str], object],
) -> tuple[Model, dict[ir.Node, str]]:
    """The model with the fewest nodes of `dtype` in a wider type, and why each is."""
    narrow = next(
        kind
        for kind in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16, ir.DataType.FLOAT)
        if kind.numpy() == dtype
    )
    narrowing = Narrowing(specimen, narrow, WIDER[dtype], lowers=False)
    search = Search(narrowing, sets, default_tolerance(specimen), steps, stand_in, tell)
    search.settle()
    reasons = {node: search.reasons[node] for node in narrowing.nodes if node in search.reasons}
    return narrowing.build(search.kept), reasons
