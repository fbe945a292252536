"""Patterns around matrix products, convolutions and pooling."""

from __future__ import annotations

from ..operators.convolution import conv_layer
from ..operators.linear import product_sizes
from ..types import FLOAT16, FLOAT32, INT8, UINT8
from ..windows import spatial_rank
from .graph import Graph, Value, dims, fusion


def _epilogue(graph: Graph, y: Value, bias_shape: tuple[int, ...], miss: str) -> None:
    """Some of bias, activation and residual, in the orders that networks have them."""
    case = graph.case
    for part in case.pick(("b", "ba", "a", "br", "bar", "bra", "ra", "ab", "bb", "baa")):
        if part == "a":
            y = graph.activation(y)
        elif part == "r":
            shape = (2, *dims(y)) if miss == "wider-residual" else dims(y)
            y = graph.either_order("Add", y, y if miss == "own-residual" else graph.input(shape))
        elif miss == "subtracted":
            y = graph.op("Sub", graph.weight(*bias_shape), y)
        else:
            y = graph.either_order("Add", y, graph.weight(*bias_shape))


_EPILOGUE_MISSES = ("other-axis", "wider-bias", "subtracted", "wider-residual", "own-residual")


def _product(graph: Graph, *, square: bool = False) -> Value:
    case, (rows, inner, columns) = graph.case, product_sizes(graph.case, large=False)
    if square:
        rows = columns = min(columns, 259)
    if not case.one_in(3):
        batch = (1,) if case.is_real else case.shape(0, 2, budget=6)
        return graph.op("MatMul", graph.input((*batch, rows, inner)), graph.weight(inner, columns))
    flipped = case.flag()
    return graph.op(
        "Gemm",
        graph.input((rows, inner)),
        graph.weight(*((columns, inner) if flipped else (inner, columns))),
        graph.bias(columns),
        transB=int(flipped),
        alpha=case.pick((None, None, 0.5)),
        beta=case.pick((None, None, 2.0)),
    )


@fusion("matmul-epilogue")
def matmul_epilogue(graph: Graph) -> None:
    miss = graph.near_miss(*_EPILOGUE_MISSES)
    y = _product(graph, square=miss == "other-axis")
    columns = dims(y)[-1]
    shapes = {"other-axis": (columns, 1), "wider-bias": (2, *[1] * (len(dims(y)) - 1), columns)}
    _epilogue(graph, y, shapes.get(miss) or graph.case.pick(((columns,), (columns,), (1, columns), ())), miss)


@fusion("matmul-scale")
def matmul_scale(graph: Graph) -> None:
    case, miss = graph.case, graph.near_miss("divided-into", "vector", "higher-rank")
    rows, inner, columns = product_sizes(case, large=False, empty=False)

    def scaled(x: Value) -> Value:
        factor = graph.number(case.pick((0.5, 3, -2)), (1, 1, 1, 1) if miss == "higher-rank" else ())
        if miss == "vector":
            return graph.op("Mul", x, graph.weight(dims(x)[-1]))
        if miss == "divided-into":
            return graph.op("Div", factor, graph.op("Add", graph.op("Abs", x), graph.number(1)))
        return graph.either_order("Mul", x, factor) if case.flag() else graph.op("Div", x, factor)

    places = case.pick(("y", "a", "b", "ay", "aby"))
    a = graph.input((rows, inner))
    b = graph.weight(inner, columns) if case.flag() else graph.input((inner, columns))
    y = graph.op("MatMul", scaled(a) if "a" in places else a, scaled(b) if "b" in places else b)
    if "y" in places:
        scaled(y)


@fusion("transpose-matmul")
def transpose_matmul(graph: Graph) -> None:
    case, miss = graph.case, graph.near_miss("batch-axes")
    rows, inner, columns = product_sizes(case, large=False, empty=False)
    batch = (1,) if case.is_real else case.shape(1 if miss else 0, 2, empty=False, budget=6)
    rank = len(batch) + 2

    def transposed(shape: tuple[int, ...]) -> Value:
        order = case.permutation(rank) if miss else [*range(rank - 2), rank - 1, rank - 2]
        source = graph.input([shape[order.index(axis)] for axis in range(rank)])
        return graph.op("Transpose", source, perm=None if rank == 2 and case.flag() else order)

    places = case.pick(("a", "b", "ab", "y", "aby"))
    a = (transposed if "a" in places else graph.input)((*batch, rows, inner))
    b = (transposed if "b" in places else graph.input)((*batch, inner, columns))
    y = graph.op("Gemm", a, b, alpha=2.0) if rank == 2 and case.one_in(3) else graph.op("MatMul", a, b)
    if "y" in places:
        graph.op("Transpose", y, perm=case.permutation(rank)[::-1])


def _convolution(graph: Graph, x: Value | None = None) -> Value:
    case = graph.case
    if x is None:
        shape, weights, attributes = conv_layer(case)
        x = graph.input(shape)
    else:
        kernel = [min(size, case.pick((1, 3, 2))) for size in dims(x)[2:]]
        weights = (case.pick((2, 3, 4, 8)), dims(x)[1], *kernel)
        padding = case.pick((None, "pads", "SAME_UPPER", "VALID"))
        attributes = {"pads": [1] * 2 * len(kernel)} if padding == "pads" else {"auto_pad": padding}
    bias = graph.bias(weights[0])
    return graph.op("Conv", x, graph.weight(*weights), bias, **attributes)


def _per_channel(y: Value, miss: str) -> tuple[int, ...]:
    shape = dims(y)
    if miss == "other-axis":
        return shape[-1:]
    return (*((2, 1) if miss == "wider-bias" else ()), shape[1], *[1] * (len(shape) - 2))


@fusion("conv-epilogue")
def conv_epilogue(graph: Graph) -> None:
    miss, y = graph.near_miss(*_EPILOGUE_MISSES), _convolution(graph)
    _epilogue(graph, y, _per_channel(y, miss), miss)


def _batch_norm(graph: Graph, x: Value) -> Value:
    case, channels = graph.case, dims(x)[1]
    variance = graph.parameter(case.uniform((channels,), *case.pick(((0.5, 2), (0.001, 0.01))), graph.dtype))
    parameters = (graph.weight(channels) for _ in range(3))
    return graph.op("BatchNormalization", x, *parameters, variance, epsilon=case.pick((None, 0.1)))


@fusion("conv-batch-norm")
def conv_batch_norm(graph: Graph) -> None:
    case, miss = graph.case, graph.near_miss("activation-between", "transposed", "shared-weights", "matmul")
    if miss == "transposed":
        y = graph.op(
            "ConvTranspose", graph.input((1, 3, case.size(5), case.size(5))), graph.weight(3, 3, 2, 2)
        )
    elif miss == "shared-weights":
        weights = graph.weight(3, 2, 3)
        _, y = (graph.op("Conv", graph.input((1, 2, 2 + case.size(9))), weights) for _ in range(2))
    else:
        y = _product(graph) if miss == "matmul" else _convolution(graph)
    y = _batch_norm(graph, graph.op("Relu", y) if miss == "activation-between" else y)
    if case.flag():
        graph.activation(graph.either_order("Add", y, graph.input(dims(y))) if case.flag() else y)


@fusion("conv-scale")
def conv_scale(graph: Graph) -> None:
    case, miss, y = graph.case, graph.near_miss("other-axis", "wider-bias"), _convolution(graph)
    shape = _per_channel(y, miss)
    for kind in case.pick((("Mul",), ("Mul", "Add"), ("Add", "Mul"), ("Mul", "Mul"))):
        y = graph.either_order(kind, y, graph.weight(*(() if case.one_in(5) else shape)))


@fusion("pad-window")
def pad_window(graph: Graph) -> None:
    """Padding may move into a convolution if it is zeros on the spatial axes; into pooling, hardly ever."""
    case, miss = graph.case, graph.near_miss("other-value", "edge", "channels", "negative")
    rank = spatial_rank(case)
    x = graph.input((case.size(2), case.between(1, 4), *(2 + case.size(5) for _ in range(rank))))
    before, after = ([0, 0, *(case.pick((1, 0, 2)) for _ in range(rank))] for _ in range(2))
    after[1], before[2] = int(miss == "channels"), -1 if miss == "negative" else before[2]
    value = graph.number(1.5) if miss == "other-value" else graph.number(0) if case.flag() else None
    padded = graph.op("Pad", x, before + after, value, mode="edge" if miss == "edge" else None)
    kind = case.pick(("Conv", "MaxPool", "AveragePool", "Conv"))
    if kind == "Conv":
        _convolution(graph, padded)
        return
    counts_padding = case.below(2) if kind == "AveragePool" else None
    geometry = {
        "kernel_shape": [2] * rank,
        "strides": [case.between(1, 2)] * rank,
        "pads": [case.below(2)] * 2 * rank,
    }
    graph.op(kind, padded, count_include_pad=counts_padding, **geometry)


@fusion("channels-last")
def channels_last(graph: Graph) -> None:
    """A converted TensorFlow block. Optimisers move and cancel its transposes, and change its layout."""
    case, miss = graph.case, graph.near_miss("other-order")
    x = graph.op("Transpose", graph.input(case.shape(4, 4, empty=False, budget=300)), perm=[0, 3, 1, 2])
    y = graph.activation(_convolution(graph, x))
    form = case.below(5)
    if form == 1:
        y = graph.op("MaxPool", y, kernel_shape=[2, 2], pads=[0, 0, 1, 1])
    elif form == 2:
        y = graph.op("Mul", y, graph.op("Sigmoid", graph.op("GlobalAveragePool", y)))
    elif form == 3:
        y = graph.op("Concat", y, graph.op("Neg", y), axis=case.pick((1, 2, -1)))
    elif form == 4:
        y = _convolution(graph, y)
    graph.op("Transpose", y, perm=[0, 3, 2, 1] if miss else [0, 2, 3, 1])


@fusion("quantized", since=13, types=(FLOAT32,))
def quantized(graph: Graph) -> None:
    """An operator between DequantizeLinear and QuantizeLinear, which becomes one integer kernel."""
    case = graph.case
    dtype = case.pick((UINT8, INT8))

    def parameters(scale: float) -> list[Value]:
        return [case.constant(scale, FLOAT32), case.constant(case.pick((0, 3, 100)), dtype)]

    def dequantized(store: Value, *shape: int) -> Value:
        return graph.op(
            "DequantizeLinear",
            store(case.integers(shape, 0, 127, dtype)),
            *parameters(case.pick((0.125, 0.03))),
        )

    channels = case.between(1, 5)
    kind = case.pick(("MatMul", "Conv", "Add", "Mul", "Relu", "MaxPool", "Transpose"))
    x = dequantized(case.fed, case.size(2), channels, case.size(5), channels)
    shapes = {"MatMul": (channels, 4), "Conv": (3, channels, 1, 1), "Add": (channels,), "Mul": (channels,)}
    other = dequantized(case.constant, *shapes[kind]) if kind in shapes else None
    y = graph.op(kind, x, other, kernel_shape=[1, 1] if kind == "MaxPool" else None)
    result = parameters(case.pick((0.125, 0.7, 4)))
    y = graph.op("QuantizeLinear", graph.op("Relu", y) if case.one_in(4) else y, *result)
    if case.flag():
        graph.op("DequantizeLinear", y, *result)


@fusion("dynamic-quantized", types=(FLOAT32,))
def dynamic_quantized(graph: Graph) -> None:
    case, (rows, inner, columns) = graph.case, product_sizes(graph.case, large=False, empty=False)
    x = case.fed(case.uniform((rows, inner), -1, 3, FLOAT32))
    codes, scale, zero = graph.op("DynamicQuantizeLinear", x, outputs=3)
    dtype, shape = case.pick((INT8, UINT8)), case.pick(((), (columns,)))
    weights, weight_zero = (
        case.constant(case.integers(part, 0, 63, dtype)) for part in ((inner, columns), shape)
    )
    product = graph.cast(graph.op("MatMulInteger", codes, weights, zero, weight_zero), FLOAT32)
    y = graph.op(
        "Mul", product, graph.op("Mul", scale, case.constant(case.uniform(shape, 0.01, 0.1, FLOAT32)))
    )
    if case.flag():
        graph.op("Add", y, graph.weight(columns))


@fusion("half-weights", types=(FLOAT32,))
def half_weights(graph: Graph) -> None:
    """Weights stored as float16 and widened for use."""
    case, (rows, inner, columns) = graph.case, product_sizes(graph.case, large=False)
    weights = case.constant(case.weights((inner, columns), FLOAT16))
    graph.op("MatMul", graph.input((rows, inner)), graph.cast(weights, FLOAT32))
