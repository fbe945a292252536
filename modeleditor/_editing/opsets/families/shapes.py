"""Operators that read or change a shape, and constants."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor._building.handles import Value
from modeleditor._editing.opsets.evaluation import LiteralElements
from modeleditor._editing.opsets.node_draft import NodeDraft, fixed_size, require
from modeleditor._editing.opsets.rules import DOWN, UP, attributes_became_inputs, spelled_below, step
from modeleditor._graph.specs import Dim, spec_of
from modeleditor._inference.bodies import schema_function
from modeleditor._inference.constants import Elements, constant_attribute

END = 2**63 - 1  # a Slice's open end

attributes_became_inputs("Squeeze", 13, ("axes", 1, np.int64))
attributes_became_inputs("Unsqueeze", 13, ("axes", 1, np.int64))
attributes_became_inputs("Split", 13, ("split", 1, np.int64))


def sliced(draft: NodeDraft, x: Value, axis: int, start: Any, end: Any) -> Value:
    """Each bound is a number or a vector of one."""
    starts, ends = ([bound] if isinstance(bound, int) else bound for bound in (start, end))
    return draft.op("Slice", x, starts=starts, ends=ends, axes=[axis])


@spelled_below(15, "Shape")
def _part_of_a_shape(draft: NodeDraft) -> Value | None:
    start, end = draft.attributes.get("start", 0), draft.attributes.get("end")
    if not start and end is None:
        return None
    return sliced(draft, draft.shape_of(draft.inputs[0]), 0, start, END if end is None else end)


def reshaped(draft: NodeDraft, x: Value, shape: Any) -> Value:
    """A Reshape in which 0 is a size, at any opset."""
    if draft.source >= 14:
        return draft.op("Reshape", x, shape, allowzero=1)
    shape = draft.value(shape)
    result = _without_allowzero(draft, x, shape, ())
    return draft.op("Reshape", x, shape) if result is None else result


def _is_positive(size: Dim) -> bool:
    return isinstance(size, int) and size > 0


def _factors(size: Dim) -> set[str]:
    """The names that make a size 0 if one of them is. Exporters name a product as in `12*batch`."""
    if not isinstance(size, str) or not re.search(r"\w", size):
        return set()
    is_product = re.fullmatch(r"\w+(\*\w+)*", size)
    return {name for name in size.split("*") if not name.isdigit()} if is_product else {size}


def _is_empty_with(wanted: Sequence[Dim], held: Dim) -> bool:
    """Whether `held` is 0 whenever the size that has these descriptions is."""
    return held == 0 or any(_factors(size) and _factors(size) <= _factors(held) for size in wanted)


def _without_allowzero(draft: NodeDraft, x: Value, shape: Value, result: Sequence[Dim]) -> Value | None:
    """A plain Reshape reads 0 as the input's size on that axis. None if that comes to the same."""
    held = x.shape
    if held is not None and all(map(_is_positive, held)):
        return None
    rank = len(result) or fixed_size(shape, 0)
    elements = Elements().of(shape._ir) or (None,) * rank
    wanted = list(zip(elements, result or elements, strict=True))
    open_axes = [axis for axis, sizes in enumerate(wanted) if not any(map(_is_positive, sizes))]
    held = held or ()
    # A shape that holds -1 may not hold 0.
    if -1 in elements or all(
        axis < len(held) and _is_empty_with(wanted[axis], held[axis]) for axis in open_axes
    ):
        return None
    literal = LiteralElements().of(shape._ir) or (None,) * rank
    if sum(not _is_positive(size) for size in literal) == 1:
        return draft.op("Reshape", x, [size if _is_positive(size) else -1 for size in literal])
    if len(open_axes) == 1:
        return draft.op("Reshape", x, draft.op("Where", np.arange(rank) == open_axes[0], -1, shape))
    # Axes of 1 in front, cut to 0 where the shape has 0, are what that 0 then copies.
    count = open_axes[-1] + 1
    lifted = draft.op("Reshape", x, [1] * count + [-1])
    ends = shape if count == rank else sliced(draft, shape, 0, 0, count)
    ends = draft.op("Abs", ends) if None in elements else ends
    return draft.op("Reshape", draft.op("Slice", lifted, starts=[0] * count, ends=ends), shape)


@spelled_below(14, "Reshape")
def _zero_as_a_size(draft: NodeDraft) -> Value | None:
    if not draft.attributes.get("allowzero"):
        return None
    return _without_allowzero(draft, *draft.inputs[:2], result=spec_of(draft.node.outputs[0]).dims or ())  # type: ignore[misc]


@step(DOWN, 14, "Reshape")
def _drop_allowzero(draft: NodeDraft) -> None:
    # Where it mattered, the node has been spelled out.
    draft.attributes.pop("allowzero", None)


def named_axes(draft: NodeDraft, axes: Value, rank: int) -> Value:
    """For each axis 1 if it is among these, and otherwise 0."""
    positions = draft.op("Reshape", axes % max(rank, 1), [-1, 1])
    hits = draft.op("Equal", positions, np.arange(rank, dtype=np.int64)).astype(np.int64)
    return draft.op("ReduceMax", hits, axes=[0], keepdims=0)


@spelled_below(13, "Squeeze", "Unsqueeze")
def _computed_axes(draft: NodeDraft) -> Value | None:
    x, axes = draft.inputs[0], draft.input(1)
    if axes is None:
        return None
    if not draft.is_computed(1):
        return x if draft.op_type == "Unsqueeze" and axes.shape == (0,) else None
    count, shape = 1 if axes.shape == () else fixed_size(axes, 0), draft.shape_of(x)
    require(count, "its 'axes' is empty")
    if draft.op_type == "Unsqueeze":
        kept = 1 - named_axes(draft, axes, draft.rank + count)
        sizes = draft.op("Gather", draft.op("Concat", [1], shape, axis=0), draft.op("CumSum", kept, 0) * kept)
    else:
        kept = draft.op("Equal", named_axes(draft, axes, draft.rank), 0)
        sizes = draft.op("Compress", shape, kept, axis=0)
        if draft.rank == count:
            return draft.op("Reshape", x, np.zeros(0, np.int64))
        sizes = draft.op("Reshape", sizes, [draft.rank - count])  # which states the result's rank
    return reshaped(draft, x, sizes)


@step(UP, 18, "Split")
def _split_counts_outputs(draft: NodeDraft) -> None:
    if draft.input(1) is None:
        draft.attributes["num_outputs"] = len(draft.node.outputs)


def _parts(draft: NodeDraft, ends: Sequence[Any]) -> list[Value]:
    x, axis = draft.inputs[0], draft.attributes.get("axis", 0)
    return [sliced(draft, x, axis, start, end) for start, end in itertools.pairwise([0, *ends, END])]


@spelled_below(18, "Split")
def _parts_of_a_free_axis(draft: NodeDraft) -> Sequence[Value] | None:
    x, axis, count = draft.inputs[0], draft.attributes.get("axis", 0), draft.attributes.get("num_outputs")
    if count is None or (x.shape and isinstance(x.shape[axis], int)):
        return None
    part = draft.op("Div", draft.size_of(x, [axis]) + (count - 1), count)
    return _parts(draft, [part * index if index > 1 else part for index in range(1, count)])


@step(DOWN, 18, "Split")
def _split_by_sizes(draft: NodeDraft) -> None:
    if count := draft.attributes.pop("num_outputs", None):
        size = fixed_size(draft.inputs[0], draft.attributes.get("axis", 0))
        if size % count:
            ends = np.arange(count + 1, dtype=np.int64) * -(-size // count)
            draft.put(1, np.diff(np.minimum(ends, size)))


@spelled_below(13, "Split")
def _parts_of_computed_sizes(draft: NodeDraft) -> Sequence[Value] | None:
    if not draft.is_computed(1):
        return None
    sizes = (draft.op("Gather", draft.inputs[1], [index]) for index in range(len(draft.node.outputs) - 1))
    return _parts(draft, list(itertools.accumulate(sizes)))


@spelled_below(11, "DepthToSpace")
def _depth_to_space_by_channel(draft: NodeDraft) -> Value | None:
    if draft.attributes.get("mode", "DCR") != "CRD":
        return None
    order = _block_order(draft, fixed_size(draft.inputs[0], 1))
    draft.inputs[0] = draft.op("Gather", draft.inputs[0], order, axis=1)
    return draft.rebuilt(mode=None)


@spelled_below(28, "SpaceToDepth")
def _space_to_depth_by_channel(draft: NodeDraft) -> Value | ir.Function | None:
    if draft.source >= 28 and draft.dtype.kind != "f":
        return schema_function(draft.node, draft.source)  # onnxruntime's older kernel is for floats
    if draft.attributes.get("mode", "DCR") != "CRD":
        return None
    order = _block_order(draft, fixed_size(draft.inputs[0], 1) * draft.attributes["blocksize"] ** 2)
    return draft.op("Gather", draft.rebuilt(mode=None), np.argsort(order).astype(np.int64), axis=1)


def _block_order(draft: NodeDraft, channels: int) -> np.ndarray:
    """For each channel in the order DCR, its place in the order CRD."""
    block = draft.attributes["blocksize"] ** 2
    require(block and not channels % block, "its channels do not fill whole blocks")
    return np.arange(channels, dtype=np.int64).reshape(channels // block, block).T.ravel()


@spelled_below(8, "Expand")
def _expand_by_tiling(draft: NodeDraft) -> Value:
    x, shape = draft.inputs[0], draft.constant(1)
    require(shape is not None, "its 'shape' would have to be a constant")
    wanted = [] if shape is None else shape.tolist()
    if added := max(len(wanted) - draft.rank, 0):
        x = draft.op("Unsqueeze", x, axes=list(range(added)))
    wanted = [1] * (draft.rank - len(wanted)) + wanted
    repeats = [size if size != 1 and fixed_size(x, axis) == 1 else 1 for axis, size in enumerate(wanted)]
    return x if set(repeats) <= {1} else draft.op("Tile", x, repeats)


@spelled_below(9, "ConstantOfShape")
def _filled(draft: NodeDraft) -> Value:
    fill = draft.attributes.get("value")
    return draft.op("Expand", np.float32(0) if fill is None else fill.numpy().reshape(()), draft.inputs[0])


@spelled_below(11, "Range")
def _known_range(draft: NodeDraft) -> Value | None:
    """Otherwise ONNX's definition makes it a Loop."""
    steps = NodeDraft.of(draft.conversion, draft.node)
    steps.inputs = [Value(draft.conversion.builder, draft.node.outputs[0])]
    known = steps.constant(0)
    return None if known is None else draft.value(known)


@step(DOWN, 12, "Constant")
def _constant_as_tensor(draft: NodeDraft) -> None:
    tensor = constant_attribute(draft.node)
    if tensor is not None and not {"value", "sparse_value"} & draft.attributes.keys():
        draft.attributes = {"value": tensor.numpy()}


@step(DOWN, 9, "Constant")
def _constant_of_floats_only(draft: NodeDraft) -> None:
    tensor = constant_attribute(draft.node)
    if tensor is not None and not tensor.dtype.is_floating_point():
        draft.op_type, draft.inputs, draft.attributes = "Identity", [tensor.numpy()], {}
