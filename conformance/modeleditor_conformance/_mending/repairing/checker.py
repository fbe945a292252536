"""All that repairing takes from `_check`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from modeleditor import Model

from ..._cases.trial import Feeds, Trial
from ..._check.checking import check
from ..._check.ideal import ideal_run
from ..._check.inputs import Inputs, make_feeds
from ..._check.specimen import Source, Specimen
from ..._errors import ConformanceError
from ..._targets import Target

__all__ = ["Inputs", "Source", "check", "feed_sets", "ideal_values", "trial_of"]


def feed_sets(model: Model, inputs: Inputs | None, dims: Mapping[str, int], seed: int) -> list[Feeds]:
    """Those that `check` runs the model on."""
    return [make_feeds(Specimen(model).graph, inputs, dims, seed)]


def _fed(model: Model, feeds: Feeds) -> Specimen:
    specimen = Specimen(model)
    specimen.feeds = {value.name: feeds[value.name] for value in specimen.graph.inputs if value.name in feeds}
    return specimen


def trial_of(model: Model, feeds: Feeds) -> Trial:
    specimen = _fed(model, feeds)
    return specimen.piece(specimen.nodes, specimen.graph.outputs, lambda value: None, {})


def ideal_values(model: Model, feeds: Feeds, targets: Sequence[Target]) -> Iterator[tuple[str, Any]]:
    """The main graph's inputs and results, by name. A target computes what the oracle has no kernel for."""
    specimen = _fed(model, feeds)

    def stand_in(node: ir.Node, live: dict[ir.Value, Any]) -> list[Any]:
        wanted = [value for value in node.outputs if value.name]
        trial = specimen.piece([node], wanted, live.__getitem__, {})
        for target in targets:
            if (outputs := target.attempt(trial).outputs) is not None:
                return list(map(dict(zip(wanted, outputs, strict=False)).get, node.outputs))
        raise ConformanceError(f"neither the oracle nor any target computes node {node.name!r}")

    yield from specimen.feeds.items()
    for value, result in ideal_run(specimen, stand_in=stand_in):
        if value.graph is specimen.graph:
            yield value.name or "", result
