"""Following the batch from the inputs through a model, its subgraphs and its functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence

import onnx_ir as ir

from modeleditor._editing.sizes.batching.lifting import reduces_all
from modeleditor._editing.sizes.batching.placing import Choice, Way
from modeleditor._editing.sizes.batching.repeating import can_repeat
from modeleditor._editing.sizes.batching.reshaping import moves
from modeleditor._editing.sizes.batching.sample import Arithmetic, Blocked, Doubt, Place, Sample
from modeleditor._editing.sizes.batching.ways import Site, filling, ways
from modeleditor._editing.sizes.batching.writing import Writer
from modeleditor._editing.sizes.search import Axis
from modeleditor._graph.graphs import reads, subgraphs

_Put = Callable[[Writer, ir.Value], None]


def measures(node: ir.Node) -> bool:
    return node.op_type in ("Shape", "Size") and not node.domain


class Following:
    """Notes each value that has the batch with the places that it can have, the likeliest first."""

    def __init__(self, sample: Sample, axes: Collection[Axis], *, moving: bool) -> None:
        self.sample = sample
        self._moving = moving  # whether a Reshape may move the batch past other axes
        self.places = {value: [Place(axis)] for value, axis in axes}
        self.choices: list[Choice] = []
        # In execution order: the nodes, and each value that a call hands into or out of a function.
        self.steps: list[ir.Node | tuple[ir.Value, ir.Value]] = []
        self.calls: set[ir.Node] = set()
        self.entered: set[ir.Graph] = set()
        self.skipped: list[ir.Graph] = []  # branches that are never taken
        self._arithmetic = Arithmetic(sample)  # at the likeliest places, so it only guides preferences
        self._graph(sample.stage.model.graph)

    def _graph(self, graph: ir.Graph) -> None:
        self.entered.add(graph)
        for node in graph:
            self._node(node)

    def _add(self, node: ir.Node, found: list[Way], results: Sequence[ir.Value]) -> None:
        self.choices.append(Choice(node, found))
        for value in results:
            if value in found[0].places:
                self.places[value] = list(dict.fromkeys(way.places[value] for way in found))

    def _node(self, node: ir.Node) -> None:
        stage = self.sample.stage
        self.steps.append(node)
        if error := next(filter(None, (trial.failures.get(node) for trial in self.sample.trials)), None):
            reason = f"fails already, or at the sizes tried for the other free dimensions ({error})"
            # A Reshape has a size built in. Elsewhere the free dimensions may just have to suit one another.
            raise Blocked(node, reason, Doubt.PURPOSE if node.op_type == "Reshape" else Doubt.UNKNOWN)
        given = reads(node)
        batched = [value for value in given if value in self.places]
        if not batched and self._arithmetic.changed.keys().isdisjoint(given):
            return
        if stage.call(node) is None:
            if node.op_identifier() not in stage.model.functions:
                raise Blocked(node, "is not known to keep samples apart", Doubt.UNKNOWN)
            self._call(node)
        elif subgraphs(node):
            self._control_flow(node)
        elif batched and measures(node):
            if not self._arithmetic.follow(node, self.places[batched[0]][0]):
                raise Blocked(node, "measures a value whose sizes only a run shows")
        elif batched or not self._arithmetic.follow(node, None):
            self._operator(node)

    def _operator(self, node: ir.Node) -> None:
        sample, site = self.sample, Site(node, self.places, self._arithmetic)
        if not site.batched:
            if found := filling(site):
                self._add(node, found, node.outputs)
            return
        for value in (*site.inputs, *node.outputs):
            if value and value.name and not sample.has_rank(value):
                doubt = Doubt.UNKNOWN if node.domain else Doubt.PURPOSE
                raise Blocked(node, f"has {value.name!r}, whose rank is not known", doubt)
        if any(v and v not in self.places and sample.facts(v)[0].random for v in site.inputs):
            raise Blocked(node, "would repeat random numbers that are drawn for the old size")
        if found := [*ways(site), *(moves(site) if self._moving else ())]:
            self._add(node, found, node.outputs)
            return
        index, (place, *_) = next(iter(site.batched.items()))
        name, is_alone = site.value(index).name, sample.is_alone(site.value(index), place)
        where = f"axis {place.axis} of {name!r}{'' if is_alone else ', into which they were flattened'}"
        doubt = Doubt.PURPOSE if is_alone and not reduces_all(site) else Doubt.NONE
        raise Blocked(node, f"does not treat the samples apart and alike along {where}", doubt)

    def _call(self, node: ir.Node) -> None:
        body = self.sample.stage.body(node)
        self.calls.add(node)
        for outer, inner in zip(node.inputs, body.inputs, strict=False):
            if outer is not None:
                self._hand_over(node, outer, inner)
        self._graph(body)
        for inner, outer in zip(body.outputs, node.outputs, strict=False):
            self._hand_over(node, inner, outer)

    def _hand_over(self, node: ir.Node, source: ir.Value, target: ir.Value) -> None:
        self.steps.append((source, target))
        if source in self._arithmetic.changed:
            self._arithmetic.changed[target] = self._arithmetic.changed[source]
        if source in self.places:
            self._link(node, source, target)

    def _link(
        self, node: ir.Node, source: ir.Value, target: ir.Value, *, removed: int = -1, added: int = -1
    ) -> None:
        """The target is the source, less an axis that is scanned or with one that stacks."""
        found = []
        for place in self.places[source]:
            axis = place.axis - (0 <= removed < place.axis) + (0 <= added <= place.axis)
            if place.axis != removed:
                found.append(Way({source: place, target: place._replace(axis=axis)}))
        if not found:
            raise Blocked(node, f"steps through the samples of {source.name!r}")
        if not self.sample.has_rank(target):
            raise Blocked(node, f"has {target.name!r}, whose rank is not known")
        self._add(node, found, [target])

    def _feed(self, node: ir.Node, source: ir.Value, target: ir.Value, put: _Put) -> None:
        """Make one of the values that a batched target is taken from agree with it."""
        sample = self.sample
        if sample.sizes(source) != sample.sizes(target):
            raise Blocked(node, f"gives {target.name!r} more than one shape")

        def repeat(place: Place, writer: Writer) -> None:
            put(writer, writer.spread(source, place, sample.sizes(source)[place.axis]))

        if source in self.places:
            found = [Way({source: p, target: p}) for p in self.places[target] if p in self.places[source]]
        else:
            repeatable = [place for place in self.places[target] if can_repeat(sample, source, place)]
            found = [Way({target: place}, functools.partial(repeat, place)) for place in repeatable]
        if not found:
            raise Blocked(node, f"has the batch on different axes in {source.name!r} and {target.name!r}")
        self._add(node, found, [])

    def _control_flow(self, node: ir.Node) -> None:
        if node.op_type == "If":
            self._require_shared(node, node.inputs)
            self._if(node)
        elif node.op_type == "Loop":
            self._loop(node)
        elif node.op_type == "Scan" and self.sample.stage.model.opset_imports[""] > 8:
            self._scan(node)
        else:
            raise Blocked(node, "is not known to keep samples apart")

    def _require_shared(self, node: ir.Node, deciding: Sequence[ir.Value | None]) -> None:
        for value in deciding:
            if value in self.places:
                raise Blocked(
                    node, f"is decided by {value.name!r}, which differs between samples", Doubt.NONE
                )

    def _if(self, node: ir.Node) -> None:
        branches = [node.attributes[name].value for name in ("then_branch", "else_branch")]
        assert node.inputs[0] is not None
        if condition := self.sample.elements(node.inputs[0]):
            self.skipped.append(branches.pop(bool(condition[0])))
        for branch in branches:
            self._graph(branch)
        for index, result in enumerate(node.outputs):
            sources = [branch.outputs[index] for branch in branches if branch.outputs[index] in self.places]
            if sources:
                self.places[result] = self.places[sources[0]]
                for branch in branches:
                    self._feed(node, branch.outputs[index], result, _into_result(branch, index))

    def _loop(self, node: ir.Node) -> None:
        body, count = subgraphs(node)[0], len(node.inputs[2:])
        self._carry(node, count, inputs=2, results=1)
        self._require_shared(node, [*node.inputs[:2], body.outputs[0]])
        for step, stack in zip(body.outputs[1 + count :], node.outputs[count:], strict=False):
            if step in self.places:
                self._link(node, step, stack, added=0)

    def _scan(self, node: ir.Node) -> None:
        body, site = subgraphs(node)[0], Site(node, self.places, self._arithmetic)
        count = len(node.inputs) - site.attribute("num_scan_inputs")
        for index in range(count, len(node.inputs)):
            if index in site.batched:
                axis = site.attribute("scan_input_axes", [0] * len(node.inputs))[index - count]
                self._link(node, site.value(index), body.inputs[index], removed=axis % site.ranks[index])
        self._carry(node, count, inputs=0, results=0)
        for index, (step, stack) in enumerate(zip(body.outputs[count:], node.outputs[count:], strict=False)):
            if step in self.places:
                axis = site.attribute("scan_output_axes", [0] * len(node.outputs))[index]
                self._link(node, step, stack, added=axis % (len(self.sample.sizes(step)) + 1))

    def _carry(self, node: ir.Node, count: int, *, inputs: int, results: int) -> None:
        """Follow a body whose carried values start at these positions among its inputs and its results."""
        body = subgraphs(node)[0]
        if any(not trial.unsteady.isdisjoint(body.outputs) for trial in self.sample.trials):
            raise Blocked(node, "carries a value whose shape changes")
        carried = [
            (node.inputs[inputs + index], body.inputs[inputs + index], body.outputs[results + index])
            for index in range(count)
        ]
        for start, argument, _ in carried:
            if start in self.places:
                self.places[argument] = self.places[start]
        marks = len(self.choices), len(self.steps)
        # A value that starts without the batch may get it in the body, and pass it to another a round later.
        while True:
            self._graph(body)
            gained = {a: self.places[r] for _, a, r in carried if r in self.places and a not in self.places}
            if not gained:
                break
            self.places.update(gained)
            del self.choices[marks[0] :], self.steps[marks[1] :]
        for index, (start, argument, result) in enumerate(carried):
            if start is not None and argument in self.places:
                self._feed(node, start, argument, _into_input(inputs + index))
                self._feed(node, result, argument, _into_result(body, results + index))
                self._link(node, argument, node.outputs[index])


def _into_input(index: int) -> _Put:
    return lambda writer, value: writer.set_input(index, value)


def _into_result(body: ir.Graph, index: int) -> _Put:
    return lambda writer, value: writer.set_result(body, index, value)
