"""Running a model on shapes and shape arithmetic alone."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir

from modeleditor._editing.sizes.facts import (
    Fact,
    Facts,
    integers,
    one_of,
    results,
    sequence_of,
    specs_of,
    with_all_selected,
)
from modeleditor._editing.sizes.rules import BROADCASTING, Change, Layouts, built_in, following_entry
from modeleditor._errors import ModelError
from modeleditor._graph.graphs import called_body, node_label, reads, subgraphs
from modeleditor._graph.specs import Spec, conflicts, refine, spec_of
from modeleditor._inference import control_flow
from modeleditor._inference.call import Call, call_of
from modeleditor._inference.constants import all_known, constant_attribute
from modeleditor._inference.engine import MAX_CALL_DEPTH, Inference

MAX_STEPS = 2_000_000  # nodes, counting a function's at every call

_SIZED_BY_DATA = ("Unique", "NonMaxSuppression", "StringSplit", "StringNormalizer")


class Obstacle(NamedTuple):
    """A node that has the old size built in."""

    text: str
    fails: bool  # if not, it runs and gives something else
    step: tuple[int, int]  # how far the trial had come
    root: ir.Node  # the node of the main graph that is, holds or calls it


class _Visit(NamedTuple):
    reads: Facts  # its inputs, then what its subgraphs take from outside
    outputs: Sequence[Fact]
    failed: bool


class _Stop(Exception):
    """Unwinds the subgraphs and calls around the end of a trial."""


class TrialStage:
    """What the trials of one model share."""

    def __init__(self, model: ir.Model, *, exact: bool = False) -> None:
        self.model = model
        self.exact = exact  # if so, a size that a run decides stays unknown
        # If it is a dict, trials let fixed Reshape targets follow an axis, and note the entry that does.
        self.opened: dict[ir.Node, int] | None = None
        self.inference = Inference(model.opset_imports, model.functions)
        self.call = functools.cache(self._call)
        self.body = functools.cache(lambda node: called_body(node, model.functions[node.op_identifier()]))
        self.constant = functools.cache(lambda value: Fact.of(value.const_value))

    def _call(self, node: ir.Node) -> Call | None:
        signature = self.inference.signature(node)
        if signature is None or (not signature.is_onnx and node.op_identifier() in self.model.functions):
            return None
        return call_of(node, signature)


class SizeTrial:
    """One pass over the model. Given a `baseline` at the old sizes, it notes what cannot follow the change.

    It ends at the first node that would fail. A node that fails in the baseline too is not held against it.
    """

    def __init__(
        self,
        stage: TrialStage,
        inputs: Mapping[ir.Value, Fact],
        baseline: SizeTrial | None = None,
        resized: Sequence[tuple[int, int]] = (),
    ) -> None:
        self.facts: dict[ir.Value, Fact | None] = dict(inputs)
        self.findings: list[Obstacle] = []
        self.functions: set[ir.OperatorIdentifier] = set()  # those that it entered
        self.unsteady: set[ir.Value] = set()  # results of loop bodies whose shape changes between rounds
        self.failures: dict[ir.Node, ModelError] = {}  # of a baseline
        self._stage, self._baseline = stage, baseline
        self._layouts = Layouts(resized)
        self._names = {
            name: size
            for value, fact in inputs.items()
            for name, size in zip(spec_of(value).dims or (), fact.dims, strict=False)
            if isinstance(name, str)
        }
        self._steps: dict[tuple[ir.Node, tuple[int, ...]], _Visit] = {}
        self._rounds: tuple[int, ...] = ()  # of the loops around the current node
        self._callers: list[ir.Node] = []
        self._position = 0
        try:
            for self._position, self._root in enumerate(stage.model.graph):
                self._node(self._root)
        except _Stop:
            if not self.findings:
                raise ModelError(f"The model's sizes cannot be followed in {MAX_STEPS} steps") from None

    def fact(self, value: ir.Value | None) -> Fact | None:
        if value is None or value in self.facts:
            return None if value is None else self.facts[value]
        return Fact(spec_of(value)) if value.const_value is None else self._stage.constant(value)

    def _graph(self, graph: ir.Graph, arguments: Facts = ()) -> list[Fact]:
        self.facts.update(zip(graph.inputs, arguments, strict=False))
        for node in graph:
            self._node(node)
        return [self.fact(value) or Fact() for value in graph.outputs]

    def _note(self, node: ir.Node, reason: str, *, fails: bool) -> None:
        places = "".join(f" in the function of {node_label(caller)}" for caller in self._callers[::-1][:3])
        self.findings.append(
            Obstacle(
                f"{node_label(node)}{places} {reason}", fails, (self._position, len(self._steps)), self._root
            )
        )
        if fails:
            raise _Stop

    def _node(self, node: ir.Node) -> None:
        if len(self._steps) > MAX_STEPS:
            raise _Stop
        captured = reads(node) if subgraphs(node) else ()
        given = [self.fact(value) for value in (*node.inputs, *captured)]
        known = {} if self._baseline is None else self._baseline._steps
        before = known.get((node, self._rounds)) or known.get((node, (0,) * len(self._rounds)))
        if before is not None and all(a is b for a, b in zip(before.reads, given, strict=True)):
            step = before
        else:
            step = self._step(node, given, before)
        self._steps[node, self._rounds] = step
        self.facts.update(zip(node.outputs, step.outputs, strict=True))

    def _step(self, node: ir.Node, given: Facts, before: _Visit | None) -> _Visit:
        outputs, error = [], None
        if self._stage.opened is not None and before is not None and not self._callers:
            stuck = Change(node, before.reads, given, before.outputs, before.outputs, self._layouts)
            if (entry := following_entry(stuck)) is not None:
                self._stage.opened[node] = entry
                target = [-1 if at == entry else size for at, size in enumerate(before.outputs[0].dims)]
                given = [given[0], integers(target)]
        try:
            outputs = self._outputs(node, given[: len(node.inputs)])
        except ModelError as failure:
            error = failure
        outputs = [*outputs, *[Fact()] * len(node.outputs)][: len(node.outputs)]
        change = None
        if before is not None:
            change = Change(node, before.reads, given, before.outputs, outputs, self._layouts)
        if self._baseline is None:
            self.failures.update({node: error} if error else {})
        elif before is None or not before.failed:
            reason, fails = (change and built_in(change)) or (None, False)
            if reason is None and error is not None:
                shapes = ", ".join(str(fact.spec) for fact in given[: len(node.inputs)] if fact)
                reason = f"would fail on ({shapes}): {error}"
            if reason is not None:
                self._note(node, reason, fails=fails or error is not None)
        inherits = node.op_type not in ("Shape", "Size") and any(fact and fact.random for fact in given)
        if inherits or node.op_type.startswith(("Random", "Bernoulli")):
            outputs = [dataclasses.replace(fact, random=True) for fact in outputs]
        for index, fact in enumerate(outputs):
            if not all_known(fact.spec.dims) and fact.items is None:
                outputs[index] = fact = self._guess(node.outputs[index], fact, change)
            if (
                fact.tensor is None
                and len(fact.dims) <= 1
                and change is not None
                and change.gives_other_sizes
            ):
                outputs[index] = fact = dataclasses.replace(fact, unsure=True)
            if before is not None and fact.equals(before.outputs[index]):
                outputs[index] = before.outputs[index]
        return _Visit(given, outputs, error is not None)

    def _guess(self, value: ir.Value, fact: Fact, change: Change | None) -> Fact:
        """Where inference stops, as at a custom operator, go on from what the model declares."""
        kind, declared = spec_of(value)
        if self._stage.exact and fact.spec.dims is not None:
            return fact
        dims = [dim if isinstance(dim, int) else self._names.get(dim or "") for dim in declared or ()]
        lost = False
        if change is not None and change.node.op_type not in _SIZED_BY_DATA:
            moves = change.moves()
            for axis, dim in enumerate(declared or ()):
                # A 1 is too common to be recognised on another axis.
                alike = [
                    (at != axis, new) for at, old, new in moves if old == dim and (at == axis or old > 1)
                ]
                dims[axis] = min(alike)[1] if alike else dims[axis]
            followed = any(new in (*dims, *fact.dims) for _, _, new in moves)
            lost = any(other and other.lost for other in change.inputs) or (
                not followed and (bool(moves) or change.has_other_elements)
            )
        if lost:
            dims = [None] * len(dims)
        spec = refine(fact.spec, Spec(kind, None if declared is None else tuple(dims)))
        return dataclasses.replace(fact, spec=spec, lost=fact.lost or lost)

    def _outputs(self, node: ir.Node, inputs: Facts) -> list[Fact]:
        stage = self._stage
        call = stage.call(node)
        if call is None:
            return self._call_function(node, inputs) if node.op_identifier() in stage.model.functions else []
        if node.op_type == "Constant" and (tensor := constant_attribute(node)) is not None:
            return [Fact.of(tensor)]
        if node.op_type not in control_flow.OPERATORS:
            given = results(node, call, inputs, stage.model.opset_imports)
            return given if stage.exact else with_all_selected(call, inputs, given)
        if missing := call.signature.required_attributes - node.attributes.keys():
            raise ModelError(f"the attribute {min(missing)!r} is required")
        if node.op_type == "If":
            return self._if(node, inputs[0] or Fact())
        call = call._replace(inputs=specs_of(inputs))
        arguments = [Fact(spec) for spec in control_flow.body_inputs(call)]
        if node.op_type == "Loop":
            return self._loop(node, inputs, arguments)
        lost = any(fact and fact.lost for fact in inputs)
        found = self._graph(subgraphs(node)[0], [dataclasses.replace(a, lost=lost) for a in arguments])
        if node.op_type == "SequenceMap":
            items = (inputs[0] or Fact()).items
            if items and all(item.spec == items[0].spec for item in items):
                return [sequence_of([fact] * len(items), ("seq", fact.spec.kind)) for fact in found]
            return [Fact(Spec(("seq", fact.spec.kind), fact.spec.dims), lost=fact.lost) for fact in found]
        for state, result in zip(arguments[: -call.attribute("num_scan_inputs")], found, strict=False):
            if conflicts(state.spec, result.spec):
                raise ModelError(f"a state starts as {state.spec} and becomes {result.spec}")
        return [Fact(spec) for spec in control_flow._scan(call, [fact.spec for fact in found])]

    def _call_function(self, node: ir.Node, inputs: Facts) -> list[Fact]:
        if len(self._callers) >= MAX_CALL_DEPTH:
            raise ModelError(f"functions are nested deeper than the limit of {MAX_CALL_DEPTH}")
        self.functions.add(node.op_identifier())
        body = self._stage.body(node)
        self._callers.append(node)
        found = self._graph(body, [*inputs, *[None] * len(body.inputs)])
        self._callers.pop()
        return found

    def _if(self, node: ir.Node, condition: Fact) -> list[Fact]:
        branches = [node.attributes[name].value for name in ("then_branch", "else_branch")]
        if condition.elements:
            return self._graph(branches[not condition.elements[0]])
        found = list(zip(*map(self._graph, branches), strict=False))
        known = {} if self._baseline is None else self._baseline.facts
        for index, (value, (first, second)) in enumerate(zip(node.outputs, found, strict=False)):
            olds = [known.get(branch.outputs[index]) or Fact() for branch in branches]
            if (
                olds[0].spec != olds[1].spec
                or olds[0].spec.dims is None
                or not conflicts(first.spec, second.spec)
            ):
                continue
            stretches = all(a == b or 1 in (a, b) for a, b in zip(first.dims, second.dims, strict=False))
            users = [user.op_type in BROADCASTING for user in value.consumers()]
            if value.is_graph_output() or not (stretches and all(users)):
                self._note(node, f"gives {first.spec} in one branch, {second.spec} in the other", fails=False)
        return [one_of(*pair) for pair in found]

    def _loop(self, node: ir.Node, inputs: Facts, arguments: list[Fact]) -> list[Fact]:
        body, outer = subgraphs(node)[0], self._rounds
        limit = inputs[0].elements[0] if inputs and inputs[0] and inputs[0].elements else None
        head = [dataclasses.replace(arguments[0], rounds=limit), arguments[1]]
        carried = [fact or Fact() for fact in inputs[2:]]
        if self._stage.exact:  # elements that two rounds leave alone may still change in a third
            carried = [dataclasses.replace(fact, tensor=None) for fact in carried]
        count = len(carried)
        self._rounds = (*outer, 0)
        first = last = self._graph(body, [*head, *carried])[1:]
        if not all(a.equals(b) for a, b in zip(carried, first, strict=False)) and limit not in (0, 1):
            # Elements that change from round to round must not decide a branch.
            carried = [
                b if a.equals(b) else dataclasses.replace(b, tensor=None)
                for a, b in zip(carried, first, strict=False)
            ]
            self._rounds = (*outer, 1)
            last = self._graph(body, [*head, *carried])[1:]
        self._rounds = outer
        pairs = zip(body.outputs[1:], first, last, strict=True)
        self.unsteady.update(value for value, a, b in pairs if conflicts(a.spec, b.spec))
        found = [one_of(a, b) for a, b in zip(first, last, strict=True)]
        # The loop may end early, unless its condition is absent or handed on as it is.
        going = body.outputs[0]
        while (producer := going.producer()) is not None and producer.op_type == "Identity":
            going = producer.inputs[0] or going
        steady = len(inputs) < 2 or inputs[1] is None or going in body.inputs[1:2]
        length = limit if steady or (self.fact(going) or Fact()).elements == (True,) else None
        return [
            *(fact if fact.tensor is None else Fact(fact.spec) for fact in found[:count]),
            *(
                Fact(Spec(fact.spec.kind, None if fact.spec.dims is None else (length, *fact.dims)))
                for fact in found[count:]
            ),
        ]
