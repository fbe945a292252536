"""What a model must give for some inputs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from modeleditor.internal import infer_graph

from .._claims.claims import Precision
from .estimate import Estimate
from .precision import Arithmetic
from .reading import read_model
from .walk import Walk


class Expectation:
    """The lists hold one entry for each output."""

    def __init__(self, outputs: Sequence[ir.Value], evaluate: Callable[..., Walk], disputable: bool) -> None:
        self._outputs = list(outputs)
        self._evaluate = evaluate
        self._disputable = disputable
        self._walk = evaluate("ieee")
        self._estimates = {("ieee", "float32"): [self._walk.read(output) for output in self._outputs]}
        self.names = [output.name or "" for output in self._outputs]
        self.is_witnessed = self._walk.is_witnessed
        """Every node had a witness that shares no code with the runtime."""
        self.undefined = self._walk.undefined
        """Why a target may rightly refuse these inputs, as when an integer is divided by zero."""

    @functools.cached_property
    def _second_opinion(self) -> Walk:
        return self._evaluate("ieee", second_opinion=True)

    @property
    def dispute(self) -> str | None:
        """Why the expectation itself is in doubt. Asking evaluates the model again."""
        return (self._walk.dispute or self._second_opinion.dispute) if self._disputable else None

    @property
    def is_refused(self) -> bool:
        """A CPU kernel raises: it is faulty, or the operands are invalid, which few definitions check."""
        return self._second_opinion.is_refused

    def estimates(self, arithmetic: Arithmetic = "ieee", claimed: Precision = "float32") -> list[Estimate]:
        if (arithmetic, claimed) not in self._estimates:
            walk = self._evaluate(arithmetic, claimed)
            self._estimates[arithmetic, claimed] = [walk.read(output) for output in self._outputs]
        return self._estimates[arithmetic, claimed]

    @functools.cached_property
    def values(self) -> list[Any]:
        """In the declared types."""
        return [estimate.typed() for estimate in self.estimates()]

    @property
    def exact(self) -> list[Any]:
        """Floats as float64."""
        return [estimate.value for estimate in self.estimates()]

    @functools.cached_property
    def bounds(self) -> list[Any]:
        """The distance allowed from `exact` under IEEE arithmetic; infinite where anything goes."""
        return [estimate.dense_error() for estimate in self.estimates()]

    @functools.cached_property
    def intermediates(self) -> dict[str, Any]:
        """Every result of a node of the main graph, by name, in its declared type."""
        graph = self._outputs[0].graph
        return {
            value.name: estimate.typed()
            for value, estimate in self._walk.known.items()
            if value.name and value.producer() is not None and value.graph is graph
        }


def expect(model: onnx.ModelProto, feeds: Mapping[str, Any]) -> Expectation:
    """Raises `CannotEvaluate` if the model has no result for these feeds."""
    loaded = prepare(read_model(model))
    fed = {value: feeds[value.name or ""] for value in loaded.graph.inputs if value.name in feeds}
    return expect_nodes(list(loaded.graph), fed, loaded.graph.outputs, loaded.opset_imports)


def prepare(model: ir.Model) -> ir.Model:
    """Inline the functions, and give every value a type: it decides the precision."""
    if model.functions:
        from onnx_ir.passes.common import InlinePass

        InlinePass()(model)
    nodes = ir.traversal.RecursiveGraphIterator(model.graph)
    if any(output.name and output.type is None for node in nodes for output in node.outputs):
        infer_graph(model.graph, model.opset_imports)
    return model


def expect_nodes(
    nodes: Sequence[ir.Node],
    given: Mapping[ir.Value, Any],
    outputs: Sequence[ir.Value],
    opsets: Mapping[str, int],
    *,
    in_graph: bool = False,
    disputable: bool = True,
) -> Expectation:
    """Evaluate part of a graph. The `given` values are exact, unless they are `Estimate`s."""
    in_graph = in_graph or len(nodes) > 1 or any(_has_subgraph(node) for node in nodes)
    inputs = {value: x if isinstance(x, Estimate) else Estimate.exactly(x) for value, x in given.items()}

    def evaluate(
        arithmetic: Arithmetic, claimed: Precision = "float32", second_opinion: bool = False
    ) -> Walk:
        walk = Walk(opsets, arithmetic, claimed, in_graph=in_graph, second_opinion=second_opinion)
        walk.known.update(inputs)
        for node in nodes:
            walk.node(node)
        return walk

    return Expectation(outputs, evaluate, disputable)


def _has_subgraph(node: ir.Node) -> bool:
    return any(attribute.type == ir.AttributeType.GRAPH for attribute in node.attributes.values())
