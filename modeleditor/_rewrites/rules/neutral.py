"""Removes nodes that give back their input."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from modeleditor._rewrites.editing import MAIN, VIEWS, Editor
from modeleditor._rewrites.matching import operands, permutation, rule
from modeleditor._rewrites.sizes.tracker import dims_of
from modeleditor._rewrites.values import constant_array

_NEUTRAL = {"Add": 0, "Sub": 0, "Or": 0, "Xor": 0, "Mul": 1, "Div": 1, "Pow": 1, "And": 1}
# They add up in an order of their own, so the sign of a zero is not defined in their results.
_SUMS = frozenset({"MatMul", "Gemm", "Conv", "ConvTranspose"})
_BLIND_TO_SIGNED_ZERO = {*_SUMS, "Softmax", "Exp", "Sigmoid", "Shape", "Less", "Greater", "Equal"}
_PASS_SIGNED_ZERO = {*VIEWS, "Transpose", "Concat", "Add", "Sub", "Mul", "Relu", "Gelu", "LayerNormalization"}
_MOST_FOLLOWED = 128


@rule(
    *VIEWS,
    "Expand",
    "Tile",
    "Resize",
    "Slice",
    "Pad",
    "Transpose",
    "Concat",
    "Split",
    "Sum",
    "Mean",
    "Max",
    "Min",
)
def no_op_removal(edit: Editor, node: ir.Node) -> bool:
    """The node moves nothing, at any size.

    A view, Expand, Tile, Resize by 1 or forward Slice gives its input's shape, a Pad adds 0 everywhere, a
    Transpose keeps the order, or a Concat, Split, Sum, Mean, Max or Min has one part.
    """
    return _moves_nothing(edit, node) and edit.bypass(node, operands(node)[0])


def _moves_nothing(edit: Editor, node: ir.Node) -> bool:
    match node.op_type:
        case "Concat" | "Sum" | "Mean" | "Max" | "Min":
            return len(node.inputs) == 1
        case "Split":
            return len(node.outputs) == 1
        case "Pad":
            amounts = edit.tracker.given(node, "pads", 1)
            return amounts is not None and all(amount == 0 for amount in amounts)
        case "Transpose":
            order = permutation(node)
            return order is not None and order == sorted(order)
    dims = dims_of(node.inputs[0])
    if dims is None or None in dims or dims != dims_of(node.outputs[0]):
        return False
    if node.op_type == "Resize":
        return edit.opset >= 11 and _samples_in_place(node)
    if node.op_type != "Slice":
        return True
    slices = edit.tracker.slices(node)
    return slices is not None and all(edit.sizes.is_positive(step) for *_, step in slices)


def _samples_in_place(resize: ir.Node) -> bool:
    """Given that the shape stays. A scale just over 1 keeps the shape too, but shifts the samples."""
    mode = resize.attributes.get_string("coordinate_transformation_mode", "half_pixel")
    if (
        mode.startswith("tf_")
        or resize.attributes.get_string("keep_aspect_ratio_policy", "stretch") != "stretch"
    ):
        return False
    if len(resize.inputs) < 3 or resize.inputs[2] is None:
        return True
    scales = constant_array(resize.inputs[2])
    return scales is not None and bool((scales == 1).all())


@rule(*_NEUTRAL)
def neutral_operand(edit: Editor, node: ir.Node) -> bool:
    """x * 1, x / 1, x ** 1, x + 0, x - 0, x and true, x or false, where the constant does not enlarge x.

    Adding 0.0 turns -0.0 into 0.0, so that goes only where nothing can tell the two apart.
    """
    first, second = operands(node)
    commutes = node.op_type not in ("Sub", "Div", "Pow")
    for x, other in [(first, second), (second, first)][: 1 + commutes]:
        if other.const_value is None or not keeps_shape(x, other):
            continue
        array = constant_array(other)
        if array is None or not array.size or array.flat[0] != _NEUTRAL[node.op_type]:
            continue
        if (array == array.flat[0]).all() and not _changes_a_zero(node, x, array):
            return edit.bypass(node, x)
    return False


@rule("Where")
def constant_condition(edit: Editor, node: ir.Node) -> bool:
    """The condition is the same constant everywhere, and the other operands do not enlarge the chosen one."""
    condition = constant_array(node.inputs[0])
    if condition is None or condition.any() != condition.all():
        return False
    chosen = operands(node)[1 if condition.all() else 2]
    return all(keeps_shape(chosen, other) for other in operands(node)) and edit.bypass(node, chosen)


def keeps_shape(x: ir.Value, other: ir.Value) -> bool:
    dims, sizes = dims_of(x) or (), dims_of(other)
    if sizes is None or None in sizes or len(sizes) > len(dims):
        return False
    return all(size in (1, own) for size, own in zip(reversed(sizes), reversed(dims), strict=False))


def _changes_a_zero(node: ir.Node, x: ir.Value, zeros: np.ndarray) -> bool:
    if node.op_type not in ("Add", "Sub") or zeros.dtype.kind in "iu":
        return False
    maker = x.producer()
    if (maker and maker.op_type in _SUMS) or (np.signbit(zeros) == (node.op_type == "Add")).all():
        return False
    pending = [node]
    for _ in range(_MOST_FOLLOWED):
        if not pending:
            return False
        value = pending.pop().outputs[0]
        users = [
            user for user in value.consumers() if user.domain or user.op_type not in _BLIND_TO_SIGNED_ZERO
        ]
        # What a body or a function gives out may be divided by.
        if value.is_graph_output() and not (value.graph and value.graph.meta.get(MAIN)):
            return True
        if any(user.domain or user.op_type not in _PASS_SIGNED_ZERO for user in users):
            return True
        pending += users
    return True
