"""Values whose shapes the generator knows, although the model declares some of their sizes by name only."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..arrays import TAME
from ..choices import Shape
from ..graphs.graph import Graph, Value


class Sized(NamedTuple):
    value: Value
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)


def small_shape(graph: Graph, low: int = 1, high: int = 4, *, empty: bool = False) -> Shape:
    """Few distinct sizes and many 1s, so that a wrong axis still fits."""
    case = graph.case
    shape = [case.pick((2, 3, 1, 2, 4, 1, 6)) for _ in range(case.between(low, high))]
    if empty and shape and case.one_in(8):
        shape[case.below(len(shape))] = 0
    return tuple(shape)


def open_input(graph: Graph, shape: Sequence[int], styles: Sequence[str] = TAME) -> Sized:
    """An input with each size fixed, named or unknown."""
    case = graph.case
    is_open = not case.one_in(3)
    declared = [case.pick((size, f"size{size}", f"size{size}", None)) if is_open else size for size in shape]
    content = case.array(shape, graph.dtype, styles)
    return Sized(case.feed(content, graph.dtype, declared), tuple(shape))


def sized(graph: Graph, shape: Sequence[int], op_type: str, *inputs: Any, **named: Any) -> Sized:
    """A node whose result has this shape."""
    value = graph.op(op_type, *inputs, **named)
    graph.declare_rank(value, len(shape))
    return Sized(value, tuple(shape))


def size_of(graph: Graph, x: Sized, axis: int) -> Value:
    """One size as a tensor of shape [1], in one of the ways that exporters write it."""
    case, form = graph.case, graph.case.below(4)
    index = axis - x.rank * case.below(2)
    if form == 3 and case.opset >= 15:
        return graph.op("Shape", x.value, start=index, end=index + 1 or None)
    shape = graph.op("Shape", x.value)
    if form == 1:
        return graph.op("Gather", shape, [index])
    if form == 2:
        return graph.op("Slice", shape, [index], [index + 1 or 2**63 - 1])
    return graph.op("Unsqueeze", graph.op("Gather", shape, case.constant(index)), axes=[0])


def joined(graph: Graph, parts: Sequence[Value | int]) -> Value:
    return graph.op("Concat", *(graph.case.constant([p]) if isinstance(p, int) else p for p in parts), axis=0)
