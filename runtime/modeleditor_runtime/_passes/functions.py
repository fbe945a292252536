"""Expands calls of model-local functions, and operators that ONNX defines by a function body."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx
import onnx_ir as ir

from modeleditor.internal import find_schema

from .._errors import InvalidGraph
from .copying import Copier
from .rewriter import Rewriter, detach, remove_if_unused

_LONGEST_PREFIX = 512
_HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
# These bodies store sums on the way, which may overflow a half type although the result does not.
_EXPANDED_IN_FLOAT32 = ("CausalConvWithState", "GroupedMatMul")


def has_body(schema: Any) -> bool:
    return schema.has_function or schema.has_context_dependent_function


def schema_function(rewriter: Rewriter, node: ir.Node) -> ir.Function | None:
    """The body by which the operator's schema defines this node, if there is one in the model's opset."""
    opset = rewriter.opsets.get(node.domain, 1)
    schema: Any = find_schema(node.op_type, node.domain, opset)
    if schema is None:
        return None
    widens = not node.domain and node.op_type in _EXPANDED_IN_FLOAT32
    if fixed := [v for v in schema.function_opset_versions if v <= opset]:
        body = schema.get_function_with_opset_version(max(fixed))
    elif dependent := [v for v in schema.context_dependent_function_opset_versions if v <= opset]:
        types = [ir.to_proto(value).type if value else onnx.TypeProto() for value in node.inputs]
        for given in types:
            if widens and given.tensor_type.elem_type in _HALVES:
                given.tensor_type.elem_type = onnx.TensorProto.FLOAT
        body = schema.get_context_dependent_function_with_opset_version(
            max(dependent), ir.to_proto(node).SerializeToString(), [t.SerializeToString() for t in types]
        )
    else:
        return None
    if not body:
        return None
    proto = onnx.FunctionProto.FromString(body)
    # A body lists every output of the schema, but computes only those that the node asks for.
    computed = {name for inner in proto.node for name in inner.output}
    proto.output[:] = [name if name in computed else proto.input[0] for name in proto.output]
    if widens:
        _cast_halves_around(proto, node)
    function = ir.from_proto(proto)
    for name, attribute in schema.attributes.items():
        if attribute.default_value.name:
            function.attributes[name] = ir.from_proto(attribute.default_value)
    return function


def _cast_halves_around(body: onnx.FunctionProto, node: ir.Node) -> None:
    def cast(source: str, target: str, to: int) -> onnx.NodeProto:
        return onnx.helper.make_node("Cast", [source], [target], to=to)

    for position, value in enumerate(node.inputs):
        if value and value.dtype in _HALVES:
            inner = body.input[position]
            body.input[position] = f"{inner} as given"
            body.node.insert(0, cast(body.input[position], inner, onnx.TensorProto.FLOAT))
    for position, value in enumerate(node.outputs):
        if value.dtype in _HALVES:
            inner = body.output[position]
            body.output[position] = f"result {position} as stored"
            body.node.append(cast(inner, body.output[position], int(value.dtype)))


def instantiate(
    rewriter: Rewriter, call: ir.Node, function: ir.Function, arguments: Sequence[ir.Value | None]
) -> tuple[list[ir.Node], list[ir.Value | None]]:
    """A copy of the function's nodes that reads `arguments`, and its results."""
    if len(arguments) > len(function.inputs) or len(call.outputs) > len(function.outputs):
        raise InvalidGraph(
            f"node {call.name!r} has {len(arguments)} inputs and {len(call.outputs)} outputs, but function "
            f"{function.name!r} has {len(function.inputs)} and {len(function.outputs)}"
        )
    for domain, version in function.opset_imports.items():
        rewriter.opsets.setdefault(domain, version)
    defaults = {name: given for name, given in function.attributes.items() if given.value is not None}
    copier = Copier(rewriter.names, f"{call.name}/"[-_LONGEST_PREFIX:], {**defaults, **call.attributes})
    copier.values = dict.fromkeys(function.inputs) | dict(zip(function.inputs, arguments, strict=False))
    return copier.nodes(function), [copier.values[output] for output in function.outputs]


def inline(rewriter: Rewriter, call: ir.Node, function: ir.Function) -> None:
    splice(rewriter, call, *instantiate(rewriter, call, function, call.inputs))


def inline_branch(rewriter: Rewriter, node: ir.Node, branch: ir.Graph) -> None:
    copier = Copier(rewriter.names)
    nodes = copier.nodes(branch)
    results = [copier.values.get(output, output) for output in branch.outputs]
    # The branch's constants move out of it.
    branch.initializers.clear()
    branch.outputs.clear()
    splice(rewriter, node, nodes, results)


def splice(
    rewriter: Rewriter, old: ir.Node, nodes: list[ir.Node], results: Sequence[ir.Value | None]
) -> None:
    """Put `nodes` in the place of `old`, after it, so that a walk over the graph meets them next."""
    assert old.graph is not None
    old.graph.insert_after(old, nodes)
    last = nodes[-1] if nodes else old
    for output, result in zip(old.outputs, results, strict=False):
        if output.name and result is not None and not rewriter.redirect(output, result):
            copy = rewriter.node("Identity", [result], like=[output], name=f"{old.name}/Identity")
            old.graph.insert_after(last, copy)
            rewriter.redirect(output, copy.outputs[0])
    detach(old)
    remove_if_unused(old)
