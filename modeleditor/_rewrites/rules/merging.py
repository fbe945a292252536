"""Merges a cast, a slice, a concatenation or a reduction with its neighbour."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor._inference.call import FIRST_DECIDING_INPUT
from modeleditor._inference.constants import all_known
from modeleditor._rewrites.editing import Editor, Step
from modeleditor._rewrites.matching import operands, rule
from modeleditor._rewrites.sizes.tracker import ENDLESS, dims_of

_PLAIN_TYPES = {
    dtype: dtype.numpy()
    for dtype in ir.DataType
    if dtype.name.rstrip("0123456789") in ("BOOL", "INT", "UINT", "FLOAT", "DOUBLE") and dtype.bitwidth >= 8
}
_MOST_PARTS = 256


@rule("CastLike")
def cast_like(edit: Editor, node: ir.Node) -> bool:
    """It becomes a Cast once the type is known, which lets a constant fold."""
    x, like = operands(node)
    if like.dtype is None:
        return False
    return edit.replace(node, x, [Step("Cast", (), {**node.attributes, "to": int(like.dtype)})])


@rule("Cast")
def cast_merging(edit: Editor, node: ir.Node) -> bool:
    """A Cast of a Cast becomes one, or none, if the type between holds every value of the first.

    From an integer through a float to another integer stays, as only a direct cast wraps.
    """
    earlier = edit.producer(node.inputs[0], "Cast")
    values = [operands(earlier)[0], *earlier.outputs, *node.outputs] if earlier else []
    types = [_PLAIN_TYPES[value.dtype] for value in values if value.dtype in _PLAIN_TYPES]
    if len(types) != 3 or not _holds(types[1], types[0]):
        return False
    first, between, last = types
    if first == last:
        return edit.bypass(node, values[0])
    if first.kind in "iu" and between.kind == "f" and last.kind in "iu":
        return False
    return edit.replace(node, values[0], [Step("Cast", (), dict(node.attributes))])


def _holds(wide: np.dtype[Any], narrow: np.dtype[Any]) -> bool:
    # NumPy calls int64 to float64 safe.
    return np.can_cast(narrow, wide, "safe") and narrow.itemsize < 8


@rule("Slice")
def slice_merging(edit: Editor, node: ir.Node) -> bool:
    """Two with constant bounds become one, if nothing else reads the first.

    On an axis that both cut, the steps must be 1 and no bound may count from the end.
    """
    earlier = edit.sole_producer(node.inputs[0], "Slice")
    first, second = earlier and edit.tracker.slices(earlier), edit.tracker.slices(node)
    if not earlier or not first or not second or not all(map(all_known, first + second)):
        return False
    cuts: dict[int, Any] = {axis: bounds for axis, *bounds in first}
    later: dict[int, Any] = {axis: bounds for axis, *bounds in second}
    for axis, (start, end, step) in later.items():
        if axis in cuts:
            offset, limit, stride = cuts[axis]
            if min(offset, limit, start, end) < 0 or (stride, step) != (1, 1) or offset + start >= ENDLESS:
                return False
            start, end = offset + start, min(limit, offset + end)
        cuts[axis] = start, end, step
    starts, ends, steps = map(list, zip(*cuts.values(), strict=True))
    if edit.opset < 10:
        merged = Step("Slice", (), {"starts": starts, "ends": ends, "axes": list(cuts)})
    else:
        merged = Step("Slice", [starts, ends, list(cuts), steps])
    return edit.replace(node, operands(earlier)[0], [merged])


@rule("Slice")
def slices_to_split(edit: Editor, node: ir.Node) -> bool:
    """Slices of one tensor, with steps of 1, that cover an axis of fixed size end to end become one Split."""
    x, first = operands(node)[0], _extent(edit, node)
    if first is None or first[1] != 0 or len(x.uses()) > _MOST_PARTS:
        return False
    axis, _, end = first
    siblings = (
        user for user in x.consumers() if user in edit.positions and edit.producer(user.outputs[0], "Slice")
    )
    starting = {
        found[1]: (user, found[2])
        for user in siblings
        if (found := _extent(edit, user)) and found[0] == axis and user.inputs[0] is x
    }
    parts, lengths = [node], [end]
    while end in starting:
        part, stop = starting[end]
        parts, lengths, end = [*parts, part], [*lengths, stop - end], stop
    if len(parts) < 2 or end != (dims_of(x) or ())[axis]:
        return False
    results, attributes = [part.outputs[0] for part in parts], dict[str, Any](axis=axis)
    if edit.opset >= 13:
        inputs = [x, edit.operand(lengths, f"{results[0].name}/lengths")]
    else:
        inputs, attributes["split"] = [x], lengths
    split = edit.rewriter.node("Split", inputs, attributes, like=results, name=node.name)
    return edit.rewriter.substitute(results, [split], before=min(parts, key=edit.positions.__getitem__))


def _extent(edit: Editor, node: ir.Node) -> tuple[int, int, int] | None:
    """The axis, start and end of a Slice that takes one stretch, which is not empty, of one fixed axis."""
    dims, slices = dims_of(node.inputs[0]), edit.tracker.slices(node)
    if not dims or not slices or len(slices) != 1 or not all_known((*slices[0], dims[slices[0][0]])):
        return None
    axis, start, end, step = slices[0]
    taken = range(dims[axis])[start:end]  # type: ignore[arg-type,index]
    return (axis, taken.start, taken.stop) if taken and step == 1 else None


@rule("Concat")
def concat_merging(edit: Editor, node: ir.Node) -> bool:
    """It drops parts of length 0, and takes in a Concat on the same axis that nothing else reads."""
    dims, axis = dims_of(node.outputs[0]), node.attributes["axis"].value

    def is_parallel(other: ir.Node) -> bool:
        offset = other.attributes["axis"].value - axis
        return offset % len(dims) == 0 if dims else offset == 0

    # The outermost takes them all in at once, or a long chain would be copied at every link.
    if (outer := edit.sole_consumer(node.outputs[0], "Concat")) and is_parallel(outer):
        return False
    parts, pending = [], operands(node)[::-1]
    while pending:
        value = pending.pop()
        if (inner := edit.sole_producer(value, "Concat")) and is_parallel(inner):
            pending += operands(inner)[::-1]
        elif not (own := dims_of(value)) or own[axis] != 0:
            parts.append(value)
    if not parts or parts == operands(node):
        return False
    return edit.replace(node, parts[0], [Step("Concat", parts[1:], {"axis": axis})])


@rule("Unsqueeze")
def kept_dimensions(edit: Editor, node: ir.Node) -> bool:
    """It puts back exactly the axes that a reduction, which nothing else reads, has dropped."""
    reductions = (op_type for op_type in FIRST_DECIDING_INPUT if op_type.startswith("Reduce"))
    reduction, dims = edit.sole_producer(node.inputs[0], *reductions), dims_of(node.outputs[0])
    if reduction is None or not dims or reduction.attributes.get_int("keepdims") != 0:
        return False
    dropped, restored = (edit.tracker.given(each, "axes", 1) for each in (reduction, node))
    x, *rest = operands(reduction)
    if not dropped or not restored or not all_known(dropped + restored) or len(dims_of(x) or ()) != len(dims):
        return False
    if {axis % len(dims) for axis in dropped} != {axis % len(dims) for axis in restored}:
        return False
    return edit.replace(
        node, x, [Step(reduction.op_type, rest, {**reduction.attributes, "keepdims": 1})], reduction.name
    )
