"""The values that a model's nodes read when it runs rightly, inside If, Loop and Scan too."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from modeleditor.internal import Survey, reads

from ..._cases.trial import Feeds
from ..._targets import Target
from .checker import passes

_SPARE_BYTES = 256 * 2**20  # of values that nobody has asked for yet


class Values:
    def __init__(self, survey: Survey, feed_sets: Sequence[Feeds], targets: Sequence[Target]) -> None:
        self._model, self._feed_sets, self._targets = survey.model, feed_sets, targets
        self._found: dict[ir.Graph | None, tuple[list[Feeds], set[str]]] = {}

    def read_by(self, nodes: Sequence[ir.Node]) -> list[Feeds]:
        """For each time that their graph runs, at least what these nodes read. Weights are left out."""
        graph, wanted = nodes[0].graph, {value.name or "" for node in nodes for value in reads(node)}
        if graph not in self._found or not wanted.isdisjoint(self._found[graph][1]):
            self._found[graph] = self._run(nodes[0].name or "", wanted)
        return self._found[graph][0]

    def _run(self, node_name: str, wanted: set[str]) -> tuple[list[Feeds], set[str]]:
        """The passes, and the names that they lack."""
        spare, dropped = _SPARE_BYTES, set[str]()

        def keeps(name: str, size: int) -> bool:
            nonlocal spare
            spare -= 0 if name in wanted else size
            if name not in wanted and spare < 0:
                dropped.add(name)
            return name not in dropped

        def run(*, forced: bool) -> list[Feeds]:
            sets = (
                passes(self._model, x, self._targets, node_name, keeps, forced=forced)
                for x in self._feed_sets
            )
            return [one for each in sets for one in each]

        # A target may refuse to load a node that these inputs never reach.
        return run(forced=False) or run(forced=True), dropped
