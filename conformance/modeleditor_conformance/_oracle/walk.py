"""Walks a graph, subgraphs included, carrying each value's error along."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from .._claims.claims import Precision
from .definitions import NotDefined, is_defined
from .estimate import Estimate
from .evaluators import by_definition, by_kernel, by_reference
from .operation import Operation, array_of, declared_type, plain, without_trailing_gaps
from .opinions import find_dispute, opinion_of
from .precision import Arithmetic
from .site import Site
from .step import estimate_results

MOST_ITERATIONS = 100_000


class CannotEvaluate(ValueError):
    """The model has no defined result for these inputs, or uses an operator that the oracle lacks."""


@dataclass
class Walk:
    opsets: Mapping[str, int]
    arithmetic: Arithmetic = "ieee"
    claimed: Precision = "float32"
    in_graph: bool = False
    second_opinion: bool = False
    """Whether the CPU kernels are asked as well, which `is_refused` and most disputes need."""
    bounded: bool = True
    """If False, only the values are computed."""
    known: dict[ir.Value, Estimate] = field(default_factory=dict)
    is_witnessed: bool = True
    is_refused: bool = False
    dispute: str | None = None
    undefined: str | None = None

    def graph(self, graph: ir.Graph, inputs: Sequence[Estimate]) -> list[Estimate]:
        self.known.update(zip(graph.inputs, inputs, strict=False))
        for node in graph:
            self.node(node)
        return [self.read(output) for output in graph.outputs]

    def read(self, value: ir.Value) -> Estimate:
        if value not in self.known:
            if value.const_value is None:
                raise CannotEvaluate(f"input {value.name!r} is not fed")
            self.known[value] = Estimate.exactly(array_of(value.const_value))
        return self.known[value]

    def node(self, node: ir.Node) -> list[Estimate]:
        inputs = [None if value is None else self.read(value) for value in node.inputs]
        with np.errstate(all="ignore"):
            results = self.results(node, inputs)
        self.known.update(zip(node.outputs, results, strict=False))
        return results

    def results(self, node: ir.Node, inputs: list[Any]) -> list[Estimate]:
        control = _CONTROL_FLOW.get(node.op_type) if node.domain == "" else None
        return control(self, node, inputs) if control else self._operator(node, inputs)

    def _operator(self, node: ir.Node, inputs: list[Any]) -> list[Estimate]:
        operation, inputs = Operation.of(node, self.opsets), inputs[: len(without_trailing_gaps(node.inputs))]
        witness = by_definition if is_defined(operation.operator) else by_reference
        site = Site(operation, inputs, self.arithmetic, self.in_graph, witness, self.claimed)
        try:
            results = estimate_results(site, bounded=self.bounded)
        except Exception as error:
            site = Site(operation, inputs, self.arithmetic, self.in_graph, by_kernel, self.claimed)
            results = self._unwitnessed(site)
            if witness is by_definition and not isinstance(error, NotDefined):
                failure = f"{operation}: the CPU kernel has a result, but its definition raises {error!r}"
                self.dispute = self.dispute or failure
        self.undefined = self.undefined or site.undefined
        if self.second_opinion:
            kernel = opinion_of(by_kernel, site)
            self.is_refused |= kernel is None
            self.dispute = self.dispute or find_dispute(site, results, kernel)
        return results

    def _unwitnessed(self, site: Site) -> list[Estimate]:
        self.is_witnessed = False
        try:
            return estimate_results(site, bounded=self.bounded)
        except Exception as error:
            raise CannotEvaluate(f"{site.node}: {type(error).__name__}: {error}") from error

    def opened_unless(self, decided: bool, results: list[Estimate]) -> list[Estimate]:
        if decided:
            return results
        self.undefined = self.undefined or "rounding decides the control flow"
        return [result.opened(shape_too=True) for result in results]


def _constant(walk: Walk, node: ir.Node, inputs: list[Any]) -> list[Estimate]:
    if texts := node.attributes.get("value_strings") or node.attributes.get("value_string"):
        return [Estimate.exactly(np.array(plain(texts.value), object))]
    tensor = ir.convenience.get_const_tensor(node.outputs[0])
    if tensor is None:
        raise CannotEvaluate(f"Constant node {node.name!r} holds no value")
    return [Estimate.exactly(array_of(tensor))]


def _if(walk: Walk, node: ir.Node, inputs: list[Any]) -> list[Estimate]:
    (condition,) = inputs
    branch = node.attributes["then_branch" if condition.value.item() else "else_branch"].as_graph()
    return walk.opened_unless(condition.is_exact, walk.graph(branch, []))


def _loop(walk: Walk, node: ir.Node, inputs: list[Any]) -> list[Estimate]:
    body = node.attributes["body"].as_graph()
    trips, start, *carried = inputs + [None] * (2 - len(inputs))
    condition = start or Estimate.exactly(np.array(True))
    decided = condition.is_exact and (trips is None or trips.is_exact)
    rows = []
    for iteration in itertools.count() if trips is None else range(trips.value.item()):
        if not condition.value.item():
            if start is not None or trips is None:
                break
            decided = False  # The specification ignores this condition; most runtimes do not.
        if iteration == MOST_ITERATIONS:
            raise CannotEvaluate(f"Loop node {node.name!r} runs more than {MOST_ITERATIONS} times")
        counter = Estimate.exactly(np.array(iteration, np.int64))
        condition, *outputs = walk.graph(body, [counter, condition, *carried])
        decided &= condition.is_exact
        carried, row = outputs[: len(carried)], outputs[len(carried) :]
        rows.append(row)
    scanned = body.outputs[1 + len(carried) :]
    stacks = [_stack([row[i] for row in rows], 0, value) for i, value in enumerate(scanned)]
    return walk.opened_unless(decided, carried + stacks)


def _scan(walk: Walk, node: ir.Node, inputs: list[Any]) -> list[Estimate]:
    decided = not any(given and given.shape_open for given in inputs)
    if walk.opsets[""] >= 9:
        return walk.opened_unless(decided, _scan_once(walk, node, inputs, "scan_input_directions"))
    # Version 8 scans each member of a batch, and takes their lengths first.
    lengths, *batched = inputs
    rows = []
    for position, member in enumerate(zip(*(_unstack(given, 0) for given in batched), strict=True)):
        length = None if lengths is None else int(lengths.value[position])
        rows.append(_scan_once(walk, node, list(member), "directions", length))
    results = [_stack([row[i] for row in rows], 0, value) for i, value in enumerate(node.outputs)]
    return walk.opened_unless(decided, results)


def _scan_once(
    walk: Walk, node: ir.Node, inputs: list[Estimate], directions: str, length: int | None = None
) -> list[Estimate]:
    body = node.attributes["body"].as_graph()
    state_count = len(inputs) - node.attributes["num_scan_inputs"].as_int()

    def setting(name: str, index: int) -> int:
        return node.attributes[name].as_ints()[index] if name in node.attributes else 0

    states = inputs[:state_count]
    columns = [_unstack(given, setting("scan_input_axes", i)) for i, given in enumerate(inputs[state_count:])]
    ordered = [column[:length][:: -1 if setting(directions, i) else 1] for i, column in enumerate(columns)]
    rows = []
    for slices in zip(*ordered, strict=True):
        outputs = walk.graph(body, [*states, *slices])
        states = outputs[:state_count]
        rows.append(outputs[state_count:])
    if rows:  # What follows a short sequence is undefined.
        rows += [[item.opened(shape_too=False) for item in rows[-1]]] * (len(columns[0]) - len(rows))
    stacks = []
    for i, value in enumerate(body.outputs[state_count:]):
        items = [row[i] for row in rows][:: -1 if setting("scan_output_directions", i) else 1]
        stacks.append(_stack(items, setting("scan_output_axes", i), value))
    return states + stacks


def _sequence_map(walk: Walk, node: ir.Node, inputs: list[Any]) -> list[Estimate]:
    body = node.attributes["body"].as_graph()

    def item(given: Estimate, index: int) -> Estimate:
        if not isinstance(given.value, list):
            return given
        return Estimate(given.value[index], given.dtype, 0.0 if given.is_exact else given.error[index])

    rows = [walk.graph(body, [item(given, i) for given in inputs]) for i in range(len(inputs[0].value))]
    results = [_gather([row[i] for row in rows], value) for i, value in enumerate(body.outputs)]
    return walk.opened_unless(not any(given.shape_open for given in inputs), results)


def _unstack(estimate: Estimate, axis: int) -> list[Estimate]:
    values = np.moveaxis(estimate.value, axis, 0)
    errors = None if estimate.is_exact else np.moveaxis(estimate.error, axis, 0)
    return [
        Estimate(values[i, ...], estimate.dtype, 0.0 if errors is None else errors[i, ...])
        for i in range(len(values))
    ]


def _gather(items: list[Estimate], declared: ir.Value) -> Estimate:
    """The items as one sequence."""
    dtype = items[0].dtype if items else declared_type(declared)
    error = 0.0 if all(item.is_exact for item in items) else [item.dense_error() for item in items]
    return Estimate([item.value for item in items], dtype, error, any(item.shape_open for item in items))


def _stack(items: list[Estimate], axis: int, declared: ir.Value) -> Estimate:
    sequence = _gather(items, declared)
    if not items:
        # With no iteration, nothing says what shape one slice would have had.
        shape = [size if isinstance(size, int) else 0 for size in declared.shape or ()]
        shape.insert(axis % (len(shape) + 1), 0)
        return Estimate.exactly(np.zeros(shape, sequence.dtype)).opened(shape_too=True)
    error = 0.0 if sequence.is_exact else np.stack(sequence.error, axis)
    return Estimate(np.stack(sequence.value, axis), sequence.dtype, error, sequence.shape_open)


_CONTROL_FLOW: dict[str, Callable[[Walk, ir.Node, list[Any]], list[Estimate]]] = {
    "Constant": _constant,
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
}
