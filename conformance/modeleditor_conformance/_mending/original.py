"""The original model as the judge: what it gives for some inputs, and what it cannot speak of."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

import modeleditor_runtime as rt
from modeleditor import Model
from modeleditor.internal import find_schema, walk

from .._cases.trial import Feeds
from .._check.ideal import ideal_run, random_values
from .._check.specimen import Specimen, name_of
from .._errors import ConformanceError
from .closeness import difference, layout_of

RUN_ERRORS = (rt.Error, MemoryError)

_JITTER_ROUNDINGS = 2
# One for each pair of evaluations. Among many near-ties, those that another rounding flips are not the ones
# that a slight jitter does, and in a quantised network one flip moves everything after it.
_BOOSTS_AT_JUMPS = (1, 16, 64)
_NAMES_SHOWN = 6


class Undecided(Exception):
    """An output differs, but there is no telling whether rounding explains it."""


def some_outputs(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return f"output{'s' * (len(names) > 1)} {', '.join(map(repr, names[:_NAMES_SHOWN]))}{more}"


def plain_session(model: Model) -> rt.InferenceSession:
    """Unoptimised, since sessions share rules with the simplifier. It copies no weights."""
    options = rt.SessionOptions()
    options.graph_optimization_level = rt.GraphOptimizationLevel.ORT_DISABLE_ALL
    return rt.InferenceSession(model, options, [("cpu", {"pack_weights": 0})])


@dataclass
class Sample:
    """One run of the original."""

    feeds: Feeds
    outputs: dict[str, Any]
    jittered: list[dict[str, Any]] = field(default_factory=list)
    """The oracle's outputs under other roundings. They are slow, and so made only on doubt."""


class Original:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.specimen = specimen = Specimen(model)
        names = [value.name for value in model.outputs]
        random = random_values(specimen)
        foreign = {node: kinds for node in specimen.nodes if (kinds := self._foreign_operators(node))}
        beyond = specimen.downstream(foreign.__contains__)
        self.unverifiable = {name: "it depends on a random draw" for name in names if name in random}
        """Why, by output."""
        operators = ", ".join(sorted(set().union(*foreign.values())))
        self.unverifiable |= {name: f"the runtime cannot run {operators}" for name in names if name in beyond}
        self.names = [name for name in names if name not in self.unverifiable]
        """The outputs that are compared."""
        self.is_partial = bool(foreign or self.unverifiable)
        fed = {value for value in specimen.graph.inputs if value.const_value is None}
        self.variable = {*map(name_of, fed)} | specimen.downstream(
            lambda node: not fed.isdisjoint(specimen.reads[node]), apart_from=("Shape", "Size")
        )
        """The values that the inputs' elements reach, and not only their shapes."""
        self._runner: Runner | None = None

    def _foreign_operators(self, node: ir.Node) -> set[str]:
        opsets = self.specimen.opsets
        return {
            f"{inner.domain}.{inner.op_type}".lstrip(".")
            for inner in walk([node])
            if find_schema(inner.op_type, inner.domain, opsets.get(inner.domain, 1)) is None
        }

    def runner(self, model: Model) -> Runner:
        """For the compared outputs of this model or of one that is to replace it."""
        return Runner(model.extract(outputs=self.names) if self.is_partial else model)

    def start(self) -> Runner:
        """Raises `rt.Error` if the runtime cannot run the model."""
        self._runner = self._runner or self.runner(self.model)
        return self._runner

    def sample(self, feeds: Feeds) -> Sample:
        return Sample(feeds, self.start().run(feeds))

    def difference(self, sample: Sample, name: str, actual: Any) -> str | None:
        """How an output differs from the sample's by more than rounding, or None. May raise `Undecided`."""
        expected, nodes = sample.outputs[name], len(self.specimen.nodes)
        while True:
            jittered = [outputs[name] for outputs in sample.jittered if name in outputs]
            found = difference(expected, actual, nodes, jittered)
            if found is None or len(sample.jittered) == 2 * len(_BOOSTS_AT_JUMPS):
                break
            # Only elements can move a shape by rounding.
            if layout_of(expected) != layout_of(actual) and not self.has_chosen_size(name):
                return found
            try:
                sample.jittered += self._jittered_pair(sample)
            except ConformanceError:
                return found
        if found and any(layout_of(other) != layout_of(expected) for other in jittered):
            raise Undecided("rounding decides its shape on these inputs")
        return found

    def has_chosen_size(self, name: str) -> bool:
        """Whether elements may decide this value's shape, as in a list of detections."""
        choosing = ("Compress", "If", "Loop", "NonMaxSuppression", "NonZero", "Unique")
        return name in self.specimen.downstream(lambda node: node.op_type in choosing)

    def _jittered_pair(self, sample: Sample) -> list[dict[str, Any]]:
        """In opposite directions, so that a near-tie falls each way."""
        specimen = Specimen(self.model.extract(outputs=self.names)) if self.is_partial else self.specimen
        specimen.feeds = sample.feeds
        turn = len(sample.jittered) // 2
        runs = (
            ideal_run(specimen, jitter=sign * _JITTER_ROUNDINGS, seed=turn, at_jumps=_BOOSTS_AT_JUMPS[turn])
            for sign in (1, -1)
        )
        return [{name_of(v): result for v, result in run if v.name in sample.outputs} for run in runs]


class Runner:
    """Runs a model on those of the feeds that it takes."""

    def __init__(self, model: Model) -> None:
        self._session = session = plain_session(model)
        self._inputs = {
            entry.name for entry in (*session.get_inputs(), *session.get_overridable_initializers())
        }
        self._outputs = [entry.name for entry in session.get_outputs()]

    def run(self, feeds: Feeds) -> dict[str, Any]:
        outputs = self._session.run(None, {name: feeds[name] for name in feeds if name in self._inputs})
        return dict(zip(self._outputs, outputs, strict=True))
