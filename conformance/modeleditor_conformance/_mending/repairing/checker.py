"""All that repairing takes from `_check`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from modeleditor import Model
from modeleditor.internal import constant_of, reads, subgraphs, walk
from modeleditor_reports import Check

from ..._cases.trial import Feeds, Trial
from ..._check.checking import Targets, check, open_targets, stand_in_for
from ..._check.feeding.decoding import DEFAULT_STEPS, Decoder, feeds_of_sets
from ..._check.feeding.input_files import Inputs, read_sets
from ..._check.ideal import Compute, Operands, Run, as_declared
from ..._check.outputs import MORE_PRECISE
from ..._check.specimen import Source, Specimen, name_of
from ..._check.untested import UNTESTED
from ..._targets import Target

__all__ = [
    "DEFAULT_STEPS",
    "MORE_PRECISE",
    "UNTESTED",
    "Inputs",
    "Samples",
    "Source",
    "Targets",
    "open_targets",
    "passes",
    "trial_of",
]

_MOST_PASSES = 4  # through a loop's body: the first few, and the last


@dataclass
class Samples:
    """How a model is checked, and on what."""

    original: Model
    targets: list[Target]
    inputs: Inputs | None
    dims: Mapping[str, int]
    steps: int
    seed: int
    tolerance: float | None

    def check(self, model: Model, tell: Callable[[str], object]) -> list[Check]:
        same: dict[str, Any] = {"inputs": self.inputs, "dims": self.dims, "steps": self.steps}
        return check(
            model, self.targets, tolerance=self.tolerance, seed=self.seed, progress=tell, **same
        ).checks

    @functools.cached_property
    def sets(self) -> list[tuple[str, Feeds]]:
        graph = Specimen(self.original).graph
        return feeds_of_sets(graph, read_sets(graph, self.inputs), self.dims, self.seed)

    @property
    def first_feeds(self) -> list[Feeds]:
        return [feeds for _, feeds in self.sets]

    @functools.cached_property
    def feed_sets(self) -> list[Feeds]:
        """With those of a language model's later steps."""
        specimen, found = Specimen(self.original), list(self.first_feeds)
        decoder, stand_in = Decoder.of(specimen.graph), stand_in_for(specimen, self.targets)
        for first in self.first_feeds:
            feeds: Feeds | None = first
            for _ in range(self.steps):
                if decoder and feeds is not None:
                    outputs = Run(specimen.given(feeds), as_declared, stand_in).outputs()
                    named = {
                        name_of(v): x.typed() for v, x in zip(specimen.graph.outputs, outputs, strict=True)
                    }
                    feeds = decoder.next_feeds(feeds, named)
                    found += [] if feeds is None else [feeds]
        return found


def _fed(model: Model, feeds: Feeds) -> Specimen:
    specimen = Specimen(model)
    return specimen.given(
        {name: feeds[name] for name in map(name_of, specimen.graph.inputs) if name in feeds}
    )


def trial_of(model: Model, feeds: Feeds) -> Trial:
    specimen = _fed(model, feeds)
    return specimen.piece(specimen.nodes, specimen.graph.outputs, lambda value: None, {})


def passes(
    model: Model,
    feeds: Feeds,
    targets: Sequence[Target],
    node_name: str,
    keeps: Callable[[str, int], bool],
    *,
    forced: bool,
) -> list[Feeds]:
    """What the nodes beside this one read in the ideal run, for each pass through their graph.

    `keeps` gets each value's name and size. If `forced`, branches that lead there run although not taken.
    """
    specimen = _fed(model, feeds)
    goal = next(node for node in walk(specimen.graph) if node.name == node_name)
    found: list[Feeds] = [{}] if goal.graph is specimen.graph else []

    def enter(body: ir.Graph) -> None:
        if body is goal.graph:
            found[_MOST_PASSES - 1 :] = [{}]

    def step(node: ir.Node, operands: Operands, compute: Compute) -> Any:
        for value in reads(node) if node.graph is goal.graph else ():
            if constant_of(value) is None and value.name not in found[-1]:
                content = run.read(value).typed()
                if keeps(name_of(value), getattr(content, "nbytes", 0)):
                    found[-1][name_of(value)] = content
        for body in subgraphs(node) if forced and node.op_type == "If" else ():
            if goal in walk(body):
                with contextlib.suppress(ValueError):  # it need not fit these inputs
                    run.graph(body, [])
        return as_declared(node, operands, compute)

    run = Run(specimen, step, stand_in_for(specimen, list(targets)))
    run.on_entry = enter
    run.outputs()
    return found
