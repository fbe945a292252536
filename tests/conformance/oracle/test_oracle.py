"""The bounds admit what a right implementation may give, and reject the classic subtle faults."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from scipy import special

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_conformance import _generators
from modeleditor_conformance._oracle import CannotEvaluate, expect, judge

F16, F32 = np.float16, np.float32


def normal(*shape, dtype=F32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def expectation(build, *arrays, opset=21):
    model = me.Model(opset=opset)
    inputs = [model.input(f"x{i}", array.dtype, array.shape) for i, array in enumerate(arrays)]
    results = build(model.op, *inputs)
    for i, result in enumerate(results if isinstance(results, list | tuple) else [results]):
        model.output(result, name=f"y{i}")
    return expect(model.to_proto(), {f"x{i}": array for i, array in enumerate(arrays)})


def verdict(expected, *outputs, arithmetic="ieee"):
    return judge(expected, [np.asarray(output) for output in outputs], arithmetic=arithmetic).verdict


def gelu_by_tanh(x):
    return F32(0.5) * x * (1 + np.tanh(F32(0.7978845608) * (x + F32(0.044715) * x**3)))


def layer_norm(x, epsilon=1e-5, naive=False):
    mean = x.mean(-1, keepdims=True)
    variance = (x * x).mean(-1, keepdims=True) - mean * mean if naive else x.var(-1, keepdims=True)
    return (x - mean) / np.sqrt(variance + F32(epsilon))


def accumulate(a, b, dtype):
    total = np.zeros((len(a), b.shape[1]), dtype)
    for k in range(len(b)):
        total += np.outer(a[:, k].astype(dtype), b[k].astype(dtype))
    return total.astype(a.dtype)


def exponentials_over_their_sum(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def normalize(op, x):
    return op.LayerNormalization(x, np.ones(x.shape[-1], F32))


SUBTLE_FAULTS = {
    "float16 accumulation": (
        lambda op, a, b: op.MatMul(a, b),
        [np.abs(normal(4, 2048, dtype=F16)), np.abs(normal(2048, 4, dtype=F16, seed=1))],
        lambda a, b: accumulate(a, b, F32),
        lambda a, b: accumulate(a, b, F16),
    ),
    "tanh for erf": (
        lambda op, x: op.Gelu(x),
        [normal(16)],
        lambda x: F32(0.5) * x * (1 + special.erf(x * F32(0.5**0.5))),
        gelu_by_tanh,
    ),
    "a variance that cancels": (
        normalize,
        [normal(4, 8) + 2000],
        layer_norm,
        lambda x: layer_norm(x, naive=True),
    ),
    "a wrong epsilon": (normalize, [normal(4, 8) / 4], layer_norm, lambda x: layer_norm(x, 1e-6)),
    "softmax without the maximum": (
        lambda op, x: op.Softmax(x),
        [normal(2, 5) + 100],
        lambda x: special.softmax(x, -1),
        exponentials_over_their_sum,
    ),
    "int64 cut to 32 bits": (
        lambda op, x: x + x,
        [np.array([2**40 + 5])],
        lambda x: x + x,
        lambda x: (x + x).astype(np.int32).astype(np.int64),
    ),
    "int64 through float64": (
        lambda op, x: op.ReduceSum(x),
        [np.array([2**53, 1])],
        lambda x: x.sum(keepdims=True),
        lambda x: x.sum(keepdims=True, dtype=float).astype(np.int64),
    ),
    "the last of many terms dropped": (
        lambda op, x: op.ReduceSum(x),
        [np.ones(70_000, F32)],
        lambda x: x.sum(keepdims=True),
        lambda x: x[:-1].sum(keepdims=True),
    ),
    "squares in float16": (
        lambda op, x: op.ReduceL2(x),
        [np.array([300, 400], F16)],
        lambda x: np.array([500], F16),
        lambda x: np.sqrt((x * x).sum(keepdims=True)),
    ),
    "ties away from zero": (
        lambda op, x: op.QuantizeLinear(x, F32(0.5)),
        [np.array([0.25, 1.25], F32)],
        lambda x: np.array([0, 2], np.uint8),
        lambda x: np.array([1, 3], np.uint8),
    ),
    "the last of equal maxima": (
        lambda op, x: op.ArgMax(x),
        [np.array([1, 3, 3], F32)],
        lambda x: np.array([1]),
        lambda x: np.array([2]),
    ),
    "nearest rounds the wrong way": (
        lambda op, x: op.Resize(x, None, np.array([0.5], F32)),
        [np.arange(4, dtype=F32)],
        lambda x: x[::2],
        lambda x: x[1::2],
    ),
}


@pytest.mark.parametrize("arithmetic", ["ieee", "wgsl"])
@pytest.mark.parametrize("fault", SUBTLE_FAULTS)
def test_subtle_faults_are_caught_and_their_sound_twins_pass(fault, arithmetic):
    build, arrays, sound, faulty = SUBTLE_FAULTS[fault]
    expected = expectation(build, *arrays)
    with np.errstate(all="ignore"):
        assert verdict(expected, sound(*arrays), arithmetic=arithmetic) == "pass"
        assert verdict(expected, faulty(*arrays), arithmetic=arithmetic) == "wrong"


def test_a_dot_product_is_bounded_by_its_terms_not_its_result():
    a, b = np.array([[1e6, 0.1, -1e6], [0.1, 0.1, -0.1]], F32), np.ones((3, 1), F32)
    expected = expectation(lambda op, a, b: op.MatMul(a, b), a, b)
    assert verdict(expected, F32([[0.125], [0.1]])) == "pass"
    assert judge(expected, [F32([[0.125], [0.10001]])]).offending[0].tolist() == [[False], [True]]


def test_a_quotient_may_come_from_the_reciprocal_which_is_exact_for_a_power_of_two():
    def verdicts(divisor, arithmetic="ieee"):
        expected = expectation(lambda op, a, b: op.Floor(a / b), F32([3 * divisor]), F32([divisor]))
        return [verdict(expected, F32([y]), arithmetic=arithmetic) for y in (1, 2, 3)]

    assert verdicts(7) == verdicts(8, "wgsl") == ["wrong", "pass", "pass"]
    assert verdicts(8) == ["wrong", "wrong", "pass"]
    quotient = expectation(lambda op, a, b: a / b, F32([21]), F32([7]))
    assert [verdict(quotient, F32([y])) for y in (3.0000002, 3.000002)] == ["pass", "wrong"]


@pytest.mark.parametrize(
    ("operator", "exact"),
    [
        ("Erf", special.erf),
        ("Tanh", np.tanh),
        ("Sigmoid", special.expit),
        ("Softplus", lambda x: np.logaddexp(x, 0)),
    ],
)
def test_a_saturating_function_may_have_the_absolute_error_of_a_fitted_curve(operator, exact):
    x = F32([-9, -0.3, 1e-6, 0.7, 4])
    expected, y = expectation(lambda op, x: getattr(op, operator)(x), x), exact(x.astype(float))
    assert [verdict(expected, F32(y + error)) for error in (2e-6, -2e-6, 2e-5)] == ["pass", "pass", "wrong"]


WGSL_FORMULAS = {
    "Sinh": (lambda x: (np.exp(x) - np.exp(-x)) * F32(0.5), -20, 20),
    "Cosh": (lambda x: (np.exp(x) + np.exp(-x)) * F32(0.5), -20, 20),
    "Tanh": (lambda x: (np.exp(x) - np.exp(-x)) / (np.exp(x) + np.exp(-x)), -20, 20),
    "Tan": (lambda x: (np.sin(x) + F32(2**-12)) / (np.cos(x) - F32(2**-12)), -1.5, 1.5),
    "Asin": (lambda x: np.arctan2(x, np.sqrt(1 - x * x)) * F32(1 + 2**-13), -1, 1),
    "Acos": (lambda x: np.arctan2(np.sqrt(1 - x * x), x) * F32(1 + 2**-13), -1, 1),
    "Asinh": (lambda x: np.log(x + np.sqrt(x * x + 1)), -300, 300),
    "Acosh": (lambda x: np.log(x + np.sqrt(x * x - 1)), 1, 300),
    "Atanh": (lambda x: np.log((1 + x) / (1 - x)) * F32(0.5), -0.999, 0.999),
}


@pytest.mark.parametrize("operator", WGSL_FORMULAS)
def test_a_shader_may_use_the_formula_from_which_wgsl_derives_a_functions_accuracy(operator):
    formula, low, high = WGSL_FORMULAS[operator]
    x = np.linspace(low, high, 1000, dtype=F32)
    expected = expectation(lambda op, x: getattr(op, operator)(x), x)
    assert verdict(expected, formula(x), arithmetic="wgsl") == "pass"
    assert verdict(expected, formula(x) * F32(1.003), arithmetic="wgsl") == "wrong"


def test_a_shader_must_not_overflow_on_the_way_to_a_finite_result():
    expected = expectation(lambda op, x: op.Asinh(x), F32([3e36]))
    assert verdict(expected, F32([np.inf]), arithmetic="wgsl") == "wrong"


def test_both_readings_of_the_maximum_of_a_region_pass():
    def build(op, x, regions):
        return op.RoiAlign(x, regions, np.int64([0]), mode="max", sampling_ratio=1)

    expected = expectation(build, F32([[[[1, 2], [3, 6]]]]), F32([[0.5, 0.5, 1.5, 1.5]]))
    weighted_pixel, interpolated, largest_pixel = (F32([[[[y]]]]) for y in (1.5, 3, 6))
    assert verdict(expected, weighted_pixel) == verdict(expected, interpolated) == "pass"
    assert verdict(expected, largest_pixel) == "wrong"


def test_near_a_jump_both_sides_pass_and_the_doubt_is_carried_on():
    def build(op, x):
        return op.Cast(op.Floor(op.Log(op.Exp(x))), to=onnx.TensorProto.INT32) * 10

    expected = expectation(build, F32([3, 3.5]))
    assert [verdict(expected, np.int32(y)) for y in ([30, 30], [20, 30], [30, 20])] == [
        "pass",
        "pass",
        "wrong",
    ]


@pytest.mark.parametrize("select", [lambda op, y: op.ArgMax(y), lambda op, y: op.TopK(y, [1])[1]])
def test_a_near_tie_may_go_either_way(select):
    expected = expectation(lambda op, x: select(op, op.Tanh(x)), F32([7, 7.0001, 1]))
    assert [verdict(expected, [i]) for i in range(3)][:2] == ["pass", "pass"]
    clear = expectation(lambda op, x: select(op, op.Tanh(x)), F32([2, 2.1, 1]))
    assert [verdict(clear, [i]) for i in range(3)] == ["wrong", "pass", "wrong"]


def test_a_resize_coordinate_that_rounding_decides_may_go_either_way():
    def build(op, x):
        return op.Resize(
            x, None, None, [6], coordinate_transformation_mode="asymmetric", nearest_mode="floor"
        )

    expected = expectation(build, np.arange(14, dtype=F32))
    results = ([0, 2, 4, 7, 9, 11], [0, 2, 4, 6, 9, 11], [0, 2, 5, 7, 9, 11])
    assert [verdict(expected, F32(y)) for y in results] == ["pass", "pass", "wrong"]


@pytest.mark.parametrize(
    ("build", "arrays", "other"),
    [
        (lambda op, a, b: op.Max(a, b), [F32([np.nan, 1]), F32([0, 2])], F32([0, 2])),
        (lambda op, a, b: op.Div(a, b), [np.int32([1, 4]), np.int32([0, 2])], np.int32([-1, 2])),
        (lambda op, x: op.Cast(x, to=onnx.TensorProto.INT8), [F32([1e9, 2.5])], np.int8([127, 2])),
        (
            lambda op, x: op.ReduceSum(x, [1], keepdims=0),
            [F32([[3e38, 3e38, -3e38], [1, 1, 0]])],
            F32([np.inf, 2]),
        ),
    ],
)
def test_what_is_left_open_is_left_open_for_that_element_only(build, arrays, other):
    expected = expectation(build, *arrays)
    assert verdict(expected, other) == "unspecified"
    assert verdict(expected, other + other.dtype.type(1)) == "wrong"


def test_integer_division_by_zero_may_be_refused():
    assert expectation(lambda op, a: op.Div(a, a), np.int32([0])).undefined
    assert not expectation(lambda op, a: op.Div(a, a), np.int32([1])).undefined


def test_wgsl_may_lose_nan_in_arithmetic_but_not_in_a_copy():
    x = F32([np.nan])
    added, copied = expectation(lambda op, x: x + x, x), expectation(lambda op, x: op.Transpose(x), x)
    assert [verdict(added, F32([0]), arithmetic=kind) for kind in ("ieee", "wgsl")] == [
        "wrong",
        "unspecified",
    ]
    assert verdict(copied, F32([0]), arithmetic="wgsl") == "wrong"


def test_wgsl_may_flush_a_subnormal_operand():
    expected = expectation(lambda op, a, b: a * b, F32([1e-40]), F32([1e30]))
    assert [verdict(expected, F32([0]), arithmetic=kind) for kind in ("ieee", "wgsl")] == ["wrong", "pass"]


def test_a_half_intermediate_may_overflow_or_be_kept_wider():
    x = F16([300])
    assert verdict(expectation(lambda op, x: x * x, x), F16([65504])) == "wrong"
    chain = expectation(lambda op, x: x * x / x, x)
    assert "wrong" not in (verdict(chain, x), verdict(chain, F16([np.inf])))


def test_a_product_that_is_scaled_by_zero_may_overflow_first():
    def build(op, a):
        return op.Gemm(a, F32([[4]]), F32([1]), alpha=0.0)

    assert verdict(expectation(build, F32([[2e38]])), F32([[np.nan]])) == "unspecified"
    assert verdict(expectation(build, F32([[2e30]])), F32([[np.nan]])) == "wrong"


@pytest.mark.parametrize(
    ("build", "x", "sound", "faulty"),
    [
        (lambda op, x: op.Asin(x), F32([-0.5006484]), F32([-0.52434778]), F32([-0.52435])),
        (lambda op, x: op.Softplus(x), F32([-83]), F32([2.0**-17]), F32([1e-4])),
        (
            lambda op, x: op.GlobalLpPool(x, p=3),
            F16([[[-1.65, 7.77, 6.04, -16.27]]]),
            F16([[[17.078]]]),
            F16([[[16.9]]]),
        ),
        (lambda op, x: op.Atanh(x), F32([-0.99955815]), F32([-4.208642]), F32([-4.208])),
        (lambda op, x: op.Softsign(x), F16([0.1675]), F16([0.1433]), F16([0.143])),
        (lambda op, x: op.ReduceSum(x), F16([-1.5, 0.84, -0.17, 0.87]), F16([0.04004]), F16([0.05])),
        (lambda op, x: op.ReduceLogSumExp(x), F16([0, -4.6]), F16([0.00972]), F16([0])),
        (lambda op, x: op.Softmax(x), F16([-1.889, 2.117]), F16([0.01784, 0.982]), F16([0.0169, 0.982])),
        (
            lambda op, x: op.InstanceNormalization(x, F16([1]), F16([1])),
            F16([[[1000, 1011.5]]]),
            F16([[[-0.0435, 1.956]]]),
            F16([[[-0.3, 1.7]]]),
        ),
    ],
)
def test_the_usual_formulas_may_cancel_or_round_an_exponent(build, x, sound, faulty):
    expected = expectation(build, x)
    assert (verdict(expected, sound), verdict(expected, faulty)) == ("pass", "wrong")


def test_a_row_may_be_divided_by_its_largest_magnitude():
    def expected(row):
        model = me.Model()
        model.output(
            model.domain("ai.onnx.ml").Normalizer(model.input("x", F32, [1, 2]), norm="MAX"), name="y"
        )
        return expect(model.to_proto(), {"x": F32([row])})

    assert verdict(expected([-4, 2]), F32([[-1, 0.5]])) == "unspecified"
    assert verdict(expected([-1, 2]), F32([[-1, 1]])) == "wrong"


@pytest.mark.parametrize(("transform", "expected"), [("LOGISTIC", "unspecified"), ("NONE", "wrong")])
def test_a_label_is_open_where_the_transform_saturates_two_scores(transform, expected):
    model = me.Model()
    classifier = model.domain("ai.onnx.ml").LinearClassifier
    attributes = {"coefficients": [-9.0, 20.0, 25.0], "intercepts": [0.0] * 3, "classlabels_ints": [1, 2, 3]}
    label, scores = classifier(model.input("x", F32, [1, 1]), post_transform=transform, **attributes)
    model.output(label, name="label")
    model.output(scores, name="scores")
    raw = F32([[-9, 20, 25]])
    right = special.expit(raw) if transform == "LOGISTIC" else raw
    oracle = expect(model.to_proto(), {"x": F32([[1]])})
    assert (verdict(oracle, [3], right), verdict(oracle, [2], right)) == ("pass", expected)


def test_celu_is_open_only_where_its_own_formula_overflows_too_soon():
    def verdict_of(x, y):
        return verdict(expectation(lambda op, x: op.Celu(x, alpha=-0.5), F32([x])), F32([y]))

    assert verdict_of(-44.49, -np.inf) == "unspecified"
    assert (verdict_of(-44, -np.inf), verdict_of(-46, 0)) == ("wrong", "wrong")


def test_a_cast_has_one_right_answer():
    expected = expectation(lambda op, x: op.Cast(x, to=onnx.TensorProto.BFLOAT16), F32([1.006]))
    candidates = np.array([[1.0078125], [1]], ml_dtypes.bfloat16)
    assert [verdict(expected, y) for y in candidates] == ["pass", "wrong"]


def test_errors_are_carried_through_a_loop():
    def build(op, x):
        return op.Loop(np.array(40), None, x, body=lambda i, go, y: (op.Identity(go), y * F32(1.1)))

    x = y = normal(8)
    for _ in range(40):
        y = y * F32(1.1)
    expected = expectation(build, x)
    assert (verdict(expected, y), verdict(expected, y * F32(1.0001))) == ("pass", "wrong")


@pytest.mark.parametrize(
    ("outputs", "symptom"),
    [
        ([], "count"),
        ([[F32([1])]], "kind"),
        ([np.float64([1])], "type"),
        ([F32([[1]])], "shape"),
        ([F32([np.nan])], "nan"),
        ([F32([np.inf])], "inf"),
        ([F32([2])], "value"),
    ],
)
def test_symptoms(outputs, symptom):
    judgement = judge(expectation(lambda op, x: op.Abs(x), F32([-1])), outputs)
    assert (judgement.verdict, judgement.symptom) == ("wrong", symptom)


def test_an_invalid_case_names_its_node():
    with pytest.raises(CannotEvaluate, match="Gather node 'pick'"):
        expectation(lambda op, x, i: op.Gather(x, i, name="pick"), normal(3), np.array([5]))


def test_an_operator_without_a_bound_of_its_own_gets_a_useful_one(monkeypatch):
    from modeleditor_conformance._oracle.bounds.registry import RULES

    monkeypatch.delitem(RULES, "MatMul")
    a, b = normal(5, 40), normal(40, 6, seed=1)
    expected = expectation(lambda op, a, b: op.MatMul(a, b), a, b)
    assert (verdict(expected, accumulate(a, b, F32)), verdict(expected, a @ b + F32(1e-3))) == (
        "pass",
        "wrong",
    )


def test_the_cpu_provider_passes_every_kind_of_case_with_no_dispute():
    failures = []
    for label in _generators.labels():
        for seed in range(3):
            case = _generators.sample(label, seed, large=False)
            expected = expect(case.model, case.feeds)
            if not expected.undefined:
                judgement = judge(expected, rt.InferenceSession(case.model).run(None, case.feeds))
                if judgement.verdict in ("wrong", "disputed"):
                    failures.append((label, seed, judgement.message))
    assert failures == []


def test_a_norm_whose_squares_underflow_leaves_its_own_row_open():
    model = me.Model()
    x = F32([[1e-28, 0], [3, 4], [0, 0]])
    model.output(model.domain("ai.onnx.ml").Normalizer(model.input("x", F32, x.shape), norm="L2"), name="y")
    expected = expect(model.to_proto(), {"x": x})
    assert verdict(expected, F32([[1, 0], [0.6, 0.8], [0, 0]])) == "pass"
    assert verdict(expected, F32([[1e-28, 0], [0.6, 0.8], [0, 0]])) == "unspecified"
    assert verdict(expected, F32([[1, 0], [0.6, 0.8001], [0, 0]])) == "wrong"
    assert verdict(expected, F32([[1, 0], [0.6, 0.8], [np.nan, 0]])) == "wrong"
