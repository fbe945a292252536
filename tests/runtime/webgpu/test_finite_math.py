"""A finite result of finite inputs never depends on an infinity or a NaN on the way."""

import contextlib
import functools

import numpy as np
import pytest
from finite_math import with_finite_math
from onnx import numpy_helper

import modeleditor_runtime as rt
from modeleditor_conformance import labels
from modeleditor_conformance._generators.drawing import Origin, draw
from modeleditor_runtime._webgpu.device.device import Device
from modeleditor_runtime._webgpu.shaders.shaders import render

MOST = np.finfo(np.float32).max
# Rows of small values, of equal ones, and of ones whose sums, differences and squares overflow.
ROWS = np.float32(
    [[-9, -8, -7.5, 1], [0, 0, 0, 0], [-MOST] * 4, [MOST, -MOST, 3e38, 1], [3e38, 3e38, 3e38, -1e30]]
)
LONG = np.tile(ROWS, 17000)[[0, 3]]


@contextlib.contextmanager
def finite_math(moves_are_exact=False):
    pipeline = Device.pipeline
    rewritten = functools.cache(lambda key: with_finite_math(render(key), moves_are_exact))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Device, "pipeline", lambda device, key: pipeline(device, key, rewritten(key)))
        yield


@pytest.fixture
def holds(run_graph):
    """Compares with the CPU's result in float64, wherever float32 holds that."""

    def holds(function, *arrays, in_float64=True, moves_are_exact=False, **options):
        with finite_math(moves_are_exact):
            got = run_graph(function, *arrays, **options)
        wide = (x.astype(np.float64) if x.dtype == np.float32 and in_float64 else x for x in arrays)
        expected = run_graph(function, *wide, provider="cpu", opset=options.get("opset", 24))
        is_finite = np.abs(expected) <= MOST
        assert is_finite.any()
        np.testing.assert_allclose(got[is_finite], expected[is_finite], rtol=1e-4, atol=1e-5)

    return holds


def test_the_rewritten_shaders_do_lose_infinities(run_graph):
    with finite_math():
        y = run_graph(lambda model, x: 1 / (x * x), np.float32([2, 1e30]))
    np.testing.assert_allclose(y, [1 / 4, -1 / 7], rtol=1e-6)


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("x", [ROWS, np.tile(ROWS, 10), LONG], ids=["short", "shared", "long"])
def test_softmax(holds, family, op_type, x):
    holds(lambda model, x: getattr(model.op, op_type)(x), x, kernel_family=family)


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax", "ReduceLogSumExp"])
def test_minus_infinity_as_a_mask(holds, op_type):
    x = np.float32([[-np.inf, -9, -8, -np.inf]])
    holds(lambda model, x: getattr(model.op, op_type)(x), x, moves_are_exact=True)


@pytest.mark.parametrize("op_type", ["Max", "Min", "Mean", "LogSum", "LogSumExp", "L2"])
@pytest.mark.parametrize("x", [ROWS, LONG], ids=["short", "long"])
def test_reductions(holds, op_type, x):
    holds(lambda model, x: getattr(model.op, f"Reduce{op_type}")(x, [1]), x)


def image(model, x):
    return model.op.Reshape(x, [1, 5, 4])


OTHERS = {
    "MaxPool": lambda m, x: m.op.MaxPool(image(m, x), kernel_shape=[2]),
    "padded MaxPool": lambda m, x: m.op.MaxPool(image(m, x), kernel_shape=[3], pads=[2, 2]),
    "GlobalMaxPool": lambda m, x: m.op.GlobalMaxPool(image(m, x)),
    "AveragePool": lambda m, x: m.op.AveragePool(image(m, x), kernel_shape=[3]),
    "ArgMax": lambda m, x: m.op.ArgMax(x, axis=1),
    "TopK": lambda m, x: m.op.TopK(x, [2])[0],
    "Mean": lambda m, x: m.op.Mean(x, x, x),
    "ScatterElements": lambda m, x: m.op.ScatterElements(x, np.zeros((5, 4), np.int64), x, reduction="min"),
    "LpNormalization": lambda m, x: m.op.LpNormalization(x, p=1),
    "LayerNormalization": lambda m, x: m.op.LayerNormalization(x, np.ones(4, x.dtype)),
    "LRN": lambda m, x: m.op.LRN(m.op.Reshape(x, [5, 4, 1, 1]), size=3, beta=0.5),
    "loss": lambda m, x: m.op.NegativeLogLikelihoodLoss(m.op.Abs(x), np.int64([0] * 5)),
    "Pow": lambda m, x: m.op.Pow(np.array([0.25, 0.01, 1e30, 1], x.dtype), x),
    "whole Pow": lambda m, x: m.op.Pow(x, np.array(-2, x.dtype)),
    "Swish": lambda m, x: m.op.Swish(x, alpha=4.0),
    "HardSigmoid": lambda m, x: m.op.HardSigmoid(x, alpha=4.0),
    "fused HardSigmoid": lambda m, x: m.op.HardSigmoid(-x, alpha=4.0),
    "Clip from below": lambda m, x: m.op.Clip(-x, np.array(2, x.dtype)),
    "Clip from above": lambda m, x: m.op.Clip(-x, None, np.array(-2, x.dtype)),
    **{
        name: lambda m, x, name=name: getattr(m.op, name)(x)
        for name in ("Sigmoid", "Tanh", "Softplus", "Softsign", "Mish", "Gelu", "Elu", "Erf", "Asinh", "Atan")
    },
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_operators(holds, name):
    holds(OTHERS[name], ROWS)


def test_celu(holds):
    holds(lambda model, x: model.op.Celu(x, alpha=0.25), ROWS, in_float64=False)


@pytest.mark.parametrize("precision", [1, 10])
@pytest.mark.parametrize("x", [ROWS, np.float32([-1000, 65, 66, 1e5])])
def test_quantisation_saturates(holds, x, precision):
    def graph(model, x):
        return model.op.QuantizeLinear(x, np.float32(1e-3), np.uint16(3), precision=precision)

    holds(graph, x, in_float64=False)


@pytest.mark.parametrize("queries", [3, 20])
@pytest.mark.parametrize("hidden", [None, False, -MOST, -np.inf])
def test_attention(holds, family, normal, queries, hidden):
    q, k, v = (normal(1, 2, queries, 4) for _ in range(3))
    q[0, 0, 2] *= 1e37
    seen = normal(queries, queries) > 0
    seen[1], seen[2, 0] = False, True
    masks = [] if hidden is None else [seen if hidden is False else np.where(seen, 0, np.float32(hidden))]
    for attributes in ({}, {"softcap": 0.01, "left_window_size": 4}):
        holds(
            functools.partial(lambda model, *x, **a: model.op.Attention(*x, is_causal=1, **a), **attributes),
            q, k, v, *masks, in_float64=False, moves_are_exact=hidden == -np.inf, kernel_family=family,
            opset=25,
        )  # fmt: skip


def test_two_masks_of_the_lowest_float(holds, family, normal):
    def graph(model, x, padding, bias):
        return model.domain("com.microsoft").MultiHeadAttention(
            x, x, x, None, padding, bias, num_heads=2, mask_filter_value=float(-MOST)
        )

    bias = np.where(normal(1, 1, 16, 16) > 0, 0, -MOST)
    holds(graph, normal(1, 16, 8), np.int32([9]), bias, in_float64=False, kernel_family=family)


def test_infinite_inputs_keep_their_results(run_graph, family):
    x = np.float32([[-np.inf] * 3, [-np.inf, 0, 1], [np.inf, 0, 1], [np.nan, 0, 1], [-np.nan, -np.inf, 0]])
    reductions = [f"Reduce{name}" for name in ("Max", "Min", "Mean", "LogSumExp")]

    def graph(model, x):
        pooled = model.op.MaxPool(model.op.Unsqueeze(x, [0]), kernel_shape=[2], pads=[1, 1])
        reduced = (getattr(model.op, name)(x, [1]) for name in reductions)
        return [model.op.Softmax(x), model.op.LogSoftmax(x), pooled, *reduced]

    for got, expected in zip(
        run_graph(graph, x, kernel_family=family), run_graph(graph, x, provider="cpu"), strict=True
    ):
        np.testing.assert_allclose(got, expected, rtol=1e-5)


def is_float(x):
    return isinstance(x, np.ndarray) and x.dtype.name in ("float32", "float16", "bfloat16")


@pytest.mark.slow
@pytest.mark.parametrize("label", [label for label in labels() if not label.startswith(("fusion", "graph"))])
def test_generated_cases_give_what_they_give_with_ieee_arithmetic(open_session, label):
    for index in range(12):
        case = draw(Origin(0, label, index, False)).case
        given = [*case.feeds.values(), *map(numpy_helper.to_array, case.model.graph.initializer)]
        # Products of two huge inputs overflow by their nature, so those are left to the tests above.
        if not all((np.abs(x) < 1e15).all() for x in given if is_float(x)):
            continue
        try:
            expected, again = (open_session(case.model, "webgpu").run(None, case.feeds) for _ in range(2))
        except rt.Error:
            continue
        with finite_math():
            results = open_session(case.model, "webgpu").run(None, case.feeds)
        for got, exact, repeated in zip(results, expected, again, strict=True):
            if is_float(got) and exact.tobytes() == repeated.tobytes():  # not a random draw
                got, exact = (x[np.isfinite(exact)].astype(np.float64) for x in (got, exact))
                bound = (1e-4 if repeated.itemsize == 4 else 1e-2) * np.abs(exact).max(initial=0)
                np.testing.assert_allclose(got, exact, rtol=0, atol=bound + 1e-6, err_msg=repr(case))
