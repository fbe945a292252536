"""The values that a model's nodes read when it runs rightly, inside If, Loop and Scan too."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor import Model
from modeleditor.internal import Survey, array_of, constant_of, reads

from ..._cases.trial import Feeds
from ..._errors import ConformanceError
from ..._targets import Target
from .checker import ideal_values

_MOST_ITERATIONS = 4
_SPARE_BYTES = 256 * 2**20  # of values that nobody has asked for yet


class Values:
    def __init__(self, survey: Survey, feed_sets: Sequence[Feeds], targets: Sequence[Target]) -> None:
        self._survey, self._feed_sets, self._targets = survey, feed_sets, targets
        self._runs: dict[ir.Graph, list[Feeds]] = {}
        self._dropped: dict[ir.Graph, set[str]] = {}

    def read_by(self, nodes: Sequence[ir.Node]) -> list[Feeds]:
        """For each time that their graph runs, at least what these nodes read. Constants are left out."""
        graph, wanted = nodes[0].graph, {value.name or "" for node in nodes for value in reads(node)}
        assert graph is not None
        if graph not in self._runs or not wanted.isdisjoint(self._dropped[graph]):
            self._dropped[graph] = set()
            self._runs[graph] = list(self._run(graph, wanted))
        return self._runs[graph]

    def _evaluate(self, graph: ir.Graph, model: Model, feeds: Feeds, wanted: set[str]) -> Feeds:
        found, spare = dict(feeds), _SPARE_BYTES
        for name, value in ideal_values(model, feeds, self._targets):
            spare -= getattr(value, "nbytes", 0)
            if name in wanted or name in feeds or spare >= 0:
                found[name] = value
            else:
                self._dropped[graph].add(name)
        return found

    def _run(self, graph: ir.Graph, wanted: set[str]) -> Iterator[Feeds]:
        survey = self._survey
        if graph is survey.graph:
            yield from (self._evaluate(graph, survey.model, feeds, wanted) for feeds in self._feed_sets)
            return
        owner, body = survey.owners[graph], survey.excerpt(list(graph), list(graph.outputs))
        wanted = wanted | {value.name or "" for value in graph.outputs}
        for outer in _likeliest(owner, graph, self.read_by([owner])):
            # A body that these inputs do not reach may have no result for them.
            with contextlib.suppress(ConformanceError):
                arguments, state = _Arguments(owner, graph, outer), None
                for step in range(_MOST_ITERATIONS):
                    if (given := arguments.at(step, state)) is None:
                        break
                    yield (state := self._evaluate(graph, body, outer | given, wanted))


def _of(value: ir.Value | None, known: Feeds) -> Any:
    if value is None:
        return None
    tensor = constant_of(value) or value.const_value
    return known[value.name] if value.name in known else None if tensor is None else array_of(tensor)


def _likeliest(owner: ir.Node, graph: ir.Graph, runs: list[Feeds]) -> list[Feeds]:
    """The runs that take this branch, or else all: a target may refuse to load a node that never runs."""
    if owner.op_type != "If":
        return runs
    is_first = graph is owner.attributes["then_branch"].value
    return [run for run in runs if bool(_of(owner.inputs[0], run).item()) == is_first] or runs


class _Arguments:
    """What a body is called with."""

    def __init__(self, owner: ir.Node, body: ir.Graph, outer: Feeds) -> None:
        self._owner, self._body = owner, body
        self._given = [_of(value, outer) for value in owner.inputs]

    def at(self, step: int, previous: Feeds | None) -> Feeds | None:
        """None once it is not called again."""
        results = None if previous is None else [_of(value, previous) for value in self._body.outputs]
        kinds = {"If": self._branch, "Loop": self._loop, "Scan": self._scan}
        found = kinds[self._owner.op_type](step, results) if self._owner.op_type in kinds else None
        names = (value.name or "" for value in self._body.inputs)
        return None if found is None else dict(zip(names, found, strict=False))

    def _branch(self, step: int, results: list[Any] | None) -> Iterable[Any] | None:
        return None if step else []

    def _loop(self, step: int, results: list[Any] | None) -> Iterable[Any] | None:
        trips, condition, *carried = [*self._given, None][: max(len(self._given), 2)]
        if results is not None:
            condition, *carried = results[: 1 + len(carried)]
            if not condition.item() or (trips is not None and step >= trips.item()):
                return None
        return [np.array(step, np.int64), np.array(True) if condition is None else condition, *carried]

    def _scan(self, step: int, results: list[Any] | None) -> Iterable[Any] | None:
        attributes = self._owner.attributes
        count = len(self._given) - attributes["num_scan_inputs"].as_int()
        axes, backwards = (
            itertools.chain(attributes.get_ints(name, ()), itertools.repeat(0))
            for name in ("scan_input_axes", "scan_input_directions")
        )
        rows = [np.moveaxis(x, next(axes), 0)[:: 1 - 2 * next(backwards)] for x in self._given[count:]]
        if len(self._given) != len(self._body.inputs) or step >= len(rows[0]):
            return None
        return [*(results or self._given)[:count], *(row[step, ...] for row in rows)]
