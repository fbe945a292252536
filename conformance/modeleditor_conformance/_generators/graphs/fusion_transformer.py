"""Patterns that optimisers look for in transformers, as exporters write them."""

from __future__ import annotations

import math

import numpy as np

from ..arrays import MODERATE
from ..networks import ATTENTION, TOKENS
from ..types import FLOAT16, FLOAT32, INT64
from .graph import Graph, Value, dims, fusion


def _tokens(graph: Graph, *, square: bool = False) -> Value:
    """[..., hidden]. With `square` the last two sizes are equal, so that a wrong axis still fits."""
    shape = graph.case.shape(2, 4, empty=False, budget=600, real=() if square else TOKENS)
    if square:
        shape = (*shape[:-2], *[max(2, min(shape[-1], 9))] * 2)
    return graph.input(shape, MODERATE)


def _square(graph: Graph, x: Value, exponent: float = 2) -> Value:
    if exponent == 2 and graph.case.one_in(3):
        return graph.op("Mul", x, x)
    return graph.op("Pow", x, graph.number(exponent))


def _divide_by_root(graph: Graph, x: Value, variance: Value, miss: str) -> Value:
    epsilon = graph.number(
        graph.case.pick((1e-5, 1e-3, 0.5) if graph.dtype == FLOAT16 else (1e-5, 1e-12, 1e-6, 0.5))
    )
    if miss == "epsilon-outside":
        return graph.op("Div", x, graph.op("Add", graph.op("Sqrt", variance), graph.number(0.5)))
    root = graph.op("Sqrt", graph.either_order("Add", variance, epsilon))
    form = graph.case.below(4)
    if form < 2:
        return graph.op("Div", x, root)
    inverse = graph.op("Reciprocal", root) if form == 2 else graph.op("Div", graph.number(1), root)
    return graph.either_order("Mul", x, inverse)


def _scale_and_shift(graph: Graph, x: Value, miss: str, *, shift: bool = True) -> Value:
    width = dims(x)[-1]
    shape = {"column-scale": (width, 1), "wider-scale": (2, *[1] * (len(dims(x)) - 1), width)}.get(
        miss, (width,)
    )
    if not graph.case.one_in(8):
        x = graph.either_order("Mul", x, graph.weight(*shape))
    return graph.either_order("Add", x, graph.weight(width)) if shift and not graph.case.one_in(4) else x


def _layer_norm(graph: Graph, x: Value, miss: str = "") -> Value:
    last = graph.case.pick((-1, len(dims(x)) - 1))
    axes = {"other-axis": [-2], "two-axes": [-2, -1]}.get(miss, [last])
    mean = graph.op(
        "ReduceMean", x, axes=axes, keepdims=0 if miss == "dropped-axis" and len(dims(x)) == 2 else None
    )
    centred = graph.op("Sub", mean, x) if miss == "swapped-operands" else graph.op("Sub", x, mean)
    squares = _square(graph, centred, 4 if miss == "other-power" else 2)
    variance = graph.op("ReduceMean", squares, axes=[-2] if miss == "mixed-axes" else axes)
    numerator = x if miss == "uncentred" else graph.op("Sub", x, mean) if graph.case.one_in(6) else centred
    return _scale_and_shift(graph, _divide_by_root(graph, numerator, variance, miss), miss)


@fusion("layer-norm")
def layer_norm(graph: Graph) -> None:
    miss = graph.near_miss(
        *("other-axis", "two-axes", "mixed-axes", "dropped-axis", "swapped-operands", "other-power"),
        *("uncentred", "epsilon-outside", "column-scale", "wider-scale"),
    )
    _layer_norm(graph, _tokens(graph, square=bool(miss)), miss)


@fusion("rms-norm")
def rms_norm(graph: Graph) -> None:
    miss = graph.near_miss(
        "other-axis", "other-power", "other-input", "sum", "epsilon-outside", "column-scale"
    )
    x = _tokens(graph, square=bool(miss))
    squares = _square(graph, x, 4 if miss == "other-power" else 2)
    mean = graph.op(
        "ReduceSum" if miss == "sum" else "ReduceMean", squares, axes=[-2 if miss == "other-axis" else -1]
    )
    numerator = graph.input(dims(x)) if miss == "other-input" else x
    _scale_and_shift(graph, _divide_by_root(graph, numerator, mean, miss), miss, shift=False)


@fusion("skip-layer-norm")
def skip_layer_norm(graph: Graph) -> None:
    case, miss = graph.case, graph.near_miss("broadcast-skip", "other-axis", "difference")
    x = graph.input(
        case.shape(3, 3, empty=False, budget=600, real=TOKENS)
        if not case.one_in(4)
        else case.shape(2, 4, empty=False)
    )
    shape = dims(x)
    if case.flag():
        x = graph.either_order("Add", x, graph.weight(shape[-1]))
    skip = graph.input(case.broadcastable(shape) if miss == "broadcast-skip" else shape)
    total = graph.either_order("Sub" if miss == "difference" else "Add", x, skip)
    if case.opset < 17:
        _layer_norm(graph, total, miss)
        return
    axis = -2 if miss == "other-axis" else -1
    bias = graph.weight(*shape[axis:]) if not case.one_in(4) else None
    graph.op(
        "LayerNormalization",
        total,
        graph.weight(*shape[axis:]),
        bias,
        axis=axis,
        epsilon=case.pick((None, 0.25)),
    )


def _halved_product(graph: Graph, x: Value, curve: Value, miss: str) -> Value:
    """0.5 * x * (1 + curve), in each of the orders that exporters use."""
    gate = graph.either_order("Add", curve, graph.number(2 if miss == "other-offset" else 1))
    half = graph.number(
        0.55 if miss == "other-half" else 0.5, (1,) * (len(dims(x)) + 1) if miss == "higher-rank" else ()
    )
    x = graph.input(dims(x)) if miss == "other-input" else x
    first, second, third = graph.case.pick(((x, gate, half), (x, half, gate), (gate, half, x)))
    return graph.either_order("Mul", graph.either_order("Mul", first, second), third)


_GELU_MISSES = ("other-constant", "other-offset", "other-half", "other-input", "higher-rank")


def _erf_gelu(graph: Graph, x: Value, miss: str = "") -> Value:
    root = graph.case.pick((1.5, 1.42)) if miss == "other-constant" else math.sqrt(2)
    scaled = (
        graph.either_order("Mul", x, graph.number(1 / root))
        if graph.case.flag()
        else graph.op("Div", x, graph.number(root))
    )
    return _halved_product(graph, x, graph.op("Erf", scaled), miss)


@fusion("gelu-erf")
def gelu_erf(graph: Graph) -> None:
    miss, x = graph.near_miss(*_GELU_MISSES), graph.input(graph.case.shape(1, real=TOKENS))
    _erf_gelu(
        graph, graph.either_order("Add", x, graph.weight(dims(x)[-1])) if graph.case.one_in(3) else x, miss
    )


@fusion("gelu-tanh")
def gelu_tanh(graph: Graph) -> None:
    miss, x = graph.near_miss(*_GELU_MISSES, "other-power"), graph.input(graph.case.shape(1))
    if miss == "other-power" or graph.case.flag():
        cube = graph.op("Pow", x, graph.number(2 if miss == "other-power" else 3))
    else:
        cube = graph.either_order("Mul", graph.op("Mul", x, x), x)
    term = graph.either_order("Mul", cube, graph.number(0.05 if miss == "other-constant" else 0.044715))
    inner = graph.either_order(
        "Mul", graph.either_order("Add", x, term), graph.number(math.sqrt(2 / math.pi))
    )
    _halved_product(graph, x, graph.op("Tanh", inner), miss)


@fusion("gated-activation")
def gated_activation(graph: Graph) -> None:
    """SiLU, QuickGELU and HardSwish, alone or gating a second value."""
    case, miss = graph.case, graph.near_miss("other-input", "other-constant")
    x = graph.input(case.shape(1, real=TOKENS), MODERATE)
    source = graph.input(dims(x)) if miss == "other-input" else x
    form = case.below(3)
    if form == 2:
        gate = graph.op("HardSigmoid", source, alpha=0.2 if miss == "other-constant" else 1 / 6)
    else:
        gate = graph.op("Sigmoid", graph.either_order("Mul", source, graph.number(1.702)) if form else source)
    result = graph.either_order("Mul", x, gate)
    if case.flag():
        graph.either_order("Mul", result, graph.input(case.broadcastable(dims(x))))


def _linear(graph: Graph, x: Value, columns: int, *, bias: bool = True) -> Value:
    rows = dims(x)[-1]
    product = graph.op(
        "MatMul",
        x,
        graph.parameter(graph.case.uniform((rows, columns), -(rows**-0.5), rows**-0.5, graph.dtype)),
    )
    return graph.either_order("Add", product, graph.weight(columns)) if bias else product


@fusion("feed-forward")
def feed_forward(graph: Graph) -> None:
    case, x = graph.case, graph.input(graph.case.shape(2, 3, empty=False, budget=200))
    width, bias, form = case.pick((4, 3, 8, 16, 33)), case.flag(), case.below(3)
    hidden = _linear(graph, x, width, bias=bias)
    hidden = _erf_gelu(graph, hidden) if form == 1 else graph.activation(hidden)
    if form == 2:
        hidden = graph.op("Mul", hidden, _linear(graph, x, width, bias=bias))
    graph.either_order("Add", _linear(graph, hidden, dims(x)[-1], bias=bias), x)


@fusion("parallel-projections")
def parallel_projections(graph: Graph) -> None:
    case, miss = graph.case, graph.near_miss("some-biased", "different-activations", "other-input", "chained")
    x = graph.input(case.shape(2, 4, empty=False, budget=300))
    width, bias, equal = case.size(33), case.flag(), case.flag()
    for index in range(case.between(2, 4)):
        source = graph.input(dims(x)) if miss == "other-input" and index == 1 else x
        y = _linear(
            graph,
            source,
            width if equal else width + index,
            bias=index == 1 if miss == "some-biased" else bias,
        )
        if miss == "different-activations" and index:
            graph.activation(y)
        if miss == "chained" and index == 1:
            x = y


@fusion("softmax")
def softmax(graph: Graph) -> None:
    miss = graph.near_miss("mixed-axes", "other-numerator")
    x = _tokens(graph, square=bool(miss))
    axes = [graph.case.pick((-1, -1, -2))]
    shifted = graph.op("Sub", x, graph.op("ReduceMax", x, axes=axes))
    powers = graph.op("Exp", shifted)
    total = graph.op("ReduceSum", powers, axes=[-3 - axes[0]] if miss == "mixed-axes" else axes)
    if miss == "mixed-axes":
        total = graph.op("Add", total, graph.number(1))
    graph.op("Div", shifted if miss == "other-numerator" else powers, total)


def _reshaped(graph: Graph, x: Value, tail: list[int], dynamic: bool) -> Value:
    """Keep the first two axes, by zeros or by the shape arithmetic that tracing records."""
    if not dynamic:
        return graph.op("Reshape", x, [0, 0, *tail])
    shape = graph.op("Shape", x)
    sizes = [graph.op("Gather", shape, graph.case.constant(axis), axis=0) for axis in (0, 1)]
    target = graph.op("Concat", *(graph.op("Unsqueeze", size, axes=[0]) for size in sizes), tail, axis=0)
    return graph.op("Reshape", x, target)


def _attention_mask(graph: Graph, batch: int, heads: int, queries: int, keys: int) -> Value:
    case = graph.case
    if case.flag():
        return graph.input(
            case.pick(((batch, 1, 1, keys), (queries, keys), (batch, heads, queries, keys), (keys,)))
        )
    kept = case.integers((batch, keys), 0, 1, INT64)
    kept[:, 0] = 1
    mask = graph.cast(graph.op("Unsqueeze", case.fed(kept), axes=[1, 2]), graph.dtype)
    lowest = case.pick((-10_000, float(np.finfo(graph.dtype).min)))
    return graph.op("Mul", graph.op("Sub", graph.number(1), mask), graph.number(lowest))


@fusion("attention", since=13, types=(*[FLOAT32] * 5, FLOAT16))
def attention(graph: Graph) -> None:
    case = graph.case
    miss = graph.near_miss(
        "other-axis", "untransposed-keys", "other-scale", "scale-after-mask", "unmerged-heads"
    )
    batch, heads, size = case.size(3), case.between(1, 3), case.pick((2, 4, 3, 8, 16))
    queries = size if miss else case.size(17)
    keys = case.size(17) if not miss and case.one_in(4) else queries
    if layer := case.real([] if miss else [row for row in ATTENTION if row.heads * row.size <= 768]):
        batch, heads, size, queries = 1, layer.heads, layer.size, layer.queries
        keys = queries + layer.past
    dynamic, projected, hidden = case.flag(), case.flag(), heads * size
    x = graph.input((batch, queries, hidden))
    memory = x if keys == queries else graph.input((batch, keys, hidden))

    def split_heads(source: Value, order: list[int], first: bool = False) -> Value:
        source = (
            _linear(graph, source, hidden) if projected else source if first else graph.input(dims(source))
        )
        return graph.op("Transpose", _reshaped(graph, source, [heads, size], dynamic), perm=order)

    two_steps = miss == "untransposed-keys" or case.one_in(4)
    query = split_heads(x, [0, 2, 1, 3], True)
    key = split_heads(memory, [0, 2, 1, 3] if two_steps else [0, 2, 3, 1])
    if two_steps and miss != "untransposed-keys":
        key = graph.op("Transpose", key, perm=[0, 1, 3, 2])
    scale = 0.3 if miss == "other-scale" else size**-0.5
    place = "late" if miss == "scale-after-mask" else case.pick(("divide", "multiply", "query", "both"))
    if place in ("query", "both"):
        query = graph.op("Mul", query, graph.number(scale if place == "query" else math.sqrt(scale)))
        key = graph.op("Mul", key, graph.number(math.sqrt(scale))) if place == "both" else key
    scores = graph.op("MatMul", query, key)
    if place == "divide":
        scores = graph.op("Div", scores, graph.number(1 / scale))
    elif place == "multiply":
        scores = graph.op("Mul", scores, graph.number(scale))
    if place == "late" or not case.one_in(3):
        scores = graph.either_order("Add", scores, _attention_mask(graph, batch, heads, queries, keys))
    if place == "late":
        scores = graph.op("Mul", scores, graph.number(scale))
    weights = graph.op("Softmax", scores, axis=2 if miss == "other-axis" else case.pick((-1, 3)))
    mixed = graph.op("MatMul", weights, split_heads(memory, [0, 2, 1, 3]))
    mixed = graph.op("Transpose", mixed, perm=[0, 2, 3, 1] if miss == "unmerged-heads" else [0, 2, 1, 3])
    graph.declare_rank(_reshaped(graph, mixed, [hidden], dynamic), 3)


@fusion("rotary")
def rotary(graph: Graph) -> None:
    case, miss = graph.case, graph.near_miss("unswapped", "other-sign")
    half, length = case.pick((1, 2, 4, 8)), case.size(9)
    x = graph.input((case.size(2), case.between(1, 3), length, 2 * half))
    low, high = (graph.op("Slice", x, [start], [end], [-1]) for start, end in ((0, half), (half, 2**62)))
    low, high = (high, low) if miss == "unswapped" else (low, high)
    parts = (high, graph.op("Neg", low)) if miss == "other-sign" else (graph.op("Neg", high), low)
    cosines, sines = (graph.input((1, 1, length, 2 * half)) for _ in range(2))
    graph.op("Add", graph.op("Mul", x, cosines), graph.op("Mul", graph.op("Concat", *parts, axis=-1), sines))


@fusion("embedding")
def embedding(graph: Graph) -> None:
    case = graph.case
    batch, length, width = case.size(3), case.size(9), case.pick((4, 3, 8, 17))
    words, kinds = (
        graph.op("Gather", graph.weight(rows, width), case.fed(case.integers((batch, length), 0, rows - 1)))
        for rows in (11, 2)
    )
    positions = graph.op("Gather", graph.weight(12, width), graph.parameter(np.arange(length)[None]))
    _layer_norm(graph, graph.op("Add", graph.op("Add", words, kinds), positions))
