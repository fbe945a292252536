"""Evaluates a model with the oracle's definitions, in float64. A `Step` decides what is rounded."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor.internal import reads, subgraphs
from modeleditor.internal import walk as walk_nodes
from modeleditor_runtime import Unsupported

from .._errors import ConformanceError
from .._oracle import CannotEvaluate
from .._oracle.estimate import COMPUTING_FLOATS, Estimate, map_tensors
from .._oracle.operation import declared_type
from .._oracle.precision import precision_of
from .._oracle.walk import Walk
from .specimen import Specimen, is_constant, results_of

Operands = list[Any]
"""An `Estimate` for each of a node's inputs, or None for an omitted one."""
Compute = Callable[[Operands], list[Estimate]]
Step = Callable[[ir.Node, Operands, Compute], list[Estimate]]
"""Gives a node's results, in subgraphs too. `Compute` gives the exact ones for any operands."""
StandIn = Callable[[ir.Node, dict[ir.Value, Any]], list[Any]]

_RANDOM = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
_JUMPING = frozenset(
    {"ArgMax", "ArgMin", "TopK", "Ceil", "Floor", "Round", "QuantizeLinear", "DynamicQuantizeLinear"}
)


class Unevaluable(ConformanceError):
    """The model has no result for these inputs, or has an operator that nothing computes."""


def exact(node: ir.Node, operands: Operands, compute: Compute) -> list[Estimate]:
    return compute(operands)


def as_declared(node: ir.Node, operands: Operands, compute: Compute) -> list[Estimate]:
    return list(map(rounded, compute(operands)))


def is_real(estimate: Estimate | None) -> bool:
    return estimate is not None and estimate.is_float and isinstance(estimate.value, np.ndarray)


def rounded(estimate: Estimate) -> Estimate:
    return Estimate.exactly(estimate.typed()) if is_real(estimate) else estimate


class Run(Walk):
    """Holds only the values that are still needed. `stand_in` computes what the oracle cannot."""

    def __init__(self, specimen: Specimen, step: Step = exact, stand_in: StandIn | None = None) -> None:
        super().__init__(specimen.opsets, bounded=False)
        self.specimen, self._step, self._stand_in = specimen, step, stand_in
        self.on_entry: Callable[[ir.Graph], object] = lambda body: None
        """Called before each pass through a subgraph, when `known` has all that it reads."""
        self._schedule = functools.cache(_schedule)

    def values(self) -> Iterator[tuple[ir.Value, Estimate]]:
        """Every computed value of the specimen's own graph, in order. Raises `Unevaluable`."""
        specimen = self.specimen
        self.known.update((value, Estimate.exactly(feed)) for value, feed in specimen.fed().items())
        try:
            yield from self._through(specimen.graph)
        except (CannotEvaluate, ValueError) as error:
            hint = " (give inputs that suit the model, or sizes for its named dimensions)"
            hint *= not isinstance(error.__cause__, Unsupported)
            raise Unevaluable(f"{specimen.title} cannot be evaluated{hint}: {error}") from None

    def outputs(self) -> list[Estimate]:
        for _ in self.values():
            pass
        return [self.read(value) for value in self.specimen.graph.outputs]

    def graph(self, graph: ir.Graph, inputs: Sequence[Estimate]) -> list[Estimate]:
        self.known.update(zip(graph.inputs, inputs, strict=False))
        self.on_entry(graph)
        for _ in self._through(graph):
            pass
        return [self.read(output) for output in graph.outputs]

    def _through(self, graph: ir.Graph) -> Iterator[tuple[ir.Value, Estimate]]:
        for node, spent in self._schedule(graph):
            self.node(node)
            yield from ((value, self.known[value]) for value in results_of([node]))
            for value in spent:
                self.known.pop(value, None)

    def read(self, value: ir.Value) -> Estimate:
        """A weight is widened for each reader, so that only one is held in float64."""
        if value in self.known:
            return self.known[value]
        producer, alone = value.producer(), Walk(self.opsets)
        return alone.read(value) if producer is None else alone.node(producer)[0]

    def node(self, node: ir.Node) -> list[Estimate]:
        operands = [None if value is None else self.read(value) for value in node.inputs]
        with np.errstate(all="ignore"):
            results = self._step(node, operands, functools.partial(self._compute, node))
        self.known.update(zip(node.outputs, results, strict=False))
        return results

    def _compute(self, node: ir.Node, operands: Operands) -> list[Estimate]:
        if node.op_type in ("Cast", "CastLike") and not node.domain:
            x, dtype = operands[0], declared_type(node.outputs[0])
            if dtype in COMPUTING_FLOATS and x.value.dtype.kind not in "OUc":
                return [Estimate(x.real, dtype)]
        try:
            return self.results(node, operands)
        except CannotEvaluate as error:
            if not (self._stand_in and isinstance(error.__cause__, Unsupported)) or subgraphs(node):
                raise
        given = {value: x.typed() for value, x in zip(node.inputs, operands, strict=True) if value}
        return list(map(Estimate.exactly, self._stand_in(node, given)))


def _schedule(graph: ir.Graph) -> list[tuple[ir.Node, list[ir.Value]]]:
    """The nodes, each with the results of this graph that nothing needs after it."""
    spent: dict[ir.Node, list[ir.Value]] = {node: [] for node in graph if not is_constant(node)}
    last_use = {value: node for node in spent for value in (*node.outputs, *reads(node))}
    for value, node in last_use.items():
        if value.producer() in spent and not value.is_graph_output():
            spent[node].append(value)
    return list(spent.items())


def jittering(roundings: float, seed: int = 0, at_jumps: float = 1) -> Step:
    """Each float that a node reads is first moved at random, which shows how far rounding carries.

    Negative `roundings` move each the opposite way. Operators that round or choose read floats of 32 bits
    or more moved `at_jumps` times as far.
    """
    random = np.random.default_rng(seed)

    def step(node: ir.Node, operands: Operands, compute: Compute) -> list[Estimate]:
        moved: dict[ir.Value | None, Estimate] = {}
        for value, x in zip(node.inputs, operands, strict=True):
            if x is not None and value not in moved:
                boost = at_jumps if node.op_type in _JUMPING and x.dtype in (np.float32, np.float64) else 1
                moved[value] = _jittered(x, roundings * boost, random)
        return as_declared(node, list(map(moved.get, node.inputs)), compute)

    return step


def ideal_run(
    specimen: Specimen,
    *,
    stand_in: StandIn | None = None,
    jitter: float = 0.0,
    seed: int = 0,
    at_jumps: float = 1,
) -> Iterator[tuple[ir.Value, Any]]:
    """Every computed value in order, with each node's results rounded once to their types."""
    step = jittering(jitter, seed, at_jumps) if jitter else as_declared
    return ((value, result.typed()) for value, result in Run(specimen, step, stand_in).values())


def _jittered(given: Estimate, roundings: float, random: np.random.Generator) -> Estimate:
    if not given.is_float:
        return given
    step = roundings * precision_of(given.dtype, "ieee").unit

    def move(tensor: np.ndarray) -> np.ndarray:
        # Whole numbers are often sizes, masks or exponents, and hold no rounding error.
        exact = tensor == np.rint(tensor) if tensor.size > 8 else tensor * 16 == np.rint(tensor * 16)
        return np.where(exact, tensor, tensor * (1 + step * random.uniform(-1, 1, tensor.shape)))

    return Estimate(map_tensors(move, given.value), given.dtype)


def random_values(specimen: Specimen) -> set[str]:
    """The names of the values that depend on a random draw, and so differ from run to run."""
    return specimen.downstream(lambda node: any(map(is_random, walk_nodes([node]))))


def is_random(node: ir.Node) -> bool:
    if node.op_type == "Dropout" and len(node.inputs) > 2 and (training := node.inputs[2]) is not None:
        mode = ir.convenience.get_const_tensor(training)
        return mode is None or bool(mode.numpy().any())
    return node.op_type in _RANDOM
