"""Absorbs the transposes that a matrix product can do as it reads."""

from __future__ import annotations

import onnx_ir as ir

from modeleditor.internal import Matcher, operands, permutation

from ..._interface.fused import DOMAIN, encode_steps
from ..rewriter import SessionRewriter


def absorb_transposes(rewriter: SessionRewriter, graph: ir.Graph) -> None:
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
