"""A node as a form sees it, and putting what the form writes in its place."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor._building.building import Builder
from modeleditor._editing import grafting
from modeleditor._editing.opsets.evaluation import Evaluation
from modeleditor._formulas.terms import Declined, Term, cover
from modeleditor._graph.graphs import subgraphs
from modeleditor._graph.schemas import find_signature
from modeleditor._graph.specs import set_spec, spec_of
from modeleditor._graph.storage import as_tensor
from modeleditor._inference.bodies import default_attributes
from modeleditor._inference.call import input_spec
from modeleditor._inference.engine import Inference
from modeleditor._inference.tracing import Tracer


class Site:
    """The node is of opset 23 or later, whatever the model imports."""

    def __init__(self, node: ir.Node, opsets: dict[str, int]) -> None:
        signature = find_signature(node.op_type, node.domain, opsets[node.domain])
        if signature is None:
            raise Declined("it has no schema")
        self.node, self.op_type, self.signature = node, node.op_type, signature
        self.tracer = Tracer(Inference(opsets).node, opsets)
        self.op = self.tracer.op
        self.defaults = default_attributes(signature.schema)
        self.parameters = {value: _parameter(value) for value in node.inputs if value is not None}
        self.inputs: list[Any] = [value and Term(self.op, self.parameters[value]) for value in node.inputs]
        self.count = max((index + 1 for index, value in enumerate(node.outputs) if value.name), default=1)
        """Of outputs, up to the last that is wanted."""

    @property
    def x(self) -> Term:
        return self.inputs[0]

    @property
    def result(self) -> Term:
        """The first output, for its type and its fixed sizes only."""
        return Term(self.op, self.node.outputs[0])

    def input(self, index: int) -> Any:
        return self.inputs[index] if index < len(self.inputs) else None

    def get(self, name: str, default: Any = None) -> Any:
        attribute = self.node.attributes.get(name) or self.defaults.get(name)
        return default if attribute is None else attribute.value

    def axis(self) -> int:
        """The attribute, counted from the front."""
        return self.get("axis") % max(self.x.rank, 1)

    def known(self, index: int) -> np.ndarray | None:
        """The elements of a small constant input."""
        value = self.node.inputs[index] if self.input(index) else None
        tensor = None if value is None else self.parameters[value].const_value
        return None if tensor is None else tensor.numpy()

    def constant(self, index: int) -> list[Any]:
        """The same as a flat list, which is empty for an omitted input. It declines a computed one."""
        if self.input(index) is None or self.inputs[index].value.shape == ir.Shape([0]):
            return []
        if (array := self.known(index)) is None:
            raise Declined(f"its input {self.signature.input(index).name!r} is computed")
        return array.ravel().tolist()

    def again(self, *leading: Any, **changes: Any) -> Any:
        """The same operator on other leading inputs, and with other attributes; None drops either."""
        cover(not subgraphs(self.node), "it has a body")
        inputs = [*leading, *self.inputs[len(leading) :]]
        attributes: dict[str, Any] = {**self.node.attributes, **changes}
        count = len(self.node.outputs)
        made = self.tracer(self.node.domain, self.op_type, *inputs, outputs=count, **attributes)
        for term, value in zip(each(made), self.node.outputs, strict=True):
            if not value.name:
                term.value.name = ""
        return made

    def only_first_output(self) -> None:
        cover(self.count == 1, "it has further outputs")


def each(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def _parameter(value: ir.Value) -> ir.Value:
    cover(input_spec(value).is_tensor, f"{value.name!r} is not a tensor of a known type")
    parameter = ir.Value(name=value.name)
    set_spec(parameter, input_spec(value))
    if value.dtype != ir.DataType.STRING and (array := Evaluation(reads_sizes=True).of(value)) is not None:
        parameter.const_value = as_tensor(array)
    return parameter


def rewrite(builder: Builder, node: ir.Node, write: Callable[[Site], Any], *, widens: bool = False) -> None:
    site = Site(node, dict(builder.state.model.opset_imports))
    cover(all(value.dtype is not None for value in node.outputs if value.name), "its type is unknown")
    if widens:
        site.inputs = [term and term.widened() for term in site.inputs]
    terms: list[Any] = [*each(write(site)), *[None] * len(node.outputs)]
    results: list[ir.Value] = []
    for term, old in zip(terms, node.outputs, strict=False):
        if old.name:
            cover(term is not None, "it has further outputs")
            term = term.cast(Term(site.op, old).dtype) if spec_of(old).is_tensor else term
            is_own = term.value.producer() is not None and term.value not in results
            results.append((term if is_own else site.op.Identity(term)).value)
    for parameter in site.parameters.values():
        parameter.const_value = None
    body = site.tracer.graph(list(site.parameters.values()), results)
    with builder.editing() as changes:
        made = iter(grafting.graft(builder, changes, body, list(site.parameters), ""))
        grafting.substitute(builder, changes, node, [next(made) if old.name else old for old in node.outputs])
