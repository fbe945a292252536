"""Calls a formula for one node, and collects the typed nodes that it writes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor._errors import ModelError
from modeleditor._formulas.registry import MICROSOFT, plain_forms
from modeleditor._formulas.terms import Ops, Term, cover, require
from modeleditor._graph.schemas import find_signature
from modeleditor._graph.specs import set_spec
from modeleditor._inference.call import Call

FORMULA_OPSETS = {"": 29, MICROSOFT: 1}
"""What every formula is written in, whatever the model imports."""

Infer = Callable[[ir.Node], None]


class Tracer:
    def __init__(self, infer: Infer, opsets: Mapping[str, int] = FORMULA_OPSETS) -> None:
        self._infer, self._opsets = infer, opsets
        self.nodes: list[ir.Node] = []
        self.op = Ops(self)

    def __call__(self, domain: str, op_type: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        signature = find_signature(op_type, domain, self._opsets[domain])
        assert signature is not None, f"there is no operator {op_type}"
        variables = [signature.input(index).variable for index in range(len(inputs))]
        types = {name: x.dtype for name, x in zip(variables, inputs, strict=True) if isinstance(x, Term)}
        operands = [self._operand(x, types.get(name)) for name, x in zip(variables, inputs, strict=True)]
        while operands and operands[-1] is None:
            operands.pop()
        given = [
            ir.convenience.convert_attribute(key, value, ir.AttributeType(signature.attribute_types[key]))
            for key, value in attributes.items()
            if value is not None
        ]
        name = f"{op_type}_{len(self.nodes)}"
        results = [ir.Value(name=f"{name}_out{index or ''}") for index in range(outputs)]
        self.nodes.append(node := ir.Node(domain, op_type, operands, given, outputs=results, name=name))
        try:
            self._infer(node)
        except ModelError as error:
            raise ModelError(f"in its definition, {error}") from None
        terms = tuple(Term(self.op, value) for value in results)
        return terms if outputs > 1 else terms[0]

    def graph(self, parameters: Sequence[ir.Value], results: Sequence[ir.Value]) -> ir.Graph:
        """The nodes that these results need."""
        graph = ir.Graph(parameters, results, nodes=self.nodes, opset_imports={"": self._opsets[""]})
        for node in reversed(graph):
            if not any(value.uses() or value.is_graph_output() for value in node.outputs):
                graph.remove(node, safe=True)
        return graph

    def _operand(self, content: Any, dtype: np.dtype[Any] | None) -> ir.Value | None:
        if content is None or isinstance(content, Term):
            return None if content is None else content.value
        if isinstance(content, np.ndarray | np.generic):
            return self.op.constant(content).value
        if isinstance(content, list | tuple):
            return self.op.vector(content).value
        fallback = np.float32 if isinstance(content, float) else None
        return self.op.constant(content, fallback if dtype is None else dtype).value


def trace(call: Call, infer: Infer) -> ir.Function:
    """The body of a valid call. It raises `Declined` for what the formula does not cover."""
    signature, writer = call.signature, Tracer(infer)
    formula = plain_forms()[signature.schema.domain, call.op_type]
    count = max(len(call.inputs), sum(not parameter.variadic for parameter in signature.inputs))
    parameters, arguments = [], []
    for index in range(count):
        formal, spec = signature.input(index), call.input(index)
        parameters.append(
            value := ir.Value(name=f"{formal.name}_{index}" if formal.variadic else formal.name)
        )
        if spec is not None:
            cover(spec.is_tensor, f"the type of {value.name!r} is unknown")
            set_spec(value, spec)
        arguments.append(spec and Term(writer.op, value))
    keywords = {name: value for name, _, value in call.attributes if name in formula.keywords}
    if "outputs" in formula.keywords:
        keywords["outputs"] = (*call.outputs, *[False] * (len(signature.outputs) - len(call.outputs)))
    made = formula.write(writer.op, *arguments, **keywords)
    terms: list[Any] = [*(made if isinstance(made, tuple) else [made]), *[None] * len(call.outputs)]

    results: list[ir.Value] = []
    for index, (term, is_wanted) in enumerate(zip(terms, call.outputs, strict=False)):
        require(term is not None or not is_wanted, f"these inputs give no output {index}")
        if is_wanted and (term.value in parameters or term.value in results):
            term = writer.op.Identity(term)
        results.append(term.value if is_wanted else parameters[0])
    graph = writer.graph(parameters, results)
    return ir.Function(signature.schema.domain, call.op_type, graph=graph, attributes=[])
