"""Adds to inference the sizes that are computed from others, and learns what a node forces on its inputs."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor._graph.specs import Dim, Dims, ir_shape
from modeleditor._inference.constants import all_known
from modeleditor._rewrites.rewriter import Rewriter
from modeleditor._rewrites.shapes import ShapeTracker, entries_of
from modeleditor._rewrites.sizes.algebra import Sizes
from modeleditor._rewrites.sizes.vectors import SizeVectors, minimum

ENDLESS = 1 << 62  # as a bound of a Slice, further than any axis reaches
_BROADCASTING = """Add Sub Mul Div Pow Mod And Or Xor Equal Less Greater LessOrEqual GreaterOrEqual Where
Max Min Sum Mean BitwiseAnd BitwiseOr BitwiseXor""".split()  # noqa: SIM905


def dims_of(value: ir.Value | None) -> Dims | None:
    if value is None or value.shape is None or type(value.type) is not ir.TensorType:
        return None
    return tuple(entries_of(value.shape))


class SizeTracker(ShapeTracker):
    def __init__(self, rewriter: Rewriter) -> None:
        super().__init__(rewriter)
        self.sizes = Sizes(self.symbol)
        self.vectors = SizeVectors(self.sizes)
        self._learns = False

    def update(self, value: ir.Value | None) -> None:
        """Bring what has been learnt into a value's shape."""
        if value is not None and value.const_value is None and (dims := dims_of(value)):
            resolved = tuple(map(self.sizes.resolved, dims))
            if resolved != dims:
                value.shape = ir_shape(resolved)

    def refine(self, node: ir.Node, *, certain: bool) -> None:
        """Only a node that is `certain` to run says anything about the sizes outside it."""
        rule, output = _RULES.get(node.op_type), node.outputs[0]
        inferred = dims_of(output)
        # Before opset 7, broadcasting followed other rules.
        if rule is None or inferred is None or self._rewriter.opsets[""] < 7:
            return
        if all_known(inferred) and all(value is None or all_known(dims_of(value)) for value in node.inputs):
            return
        self._learns = certain
        found = rule(self, node, inferred)
        if found is not None and len(found) == len(inferred):
            pairs = zip(inferred, map(self.sizes.resolved, found), strict=True)
            dims = [
                a if isinstance(a, int) or b is None or (isinstance(b, int) and b < 0) else b
                for a, b in pairs
            ]
            output.shape = ir_shape(tuple(dims))
            for size in dims if certain else ():
                self.sizes.learn_least(size, 0)

    def follow(self, node: ir.Node) -> np.ndarray | None:
        output = node.outputs[0]
        entries = self.vectors.of(output)
        if entries is None or len(node.outputs) > 1 or not all_known(entries):
            return None
        return np.array(entries, output.dtype.numpy()).reshape(dims_of(output))  # type: ignore[union-attr,arg-type]

    def given(self, node: ir.Node, name: str, index: int, default: Sequence[Dim] | None = None) -> Any:
        """The entries of what is an attribute in old opsets, and an input in new ones."""
        if name in node.attributes:
            return tuple(node.attributes[name].value)
        value = node.inputs[index] if index < len(node.inputs) else None
        return default if value is None else self.vectors.of(value)

    def slices(self, node: ir.Node) -> list[tuple[int, Dim, Dim, Dim]] | None:
        """A Slice's axes, each with its start, end and step."""
        starts, ends = self.given(node, "starts", 1), self.given(node, "ends", 2)
        if starts is None or ends is None:
            return None
        axes, steps = (
            self.given(node, "axes", 3, range(len(starts))),
            self.given(node, "steps", 4, [1] * len(starts)),
        )
        if not all_known(axes) or steps is None or not len(axes) == len(starts) == len(ends) == len(steps):
            return None
        if dims := dims_of(node.inputs[0]):
            axes = [axis % len(dims) for axis in axes]
        if min(axes, default=0) < 0 or len(set(axes)) < len(axes):
            return None
        return list(zip(axes, starts, ends, steps, strict=True))

    def pads(self, node: ir.Node) -> list[tuple[Dim, Dim]] | None:
        """What a Pad adds before and after each axis."""
        dims, amounts = dims_of(node.inputs[0]), self.given(node, "pads", 1)
        axes = self.given(node, "axes", 3, range(len(dims or ())))
        if not dims or amounts is None or not all_known(axes) or len(amounts) != 2 * len(axes):
            return None
        listed = {axis % len(dims): amounts[at :: len(axes)] for at, axis in enumerate(axes)}
        return [listed.get(axis, (0, 0)) for axis in range(len(dims))] if len(listed) == len(axes) else None

    def _equate(self, first: Dim, second: Dim) -> None:
        if self._learns:
            self.sizes.learn_equal(first, second)

    def _broadcast(self, shapes: Sequence[Any]) -> Dims | None:
        if None in shapes:
            return None
        columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
        return tuple(functools.reduce(self.sizes.broadcast, column) for column in columns)[::-1]

    def _elementwise(self, node: ir.Node, inferred: Dims) -> Dims | None:
        return self._broadcast(list(map(dims_of, node.inputs)))

    def _expand(self, node: ir.Node, inferred: Dims) -> Dims | None:
        return self._broadcast([dims_of(node.inputs[0]), self.vectors.of(node.inputs[1])])

    def _constant_of_shape(self, node: ir.Node, inferred: Dims) -> Dims | None:
        return self.vectors.of(node.inputs[0])

    def _matmul(self, node: ir.Node, inferred: Dims) -> Dims | None:
        left, right = map(dims_of, node.inputs)
        if left is None or right is None or min(len(left), len(right)) < 2:
            return None
        self._equate(left[-1], right[-2])
        return (*(self._broadcast([left[:-2], right[:-2]]) or ()), left[-2], right[-1])

    def _concat(self, node: ir.Node, inferred: Dims) -> Dims | None:
        parts: list[Any] = list(map(dims_of, node.inputs))
        if not inferred or any(dims is None or len(dims) != len(inferred) for dims in parts):
            return None
        axis = node.attributes["axis"].value % len(inferred)
        # onnxruntime does not check the other sizes of an empty part, such as a cache at the first step.
        binding = [dims for dims in parts if self.sizes.is_positive(dims[axis])]
        result: list[Dim] = []
        for position, column in enumerate(zip(*(binding or parts), strict=True)):
            if position == axis:
                result.append(functools.reduce(self.sizes.add, (dims[axis] for dims in parts)))
                continue
            for size in column if binding else ():
                self._equate(column[0], size)
            result.append(column[0] if binding or len(set(column)) == 1 else self.symbol())
        return tuple(result)

    def _flatten(self, node: ir.Node, inferred: Dims) -> Dims | None:
        dims, axis = dims_of(node.inputs[0]), node.attributes.get_int("axis", 1)
        return None if dims is None else (self.sizes.product(dims[:axis]), self.sizes.product(dims[axis:]))

    def _tile(self, node: ir.Node, inferred: Dims) -> Dims | None:
        dims, repeats = dims_of(node.inputs[0]), self.vectors.of(node.inputs[1])
        return dims and repeats and tuple(map(self.sizes.multiply, dims, repeats))

    def _pad(self, node: ir.Node, inferred: Dims) -> Dims | None:
        pairs = zip(dims_of(node.inputs[0]) or (), self.pads(node) or (), strict=False)
        return tuple(self.sizes.add(size, self.sizes.add(*amounts)) for size, amounts in pairs)

    def _range(self, node: ir.Node, inferred: Dims) -> Dims | None:
        start, limit, delta = ((self.vectors.of(value) or (None,))[0] for value in node.inputs)
        length = self.sizes.subtract(limit, start)
        is_exact = delta == 1 and self.sizes.least(length) >= 0
        return (length if is_exact else self.sizes.unknown("Range", length, delta),)

    def _resize(self, node: ir.Node, inferred: Dims) -> Dims | None:
        stretches = node.attributes.get_string("keep_aspect_ratio_policy", "stretch") == "stretch"
        return self.given(node, "sizes", 3) if stretches and "axes" not in node.attributes else None

    def _windows(self, node: ir.Node, inferred: Dims) -> Dims | None:
        dims, attributes = dims_of(node.inputs[0]), node.attributes
        kernel: Any = attributes.get_ints("kernel_shape") or (dims_of(node.inputs[:2][-1]) or ())[2:]
        rank = len(kernel)
        if not dims or len(dims) != rank + 2 or not all_known(kernel):
            return None
        if attributes.get_string("auto_pad", "NOTSET") != "NOTSET" or attributes.get_int("ceil_mode"):
            return None
        strides, dilations = (attributes.get_ints(name) or (1,) * rank for name in ("strides", "dilations"))
        pads, counts = attributes.get_ints("pads") or (0,) * 2 * rank, []
        for axis, size in enumerate(dims[2:]):
            room = self.sizes.add(size, pads[axis] + pads[rank + axis] - (kernel[axis] - 1) * dilations[axis])
            counts.append(
                room if strides[axis] == 1 else self.sizes.unknown(node.op_type, room, strides[axis])
            )
        return (*inferred[:2], *counts)

    def _slice(self, node: ir.Node, inferred: Dims) -> Dims | None:
        dims, slices = dims_of(node.inputs[0]), self.slices(node)
        if dims is None or slices is None:
            return None
        result = list(dims)
        for axis, start, end, step in slices:
            size = dims[axis]
            length = self.sizes.subtract(self._position(end, size), self._position(start, size))
            is_exact = step == 1 and (self.sizes.least(length) >= 0 or length == size)
            result[axis] = length if is_exact else self.sizes.unknown("Slice", size, start, end, step)
        return tuple(result)

    def _position(self, bound: Dim, size: Dim) -> Dim:
        """Where a bound of a forward Slice falls on an axis."""
        if isinstance(bound, int) and (bound == 0 or abs(bound) >= ENDLESS):
            return size if bound > 0 else 0
        if self.sizes.least(bound) >= 0:
            return minimum(self.sizes, bound, size)
        from_end = self.sizes.add(size, bound)
        return from_end if isinstance(bound, int) and self.sizes.least(from_end) >= 0 else None

    def _reshape(self, node: ir.Node, inferred: Dims) -> Dims | None:
        sizes, source, target = self.sizes, dims_of(node.inputs[0]), self.given(node, "shape", 1)
        if target is None:
            return None
        dims = [self._reshaped(node, source, target, axis) for axis in range(len(target))]
        # A -1 shows that no other size is 0, though with allowzero onnxruntime does not insist.
        is_divided = -1 in target and not node.attributes.get_int("allowzero")
        for size in dims if self._learns and is_divided else ():
            sizes.learn_least(size, 1)
        others = [size for size in dims if size is not None]
        total, part = None if source is None else sizes.product(source), sizes.product(others)
        if len(others) == len(dims):
            self._equate(total, part)
        elif len(others) == len(dims) - 1 and (
            is_divided
            or all(map(sizes.is_positive, others))
            or (-1 in target and self._cancels(source, others))
        ):
            rest = sizes.quotient(total, part)
            dims[dims.index(None)] = (
                sizes.learn_quotient(total, part) if rest is None and self._learns else rest
            )
        elif -1 in target:
            # Inference would divide by sizes that may be 0.
            return tuple(self.symbol() if size is None else size for size in dims)
        return tuple(dims)

    def _cancels(self, source: Dims | None, sizes: Sequence[Dim]) -> bool:
        """Whether both have the same sizes that may be 0, which onnxruntime leaves out of the division."""
        doubtful = [
            Counter(s for s in each if not self.sizes.is_positive(s)) for each in (source or (), sizes)
        ]
        return doubtful[0] == doubtful[1]

    def _reshaped(self, node: ir.Node, source: Dims | None, target: Dims, axis: int) -> Dim:
        """The size that an entry of a Reshape's target gives, if it cannot be -1."""
        sizes, entry = self.sizes, target[axis]
        if entry is None or entry == -1 or (sizes.least(entry) < 0 and -1 not in target):
            return None
        if sizes.is_positive(entry) or node.attributes.get_int("allowzero"):
            return entry
        if source is None or axis >= len(source):
            return None if source is None else entry
        if entry == 0:
            return source[axis]
        if sizes.vanishes_with(source[axis], entry):
            return entry
        if all(sizes.is_positive(other) for at, other in enumerate(target) if at != axis):
            return None  # the number of elements tells
        return sizes.unknown("unless 0", entry, source[axis], yields_to=entry)


_RULES: dict[str, Callable[[SizeTracker, ir.Node, Dims], Dims | None]] = {
    **dict.fromkeys(_BROADCASTING, SizeTracker._elementwise),
    **dict.fromkeys(("Conv", "MaxPool", "AveragePool"), SizeTracker._windows),
    "Concat": SizeTracker._concat,
    "ConstantOfShape": SizeTracker._constant_of_shape,
    "Expand": SizeTracker._expand,
    "Flatten": SizeTracker._flatten,
    "MatMul": SizeTracker._matmul,
    "Pad": SizeTracker._pad,
    "Range": SizeTracker._range,
    "Reshape": SizeTracker._reshape,
    "Resize": SizeTracker._resize,
    "Slice": SizeTracker._slice,
    "Tile": SizeTracker._tile,
}
