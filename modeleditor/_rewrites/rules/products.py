"""Restores Gemm."""

from __future__ import annotations

import onnx_ir as ir

from modeleditor._rewrites.editing import VIEWS, Editor, Step
from modeleditor._rewrites.matching import operands, permutation, rule
from modeleditor._rewrites.rules.layout import view
from modeleditor._rewrites.rules.neutral import keeps_shape
from modeleditor._rewrites.sizes.tracker import dims_of

# Runtimes lack a Gemm for the integers.
_TYPES = (ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.FLOAT16)


@rule("Add")
def gemm(edit: Editor, node: ir.Node) -> bool:
    """A MatMul of two float matrices, which nothing else reads, plus a term that does not enlarge it."""
    found = _biased_product(edit, node)
    if found is None or any(len(dims_of(factor) or ()) != 2 for factor in found[0].inputs):
        return False
    product, bias = found
    left, right = operands(product)
    return edit.replace(node, left, [Step("Gemm", [right, bias])], product.name)


@rule(*VIEWS)
def gemm_between_views(edit: Editor, node: ir.Node) -> bool:
    """A MatMul by a matrix plus a vector becomes a Gemm, if views stand before and after it anyway."""
    addition = edit.sole_producer(node.inputs[0], "Add")
    found = addition and _biased_product(edit, addition)
    earlier = found and edit.sole_producer(found[0].inputs[0], *VIEWS)
    if not found or not earlier:
        return False
    (product, bias), result = found, dims_of(node.outputs[0])
    left, right = map(dims_of, product.inputs)
    if not left or not right or result is None or len(right) != 2 or len(dims_of(bias) or ()) > 1:
        return False
    rows = edit.sizes.product(left[:-1])
    if rows is None or len(left) == 2 or None in (*right, *result):
        return False
    first = view(edit, dims_of(earlier.inputs[0]), (rows, left[-1]))
    last = view(edit, (rows, right[1]), result, node)
    if first is None or last is None:
        return False
    multiply = Step("Gemm", [operands(product)[1], bias], dims=(rows, right[1]))
    return edit.replace(node, operands(earlier)[0], [*first, multiply, *last])


@rule("Gemm", "MatMul")
def gemm_transposes(edit: Editor, node: ir.Node) -> bool:
    """A product of two float matrices reads a factor transposed, in place of a Transpose."""
    inputs, attributes = operands(node), dict(node.attributes)
    if not _is_plain(node) or any(len(dims_of(factor) or ()) != 2 for factor in inputs[:2]):
        return False
    flags = {}
    for index, flag in enumerate(("transA", "transB")):
        transpose = edit.producer(inputs[index], "Transpose")
        if transpose and permutation(transpose) == [1, 0] and not _is_dequantised(operands(transpose)[0]):
            inputs[index], flags[flag] = operands(transpose)[0], int(not node.attributes.get_int(flag))
    return bool(flags) and edit.replace(node, inputs[0], [Step("Gemm", inputs[1:], attributes | flags)])


def _biased_product(edit: Editor, addition: ir.Node) -> tuple[ir.Node, ir.Value] | None:
    for value, bias in (operands(addition), operands(addition)[::-1]):
        product = edit.sole_producer(value, "MatMul")
        if product and _is_plain(product) and keeps_shape(value, bias) and not _is_dequantised(bias):
            return product, bias
    return None


def _is_plain(product: ir.Node) -> bool:
    return product.outputs[0].dtype in _TYPES and not any(map(_is_dequantised, operands(product)))


def _is_dequantised(value: ir.Value) -> bool:
    """Runtimes match a quantised product by its operator and its neighbours."""
    maker = value.producer()
    return maker is not None and maker.op_type == "DequantizeLinear"
