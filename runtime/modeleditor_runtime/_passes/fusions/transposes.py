"""Merges consecutive transposes, and absorbs those that a matrix product can do as it reads."""

from __future__ import annotations

import onnx_ir as ir

from ..._interface.fused import DOMAIN, encode_steps
from ..rewriter import Rewriter, remove_if_unused
from .matching import Matcher, operands, permutation


def merge_transposes(rewriter: Rewriter, graph: ir.Graph) -> None:
    match = Matcher(rewriter, graph)
    for node in match.nodes("Transpose"):
        earlier = match.producer(node.inputs[0], "Transpose")
        first, second = earlier and permutation(earlier), permutation(node)
        if not earlier or not first or not second:
            continue
        combined = [first[axis] for axis in second]
        if combined != sorted(combined) or not rewriter.redirect(node.outputs[0], operands(earlier)[0]):
            node.replace_input_with(0, earlier.inputs[0])
            node.attributes["perm"] = ir.AttrInt64s("perm", combined)
        remove_if_unused(node)
        remove_if_unused(earlier)


def absorb_transposes(rewriter: Rewriter, graph: ir.Graph) -> None:
    match = Matcher(rewriter, graph)
    for node in match.nodes("MatMul"):
        factors = operands(node)
        swapped = [_swapped_source(match, factor) for factor in factors]
        if not any(swapped) or any(factor.shape is None or len(factor.shape) < 2 for factor in factors):
            continue
        inputs = [source or factor for source, factor in zip(swapped, factors, strict=True)]
        attributes = {
            "trans_a": int(bool(swapped[0])),
            "trans_b": int(bool(swapped[1])),
            "steps": encode_steps([]),
        }
        fused = rewriter.node(
            "FusedMatMul", inputs, attributes, like=node.outputs, name=node.name, domain=DOMAIN
        )
        rewriter.substitute(node.outputs, [fused], before=node)


def _swapped_source(match: Matcher, value: ir.Value) -> ir.Value | None:
    transpose = match.producer(value, "Transpose")
    order = transpose and permutation(transpose)
    if not transpose or not order or order != [*range(len(order) - 2), len(order) - 1, len(order) - 2]:
        return None
    return transpose.inputs[0]
