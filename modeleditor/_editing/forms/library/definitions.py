"""Forms that the editor already has: function bodies, plain forms, and the spellings of older opsets."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from modeleditor._building.building import Builder
from modeleditor._editing import grafting
from modeleditor._editing.forms.library import cover, edit
from modeleditor._editing.forms.library.types import in_float32
from modeleditor._editing.forms.site import rewrite
from modeleditor._editing.opsets.conversion import convert_opset
from modeleditor._editing.opsets.families import quantization
from modeleditor._editing.opsets.node_draft import Conversion
from modeleditor._editing.opsets.rules import SPELLINGS
from modeleditor._editing.opsets.spelling import apply_spelling
from modeleditor._editing.plain import inline_operator
from modeleditor._formulas.terms import Declined
from modeleditor._inference.bodies import schema_function

_HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
# These bodies cancel, overflow, round a float64, fail or ignore an attribute, where the operator does not.
_UNFAITHFUL_BODIES = {
    *("AffineGrid", "CastLike", "Celu", "GroupNormalization", "LayerNormalization"),
    *("MeanVarianceNormalization", "ReduceL2", "ReduceLogSumExp", "Softplus"),
}


def _without_halves(builder: Builder, node: ir.Node) -> ir.Node:
    """The steps of a definition would round in a half type."""
    if not any(value is not None and value.dtype in _HALVES for value in node.inputs):
        return node
    rewrite(builder, node, in_float32)
    return next(other for other in reversed(builder.state.arrange().graph) if other.op_type == node.op_type)


@edit()
def function_body(builder: Builder, node: ir.Node) -> None:
    """The body that ONNX defines it by."""
    opset = builder.state.model.opset_imports[node.domain]
    cover(node.op_type not in _UNFAITHFUL_BODIES and schema_function(node, opset), "it has no body")
    node = _without_halves(builder, node)
    if (function := schema_function(node, opset)) is None:
        raise Declined("it has no body in float32")
    with builder.editing() as changes:
        grafting.inline(builder, changes, node, function)


@edit()
def standard_operators(builder: Builder, node: ir.Node) -> None:
    """Standard operators in place of onnxruntime's own."""
    with builder.editing() as changes:
        inline_operator(builder, changes, node)


@edit(" ".join(SPELLINGS), ways=(0, 1))
def older_spelling(builder: Builder, node: ir.Node, age: int) -> None:
    """Written out as for an older opset."""
    opset = builder.state.model.opset_imports[""]
    versions = sorted({version for version, _ in SPELLINGS[node.op_type] if version <= opset}, reverse=True)
    cover(age < len(versions), "no opset spells it otherwise")
    with builder.editing() as changes:
        convert_opset(builder, changes, "", versions[age] - 1)


@edit("QuantizeLinear DequantizeLinear")
def quantization_by_arithmetic(builder: Builder, node: ir.Node) -> None:
    """The arithmetic that defines it."""
    opset, (x, *_) = builder.state.model.opset_imports[""], node.inputs
    if node.op_type == "QuantizeLinear":
        spelling = quantization.quantized_by_arithmetic
    else:
        spelling = quantization.dequantized_by_arithmetic
        cover(x and x.dtype and x.dtype.numpy() != np.uint32, "float32 does not hold its codes")
    with builder.editing() as changes:
        made = apply_spelling(Conversion(builder, changes, "", opset, opset), node, spelling)
    cover(made, "its codes are not integers of whole bytes")
