"""Arithmetic that folds into the weights of a neighbour."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..arrays import TAME
from ..graphs.graph import FLOATS, Graph, Value, dims, rewrite
from ..types import FLOAT16, FLOAT32, INT32, INT64
from .sized import joined, open_input, size_of, small_shape


def _stored(graph: Graph, *shape: int) -> Value:
    """A weight that sometimes has a second reader, or is a default that the run overrides."""
    case, content = graph.case, graph.case.weights(shape, graph.dtype)
    form = case.below(30)
    if form == 28:
        case.features.add("overridden")
        return case.feed(content, graph.dtype, shape, np.ones_like(content))
    weight = case.constant(content)
    if form == 29:
        case.features.add("shared-weights")
        graph.op("Add", graph.input(shape), weight)
    return weight


def _layer(graph: Graph, x: Value) -> Value:
    """A product or a convolution whose sizes are all alike, so that a wrong axis still fits."""
    case, (_, width, *spatial) = graph.case, dims(x)
    bias = _stored(graph, width) if case.flag() else None
    if not spatial and case.flag():
        scales = {"alpha": case.pick((None, 0.5)), "beta": case.pick((None, None, 2.0, 0.0))}
        return graph.op("Gemm", x, _stored(graph, width, width), bias, transB=case.below(2), **scales)
    if not spatial or case.one_in(5):
        return graph.op("MatMul", x, _stored(graph, dims(x)[-1], dims(x)[-1]))
    group, side = case.pick((1, width, 2 - width % 2)), case.pick((1, 3))
    weights = _stored(graph, width, width // group, *[side] * len(spatial))
    padding = {"auto_pad": "SAME_UPPER"} if case.one_in(4) else {"pads": [side // 2] * 2 * len(spatial)}
    return graph.op(case.pick(("Conv", "Conv", "ConvTranspose")), x, weights, bias, group=group, **padding)


def _batch_norm(graph: Graph, x: Value) -> Value:
    case, width = graph.case, dims(x)[1]
    variance = case.constant(case.uniform((width,), *case.pick(((0.5, 2), (0.001, 0.01))), graph.dtype))
    operands = (x, *(_stored(graph, width) for _ in range(3)), variance)
    if case.opset >= 14 and graph.near_miss("training") and case.flag():
        result, *statistics = graph.op("BatchNormalization", *operands, training_mode=1, outputs=3)
        if case.flag():
            graph.mark_used(*statistics)
        return result
    return graph.op("BatchNormalization", *operands, epsilon=case.pick((None, 0.1)))


def _affine(graph: Graph, x: Value) -> Value:
    case, rank, width = graph.case, len(dims(x)), dims(x)[1]
    kind = case.pick(("Mul", "Add", "BatchNormalization", "Sub", "Div", "BatchNormalization"))
    if kind == "BatchNormalization":
        return _batch_norm(graph, x)
    channels = (width, *[1] * (rank - 2))
    shape = case.pick(
        (channels, (), (1, *channels), channels, (dims(x)[-1],), (dims(x)[0], *[1] * (rank - 1)))
    )
    if kind == "Div":
        return graph.op("Div", x, case.constant(case.uniform(shape, 0.5, 3, graph.dtype)))
    return graph.either_order(kind, x, _stored(graph, *shape))


@rewrite("affine")
def affine(graph: Graph) -> None:
    """Scales and shifts on either side of a layer. A shift before one does not reach its padding."""
    case = graph.case
    x = graph.input((case.pick((2, 4, 3)),) * case.between(2, 4), TAME)
    for part in case.pick(("la", "laa", "la", "al", "aa", "laa", "ala", "aal", "lal", "laaa")):
        with case.details():
            x = (_layer if part == "l" else _affine)(graph, x)


@rewrite("gemm", since=11, types=(*FLOATS, INT32, INT64))
def gemm(graph: Graph) -> None:
    """MatMul and Add are a Gemm only on matrices, and if the sum is no larger than the product."""
    case, miss = graph.case, graph.near_miss("vector", "batched", "one-row", "one-column", "higher-rank")
    side = case.between(2, 3)
    rows, columns = 1 if miss == "one-row" else side, 1 if miss == "one-column" else side
    shapes: list[tuple[int, ...]] = [(rows, side), (side, columns)]
    if miss in ("vector", "batched"):
        shapes[case.below(2)] = (side,) if miss == "vector" else (case.pick((1, side)), side, side)

    def factor(shape: tuple[int, ...], is_stored: bool) -> Value:
        is_flipped = len(shape) == 2 and case.one_in(4)
        shape = shape[::-1] if is_flipped else shape
        value = _stored(graph, *shape) if is_stored else open_input(graph, shape).value
        return graph.op("Transpose", value, perm=case.pick((None, [1, 0]))) if is_flipped else value

    y = graph.op("MatMul", factor(shapes[0], case.one_in(5)), factor(shapes[1], not case.one_in(4)))
    for _ in range(case.between(1, 2)):
        shape = case.pick(((side,), (), (side,), (side, side), (side, 1), (1, side)))
        shape = (1, 1, *shape) if miss == "higher-rank" else shape
        other = open_input(graph, shape).value if case.one_in(4) else _stored(graph, *shape)
        y = graph.either_order(case.pick(("Add", "Add", "Add", "Add", "Sub", "Mul")), y, other)


@rewrite("projection")
def projection(graph: Graph) -> None:
    """A linear layer between views, then a scale. That passes a product's one factor, and no Relu."""
    case, miss = graph.case, graph.near_miss("activation", "squared", "vector-scale", "row-bias", "fed-bias")
    batch, width = case.pick((2, 1, 3, 0)), case.pick((2, 4))
    x = open_input(graph, (batch, width, 2, width // 2))
    y = graph.op(
        "Reshape",
        x.value,
        joined(graph, [size_of(graph, x, 0), width, width]) if case.flag() else [0, width, width],
    )
    y = graph.op("MatMul", y, _stored(graph, width, width))
    if not case.one_in(4):
        bias = (
            graph.input((width,))
            if miss == "fed-bias"
            else _stored(graph, width, *[1] * (miss == "row-bias"))
        )
        y = graph.either_order("Add", y, bias)
    y = graph.op("Relu", y) if miss == "activation" else y
    y = graph.op("Reshape", y, [0, 1, width, width]) if case.flag() else graph.op("Unsqueeze", y, axes=[1])
    y = graph.op("Transpose", y, perm=[0, 1, 3, 2]) if case.flag() else y
    if miss == "squared" or case.flag():
        y = graph.op("MatMul", y, y if miss == "squared" else graph.input((width, width)))
    scale = _stored(graph, width) if miss == "vector-scale" else graph.number(case.pick((0.5, -3)))
    graph.declare_rank(
        graph.either_order("Mul", y, scale) if miss or case.flag() else graph.op("Div", y, scale), 4
    )


@rewrite("half-range", since=14, types=(FLOAT16,))
def half_range(graph: Graph) -> None:
    """Each step stays within float16, but the product of two constants does not."""
    case = graph.case
    size, first, second = case.pick(((2**-12, 2**9, 2**9), (2**13, 2**-13, 2**-13), (2**13, 2**-12, 0.0003)))
    x = case.fed(case.uniform((2, 2, 2), size, 2 * size, FLOAT16))
    kind = case.pick(("Mul", "MatMul", "Conv", "Div"))
    if kind in ("Mul", "Div"):
        y = graph.op(kind, x, graph.number(first if kind == "Mul" else 1 / first))
    else:
        shape = (2, 2) if kind == "MatMul" else (2, 2, 1)
        y = graph.op(kind, x, case.constant(case.uniform(shape, first / 2, first, FLOAT16)))
    if case.flag():
        graph.op("Mul", y, graph.number(second))
    else:
        graph.op("BatchNormalization", y, *(graph.number(value, (2,)) for value in (second, 0, 0, 1)))


@rewrite("constant-chain")
def constant_chain(graph: Graph) -> None:
    """Two constants in a row are one, unless that cancels, overflows or divides by zero."""
    case = graph.case
    x = open_input(graph, small_shape(graph, 0, 3, empty=True), (*TAME, "nan", "infinite"))
    y, kinds = x.value, case.pick((("Add", "Sub"), ("Mul", "Div"), ("Add", "Mul", "Sub", "Div", "Pow")))
    for _ in range(case.between(2, 3)):
        kind, shape = case.pick(kinds), case.pick(((), (), (1,), (1,) * (x.rank + 1), x.shape[-1:]))
        constant = graph.number(
            case.pick((2, 1, 0.5) if kind == "Pow" else (2, 1, 0, -1, 0.5, 3, 1000)), shape
        )
        y = graph.op(kind, y, constant) if kind == "Pow" else graph.either_order(kind, y, constant)


@rewrite("padded-window", since=11, types=(FLOAT32,))
def padded_window(graph: Graph) -> None:
    """A window takes a Pad over only if it treats its own padding alike, and ends in the same place."""
    case = graph.case
    x = case.fed(
        case.uniform((1, 2, case.between(3, 6), case.between(3, 6)), -3, case.pick((-1, 3)), FLOAT32)
    )
    before, after = ([case.pick((1, 0, 2)) for _ in range(2)] for _ in range(2))
    mode = case.pick((*[None] * 6, "reflect"))
    value = None if mode else case.pick((None, 0.0, None, -np.inf, None, 0.0, 1.0))
    kind = (
        "MaxPool"
        if value == -np.inf
        else case.pick((*("Conv", "AveragePool", "MaxPool") * 2, "ConvTranspose", "LpPool"))
    )
    x = graph.op(case.pick(("Relu", "LeakyRelu")), x) if case.one_in(3) else x
    fill = None if value is None else graph.number(value)
    if case.opset >= 18 and case.flag():
        y = graph.op("Pad", x, before + after, fill, case.pick(([2, 3], [-1, -2], [3, 2])), mode=mode)
    else:
        y = graph.op("Pad", x, [0, 0, *before, 0, 0, *after], fill, mode=mode)
    own: Any = case.pick(
        (
            {},
            {"pads": [1, 0, 0, 1]},
            {},
            {"pads": [0, 1, 1, 1]},
            {"auto_pad": "VALID"},
            {"auto_pad": "SAME_LOWER"},
        )
    )
    geometry: dict[str, Any] = {
        "kernel_shape": [case.between(2, 3)] * 2,
        "strides": [case.between(1, 2)] * 2,
        **own,
    }
    if kind.startswith("Conv"):
        graph.op(kind, y, graph.weight(2, 2, *geometry["kernel_shape"]), **geometry)
        return
    if kind != "LpPool" and not own:
        geometry["ceil_mode"] = int(case.one_in(3))
    if kind == "AveragePool":
        geometry["count_include_pad"] = case.below(2)
    graph.op(kind, y, outputs=2 if kind == "MaxPool" and case.one_in(3) else None, **geometry)
