"""Merges transposes."""

from __future__ import annotations

import onnx_ir as ir

from modeleditor._rewrites.matching import Matcher, operands, permutation, rule
from modeleditor._rewrites.rewriter import remove_if_unused


@rule("Transpose")
def transpose_merging(match: Matcher, node: ir.Node) -> bool:
    """A Transpose of a Transpose becomes one, or none if they cancel."""
    earlier = match.producer(node.inputs[0], "Transpose")
    first, second = earlier and permutation(earlier), permutation(node)
    if not earlier or not first or not second or len(first) != len(second):
        return False
    combined = [first[axis] for axis in second]
    if combined != sorted(combined) or not match.rewriter.redirect(node.outputs[0], operands(earlier)[0]):
        node.replace_input_with(0, earlier.inputs[0])
        node.attributes["perm"] = ir.AttrInt64s("perm", combined)
    remove_if_unused(node)
    remove_if_unused(earlier)
    return True
