"""The kernels that keep channels last, and those that share their tiles, against the NumPy definitions."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from modeleditor_runtime._cpu.fast import tiling
from modeleditor_runtime._cpu.fast.chains import plan_copy
from modeleditor_runtime._cpu.fast.site import PLANNERS, Resources, Site
from modeleditor_runtime._interface.fused import ChainStep, encode_steps
from modeleditor_runtime._operators.kernels import bind

FUSED = "ai.modeleditor.FusedConv"
RANDOM = np.random.default_rng(0)


def last(x):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, -1)), -1, 1)


def codes(dtype, *shape):
    return np.asarray(RANDOM.integers(256, size=shape)).astype(dtype)


def chain(*steps):
    return encode_steps(ChainStep(name, operands, dict(rest)) for name, operands, *rest in steps)


GEOMETRIES = [
    ((2, 5, 70), (17, 5, 3), {"dilations": (4,), "pads": (4, 2)}),
    ((1, 300, 7, 7), (40, 300, 3, 3), {"pads": (1, 1, 1, 1)}),
    ((1, 3, 33, 31), (8, 3, 7, 5), {"strides": (2, 3), "auto_pad": "SAME_LOWER"}),
    ((3, 1200, 3, 5), (70, 1200, 1, 1), {}),
    ((2, 6, 9, 10), (18, 3, 1, 1), {"group": 2, "strides": (2, 2)}),
    ((1, 2, 3), (9, 2, 1), {"pads": (9, 11)}),
    ((2, 43, 10, 11), (43, 1, 3, 3), {"group": 43, "pads": (1, 0, 2, 1), "strides": (1, 2)}),
    ((2, 4, 5, 6, 7), (16, 2, 2, 3, 2), {"group": 2, "pads": (1, 0, 1, 0, 1, 1)}),
]


@pytest.mark.parametrize(("x", "w", "attributes"), GEOMETRIES)
def test_convolutions(check, compute, normal, x, w, attributes):
    x, w, bias = normal(*x), normal(*w), normal(w[0])
    shape = compute("Conv", x, w, **attributes).shape
    part = last(np.concatenate([x, x], 1))[:, 1 : 1 + x.shape[1]]
    check("Conv", x, w, constants=[1], **attributes)
    limit = float(np.sqrt(w[0].size))
    check(FUSED, part, w, bias, steps=chain(("Clip", (0,), ("min", -1.0), ("max", 2 * limit))), **attributes)
    residual = chain(("Add", (1, 0)), ("Relu", (2,)))
    for added in (last(normal(*shape)), normal(*shape), normal(*shape[:2], *[1] * (x.ndim - 2))):
        check(FUSED, part, w, bias, added, constants=[1, 2], steps=residual, **attributes)
    check(FUSED, last(x), w, None, normal(), steps=chain(("Mul", (0, 1))), **attributes)


def test_nan_and_infinity_stay_in_their_windows(check, normal):
    x = last(normal(1, 9, 8, 8))
    x[0, 0, 2, 2], x[0, 8, 7, 7] = np.nan, np.inf
    for w, group in ((normal(9, 9, 3, 3), 1), (normal(9, 1, 3, 3), 9)):
        check(FUSED, x, w, group=group, pads=(1, 1, 1, 1), steps=chain(("Relu", (0,))))
    check("MaxPool", x - 9, kernel_shape=(3, 3), strides=(2, 2), pads=(1, 1, 1, 1), ceil_mode=1)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("group", [1, 10])
def test_half_types_are_rounded_once(compiled, normal, dtype, group):
    inputs = [
        normal(*shape).astype(dtype) for shape in ((1, 10, 9, 9), (10, 10 // group, 3, 3), (10,), (7, 7))
    ]
    ((y, expected),) = compiled(FUSED, *inputs, constants=[1, 2], group=group, steps=chain(("Add", (0, 1))))
    assert y.dtype == dtype and (y == expected).mean() > 0.98
    np.testing.assert_allclose(
        y.astype(float), expected.astype(float), float(ml_dtypes.finfo(dtype).eps), 1e-4
    )


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_casts_round_to_nearest_even(compiled, dtype):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        singles = every.astype(np.float32)
        between = np.concatenate([singles, singles[:-1] / 2 + singles[1:] / 2, np.float32([3.4e38, 65520])])
    for x, to in ((every, 1), (between, 10 if dtype == np.float16 else 16)):
        ((y, expected),) = compiled("Cast", x, to=to, widens=False)
        np.testing.assert_array_equal(y.astype(np.float32), expected.astype(np.float32))


def test_pooling_and_means(check, normal):
    x = last(normal(2, 19, 9, 11))
    for includes in (0, 1):
        check(
            "AveragePool",
            x,
            kernel_shape=(3, 2),
            strides=(2, 2),
            pads=(1, 0, 1, 1),
            ceil_mode=1,
            count_include_pad=includes,
        )
    check("AveragePool", np.full((1, 9, 4), 3e38, np.float32), kernel_shape=(3,))
    check("MaxPool", codes(np.int8, 1, 19, 9, 9) // 2 - 64, kernel_shape=(2, 2), pads=(1, 1, 1, 1))
    for layout in (x, np.ascontiguousarray(x)):
        check("GlobalAveragePool", layout)
        check("ReduceMean", layout, np.int64([1]), keepdims=0)
        check("Softmax", layout, axis=1)
        check("InstanceNormalization", layout + 1e5, normal(19), normal(19))
        check("BatchNormalization", layout, normal(19), normal(19), normal(19), 1 + normal(19) ** 2)


@pytest.mark.parametrize("arrange", [last, np.asarray])
def test_movement_keeps_the_layout(compiled, check, normal, arrange):
    x = arrange(normal(2, 5, 6, 7))
    calls = [
        ("Concat", [x, arrange(normal(2, 11, 6, 7)), normal(2, 1, 6, 7)], {"axis": 1}),
        ("Concat", [x, x], {"axis": -1}),
        ("Pad", [x, np.int64([0, 1, -2, 3, 0, 0, 1, -7]), np.array(2.5, np.float32)], {}),
        *(
            ("Pad", [x, np.int64([0, 0, 9, -1, 0, 2, 1, 3])], {"mode": m})
            for m in ("reflect", "edge", "wrap")
        ),
        *(
            ("Resize", [x, None, np.float32([1, 1, 2.5, 0.6])], {"mode": m})
            for m in ("nearest", "linear", "cubic")
        ),
    ]
    for op, inputs, attributes in calls:
        ((y, expected),) = compiled(op, *inputs, widens=False, **attributes)
        np.testing.assert_allclose(y, expected, 0, 2e-6, strict=True)
        assert (y.strides[1] == 4) == (arrange is last)
    check("Concat", codes(np.int64, 3, 2), codes(np.int64, 3, 1), axis=1)


@pytest.fixture(params=[True, False], ids=["with any dot product", "in pairs"])
def byte_dots(request, monkeypatch):
    if not request.param:
        monkeypatch.setattr(tiling, "host_has", lambda *features: False)


@pytest.mark.parametrize(("x_type", "w_type"), list(itertools.product([np.uint8, np.int8], repeat=2)))
def test_integer_convolutions_are_exact(check, compiled, byte_dots, x_type, w_type):
    for x, w, attributes in GEOMETRIES[::2]:
        x, w, zeros = codes(x_type, *x), codes(w_type, *w), codes(w_type, w[0])
        check("ConvInteger", x, w, **attributes)
        check("ConvInteger", last(x), w, codes(x_type), zeros, constants=[1, 3], **attributes)
        # Factors that are powers of two make ties, and leave nothing to round.
        scales, bias = (
            np.float32(0.5) ** RANDOM.integers(6, 9, len(w)).astype("f"),
            codes(np.int32, len(w)) * 9,
        )
        half = np.array(0.5, np.float32)
        check(
            "QLinearConv", x, half, codes(x_type), w, scales, zeros, half, codes(w_type), bias, **attributes
        )


def test_quantising_rounds_ties_to_even_and_saturates(check, normal):
    halves = np.arange(-600, 600, dtype=np.float32) / 2
    for scale, zero in itertools.product(np.float32([3, 0.1, 7e-9]), (np.uint8(3), np.int8(-4))):
        x = np.concatenate([halves * scale, np.float32([np.nan, np.inf, -np.inf, 3e38])])
        inputs = x, np.asarray(scale), np.asarray(zero)
        check("QuantizeLinear", *inputs, widens=False)
        steps = chain(("QuantizeLinear", (0, 1, 2), ("output_dtype", 2 + (zero < 0).item())))
        check("ai.modeleditor.QuantizedElementwise", *inputs, steps=steps, widens=False)
    check("DequantizeLinear", codes(np.int8, 2, 9, 5), normal(9), codes(np.int8, 9))
    for x in (normal(70001), np.zeros(5, "f"), np.abs(normal(3, 9)), np.float32([1, np.nan, -2])):
        check("DynamicQuantizeLinear", x, outputs=3, widens=False)


@pytest.mark.parametrize(
    ("op", "gates", "attributes"),
    [("RNN", 1, {}), ("GRU", 3, {}), ("GRU", 3, {"linear_before_reset": 1}), ("LSTM", 4, {})],
)
@pytest.mark.parametrize(("direction", "batch", "hidden"), [("reverse", 1, 70), ("bidirectional", 15, 9)])
def test_recurrences(check, normal, op, gates, attributes, direction, batch, hidden):
    ways, states = 1 + (direction == "bidirectional"), 1 + (op == "LSTM")
    inputs = (
        normal(6, batch, 5),
        normal(ways, gates * hidden, 5) / 3,
        normal(ways, gates * hidden, hidden) / 9,
    )
    rest = normal(ways, 2 * gates * hidden), None, *(normal(ways, batch, hidden) for _ in range(states))
    for given in (inputs, inputs + rest):
        check(op, *given, constants=[1, 2], outputs=1 + states, direction=direction, **attributes)


def trees(count, **changes):
    """Each has a root, with a leaf on one side and a second test on the other."""
    modes = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
    return {
        "nodes_treeids": tuple(np.arange(count).repeat(5).tolist()),
        "nodes_nodeids": (0, 1, 2, 3, 4) * count,
        "nodes_modes": tuple(
            m for t in range(count) for m in (modes[t % 6], "LEAF", modes[t // 2 % 6], "LEAF", "LEAF")
        ),
        "nodes_featureids": tuple(RANDOM.integers(3, size=5 * count).tolist()),
        "nodes_values": tuple(RANDOM.integers(3, size=5 * count).astype(float).tolist()),
        "nodes_missing_value_tracks_true": tuple(RANDOM.integers(2, size=5 * count).tolist()),
        "nodes_truenodeids": (1, 0, 3, 0, 0) * count,
        "nodes_falsenodeids": (2, 0, 4, 0, 0) * count,
        "target_treeids": tuple(np.arange(count).repeat(4).tolist()),
        "target_nodeids": (1, 1, 3, 4) * count,
        "target_ids": (0, 1, 1, 0) * count,
        "target_weights": tuple(RANDOM.random(4 * count).tolist()),
        "n_targets": 2,
    } | changes


@pytest.fixture
def outcomes(make_node):
    """The compiled result and the definition's, for a kernel that is prepared from its attributes."""

    def outcomes(op, x, **attributes):
        node = make_node(op, [x], **attributes)
        resources = Resources(3, True, is_forced=True)
        y = Site(node, PLANNERS.find(node), bind(node), plan_copy, resources, (), always=True).run(x)
        assert resources.has_compiled
        return y, bind(node)(x)

    return outcomes


def test_trees_vote_to_the_last_bit_as_the_definition_does(outcomes):
    x = np.float32(list(itertools.product([0, 0.5, 1, 2, np.nan, np.inf], repeat=3)))
    ours, plain = outcomes("ai.onnx.ml.TreeEnsembleRegressor", x, **trees(13, aggregate_function="AVERAGE"))
    np.testing.assert_array_equal(ours, plain, strict=True)
    assert len(np.unique(ours)) > 50


@pytest.mark.parametrize(
    "fault",
    [
        {"nodes_featureids": (7,) * 5},
        {"target_ids": (0, 1, 5, 0)},
        {"nodes_truenodeids": (2, 0, 2, 0, 0), "nodes_falsenodeids": (2, 0, 2, 0, 0)},
    ],
)
def test_trees_that_lead_astray_never_reach_native_code(outcomes, normal, fault):
    with pytest.raises((ValueError, IndexError)):
        outcomes("ai.onnx.ml.TreeEnsembleRegressor", normal(4, 3), **trees(1, **fault))


def test_a_window_far_larger_than_its_input_costs_no_more_than_that(check, normal):
    attributes = {"kernel_shape": (10**5, 10**5), "strides": (10**5, 10**5), "ceil_mode": 1}
    for op in ("AveragePool", "MaxPool"):
        check(op, last(normal(1, 9, 7, 7)), **attributes)
