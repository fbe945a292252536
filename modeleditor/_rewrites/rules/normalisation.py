"""Recognises LayerNorm and RMSNorm over the last axis, as exporters spell them out."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from modeleditor._rewrites.matching import FUSED_TYPES, Matcher, operands, other_operand, rule, scalar
from modeleditor._rewrites.values import constant_array


@rule("Div", "Mul")
def layer_norm(match: Matcher, node: ir.Node) -> bool:
    """As `rms_norm`, of x - mean(x). A following scale and bias of the axis's size are taken in."""
    found = _normalised(match, node)
    centring = found and match.producer(found[0], "Sub")
    if not found or not centring or _mean_of(match, centring.inputs[1]) is not centring.inputs[0]:
        return False
    return _replace(match, node, "LayerNormalization", operands(centring)[0], found[1])


@rule("Div", "Mul")
def rms_norm(match: Matcher, node: ir.Node) -> bool:
    """x / sqrt(mean(x^2) + epsilon) over a last axis of fixed size, with a positive epsilon."""
    found = _normalised(match, node)
    return found is not None and _replace(match, node, "RMSNormalization", *found)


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
    axes = constant_array(rest[0]) if rest else node.attributes.get_ints("axes")
    if axes is None or x.shape is None or list(np.ravel(axes)) not in ([-1], [len(x.shape) - 1]):
        return None
    return x


def _replace(match: Matcher, last: ir.Node, op_type: str, x: ir.Value, epsilon: float) -> bool:
    assert x.shape is not None
    rewriter, width = match.rewriter, x.shape[-1]
    if not isinstance(width, int) or not width or x.dtype is None or x.dtype not in FUSED_TYPES:
        return False
    name = last.name
    parameters: dict[str, ir.Value | None] = {"Mul": None}
    for step in ("Mul", "Add") if op_type == "LayerNormalization" else ("Mul",):
        following = match.sole_consumer(last.outputs[0], step)
        parameter = following and other_operand(following, last.outputs[0])
        if following and parameter and parameter.shape == ir.Shape([width]):
            parameters[step], last = parameter, following
    if parameters["Mul"] is None:
        if not rewriter.may_store(width * x.dtype.numpy().itemsize):
            return False
        parameters["Mul"] = rewriter.constant(np.ones(width, x.dtype.numpy()), "scale")
    attributes = {"axis": -1, "epsilon": epsilon}
    fused = rewriter.node(
        op_type, [x, *parameters.values()], attributes, like=last.outputs, name=name, opset=23
    )
    return rewriter.substitute(last.outputs, [fused], before=last)
