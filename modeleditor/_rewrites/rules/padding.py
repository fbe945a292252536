"""Folds a Pad into the convolution or the pool after it."""

from __future__ import annotations

import math
from typing import Any

import onnx_ir as ir

from modeleditor._inference.constants import all_known
from modeleditor._rewrites.editing import Editor, Step
from modeleditor._rewrites.matching import operands, rule
from modeleditor._rewrites.sizes.tracker import dims_of
from modeleditor._rewrites.values import constant_array


@rule("Conv", "AveragePool", "MaxPool")
def pad_folding(edit: Editor, node: ir.Node) -> bool:
    """A constant Pad that only adds, on spatial axes, joins the node's own explicit padding.

    Conv and AveragePool need it to add zeros, and MaxPool -inf. A pool must not round up, dilate or give
    indices, and each of its windows must still meet the input.
    """
    pad, attributes = edit.producer(node.inputs[0], "Pad"), node.attributes
    if pad is None or (changed := with_pads_added(node, edit.tracker.pads(pad))) is None:
        return False
    x, filler, pads = operands(pad)[0], filler_of(pad), changed["pads"]
    if node.op_type == "MaxPool":
        is_neutral = filler == -math.inf
    elif node.op_type == "AveragePool":
        is_neutral = filler == 0 and bool(
            attributes.get_int("count_include_pad") or not any(attributes.get_ints("pads") or ())
        )
        changed["count_include_pad"] = 1
    else:
        is_neutral = filler == 0
    if not is_neutral or (node.op_type != "Conv" and not _windows_meet_input(edit, node, x, pads)):
        return False
    return edit.replace(node, x, [Step(node.op_type, operands(node)[1:], changed)])


def with_pads_added(node: ir.Node, amounts: Any) -> dict[str, Any] | None:
    """The attributes of a node over windows, with what a Pad adds before and after each axis."""
    if amounts is None or not all(all_known(pair) and min(pair) >= 0 for pair in amounts):
        return None
    attributes = node.attributes
    mode = attributes.get_string("auto_pad", "NOTSET")
    if any(map(any, amounts[:2])) or mode.startswith("SAME") or (mode == "VALID" and "pads" in attributes):
        return None
    added = [pair[side] for side in (0, 1) for pair in amounts[2:]]
    pads = [a + b for a, b in zip(added, attributes.get_ints("pads") or [0] * len(added), strict=True)]
    return {name: kept for name, kept in attributes.items() if name != "auto_pad"} | {"pads": pads}


def filler_of(pad: ir.Node) -> float | None:
    """The one number that it adds, if that is known."""
    if pad.attributes.get_string("mode", "constant") != "constant":
        return None
    if len(pad.inputs) < 3 or pad.inputs[2] is None:
        return pad.attributes.get_float("value", 0.0)
    array = constant_array(pad.inputs[2])
    return float(array.item()) if array is not None and array.size == 1 else None


def _windows_meet_input(edit: Editor, pool: ir.Node, x: ir.Value, pads: list[int]) -> bool:
    kernel = list(pool.attributes["kernel_shape"].value)
    return (
        len(pool.outputs) == 1
        and not pool.attributes.get_int("ceil_mode")
        and set(pool.attributes.get_ints("dilations") or ()) <= {1}
        and all(amount < size for amount, size in zip(pads, kernel * 2, strict=True))
        and all(map(edit.sizes.is_positive, (dims_of(x) or ())[2:]))
    )
