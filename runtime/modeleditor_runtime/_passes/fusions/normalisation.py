"""Recognises LayerNorm and RMSNorm over the last axis, as exporters spell them out."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from ..._graph.lowering import constant_of
from ..budget import Cost
from ..rewriter import Rewriter
from .matching import Matcher, operands, other_operand, scalar


def fuse_layer_norm(rewriter: Rewriter, graph: ir.Graph) -> None:
    match = Matcher(rewriter, graph)
    for node in match.nodes("Div", "Mul"):
        found = _normalised(match, node)
        centring = found and match.producer(found[0], "Sub")
        if found and centring and _mean_of(match, centring.inputs[1]) is centring.inputs[0]:
            _replace(rewriter, match, node, "LayerNormalization", operands(centring)[0], found[1])


def fuse_rms_norm(rewriter: Rewriter, graph: ir.Graph) -> None:
    match = Matcher(rewriter, graph)
    for node in match.nodes("Div", "Mul"):
        if found := _normalised(match, node):
            _replace(rewriter, match, node, "RMSNormalization", *found)


def _normalised(match: Matcher, node: ir.Node) -> tuple[ir.Value, float] | None:
    """(x, epsilon) if the node gives x / sqrt(mean(x^2) + epsilon)."""
    first, second = operands(node)
    if node.op_type == "Div":
        candidates = [(first, match.producer(second, "Sqrt"))]
    else:
        candidates = [
            (x, match.producer(_inverted(match, y), "Sqrt")) for x, y in ((first, second), (second, first))
        ]
    for x, root in candidates:
        shifted = root and match.with_scalar(root.inputs[0], "Add")
        if shifted and shifted[1] > 0 and match.squared(_mean_of(match, shifted[0])) is x:
            return x, shifted[1]
    return None


def _inverted(match: Matcher, value: ir.Value) -> ir.Value | None:
    node = match.producer(value, "Reciprocal", "Div")
    if node is None or (node.op_type == "Div" and scalar(node.inputs[0], beside=operands(node)[1]) != 1):
        return None
    return node.inputs[-1]


def _mean_of(match: Matcher, value: ir.Value | None) -> ir.Value | None:
    node = match.producer(value, "ReduceMean")
    if node is None or not node.attributes.get_int("keepdims", 1):
        return None
    x, *rest = operands(node)
    axes = constant_of(rest[0]) if rest else node.attributes.get_ints("axes")
    if axes is None or x.shape is None or list(np.ravel(axes)) not in ([-1], [len(x.shape) - 1]):
        return None
    return x


def _replace(
    rewriter: Rewriter, match: Matcher, last: ir.Node, op_type: str, x: ir.Value, epsilon: float
) -> None:
    assert x.shape is not None and x.dtype is not None
    width = x.shape[-1]
    if not isinstance(width, int) or not width:
        return
    name = last.name
    parameters: dict[str, ir.Value | None] = {"Mul": None}
    for step in ("Mul", "Add") if op_type == "LayerNormalization" else ("Mul",):
        following = match.sole_consumer(last.outputs[0], step)
        parameter = following and other_operand(following, last.outputs[0])
        if following and parameter and parameter.shape == ir.Shape([width]):
            parameters[step], last = parameter, following
    if parameters["Mul"] is None:
        if not rewriter.budget.spend(Cost(width * x.dtype.numpy().itemsize)):
            return
        parameters["Mul"] = rewriter.constant(np.ones(width, x.dtype.numpy()), "scale")
    attributes = {"axis": -1, "epsilon": epsilon}
    fused = rewriter.node(
        op_type, [x, *parameters.values()], attributes, like=last.outputs, name=name, opset=23
    )
    rewriter.substitute(last.outputs, [fused], before=last)
