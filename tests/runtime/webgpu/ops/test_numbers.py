"""Elementwise operators against NumPy, over the whole range of each type."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from one_operator import run_operator

import modeleditor_runtime as rt

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TINY = np.finfo(np.float32).smallest_normal
SPECIAL = np.float32([0, -0.0, 1, -1, 0.5, 2, -2, 3, -3, 88.7, 89.2, -89.2, 3.4e38, np.inf, -np.inf, np.nan])


def floats(seed, count=20_000):
    """Normal floats of every magnitude, many more of ordinary size, and those near 1."""
    random = np.random.default_rng(seed)
    anywhere = random.integers(2**23, 255 * 2**23, count, np.uint32).view(np.float32)
    near_one = 1 + random.normal(size=count) * 10 ** random.uniform(-7, 0, count)
    sizes = np.concatenate([anywhere, near_one, 10 ** random.uniform(-3, 2, count)], dtype=np.float32)
    return np.concatenate([sizes * random.choice(np.float32([-1, 1]), sizes.size), SPECIAL])


def integers(dtype, seed, count=3000):
    random, limits = np.random.default_rng(seed), np.iinfo(dtype)
    values = random.integers(limits.min, limits.max, count, dtype, endpoint=True)
    return np.append(values >> random.integers(0, limits.bits, count, dtype), dtype([limits.min, limits.max]))


def assert_within_ulps(actual, exact, ulps):
    rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    assert_array_equal(actual[~finite], rounded[~finite])
    error = np.abs(actual - exact) / (np.abs(exact) * 2.0**-23 + TINY)
    assert (error / ulps)[finite].max() <= 1


def code(dtype):
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@pytest.mark.parametrize(
    ("op_type", "function"),
    {
        "Sin": np.sin, "Cos": np.cos, "Tan": np.tan, "Asin": np.arcsin, "Acos": np.arccos, "Atan": np.arctan,
        "Asinh": np.arcsinh, "Acosh": np.arccosh, "Atanh": np.arctanh, "Log": np.log, "Log1p": np.log1p,
        "Sqrt": np.sqrt, "Tanh": np.tanh,
    }.items(),
)  # fmt: skip
def test_functions_are_within_a_few_ulps_everywhere(op_type, function):
    x = floats(0)
    assert_within_ulps(run_operator(op_type, x, opset=29), function(x.astype(np.float64)), 6)


@pytest.mark.parametrize(
    ("op_type", "function"),
    {
        "Exp": np.exp, "Expm1": np.expm1, "Sinh": np.sinh, "Cosh": np.cosh,
        "Softplus": lambda x: np.logaddexp(x, 0), "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    }.items(),
)  # fmt: skip
def test_exponentials_neither_overflow_early_nor_cancel(op_type, function):
    x = floats(1)
    # WGSL allows exp 3 + 2|x| ulps.
    ulps = 6 + 2 * np.nan_to_num(np.abs(x)).clip(max=90)
    assert_within_ulps(run_operator(op_type, x, opset=29), function(x.astype(np.float64)), ulps)


@pytest.mark.parametrize(
    ("op_type", "function", "attributes"), [("Div", np.divide, {}), ("Mod", np.fmod, {"fmod": 1})]
)
def test_float_division_is_correctly_rounded(op_type, function, attributes):
    x, y = floats(2), np.random.default_rng(0).permutation(floats(3))
    expected = function(x, y)
    normal = ~(np.abs(expected) <= TINY)
    assert_array_equal(run_operator(op_type, x, y, **attributes)[normal], expected[normal])


def test_pow_follows_c_at_special_values():
    x, y = SPECIAL[:, None], SPECIAL
    exact = np.power(x.astype(np.float64), y)
    assert_within_ulps(
        run_operator("Pow", x, y), exact, 8 + 2 * np.nan_to_num(np.abs(np.log2(np.abs(exact)))).clip(max=128)
    )


def test_pow_keeps_the_parity_of_a_huge_integer_exponent():
    assert run_operator("Pow", np.float32(-1), np.int64([2**60, 2**60 + 1])).tolist() == [1, -1]


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint32, np.int64, np.uint64])
def test_integer_division_keeps_every_bit(dtype):
    x, y = integers(dtype, 0), integers(dtype, 1)
    y[y == 0] = 3
    assert_array_equal(run_operator("Div", x, y), (x - np.fmod(x, y)) // y)
    assert_array_equal(run_operator("Mod", x, y), np.mod(x, y))
    assert_array_equal(run_operator("Mod", x, y, fmod=1), np.fmod(x, y))


def test_integer_division_by_zero_names_the_node():
    with pytest.raises(rt.InvalidArgument, match=r"Div.*division by zero"):
        run_operator("Div", np.int64([4, 5]), np.int64([2, 0]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_comparisons_see_nan_and_subnormals(dtype):
    smallest = np.finfo(dtype).smallest_subnormal
    x = np.concatenate([SPECIAL, [smallest, -smallest]], dtype=dtype)
    for op_type, function in {
        "Less": np.less,
        "Equal": np.equal,
        "GreaterOrEqual": np.greater_equal,
        "Max": np.maximum,
    }.items():
        assert_array_equal(run_operator(op_type, x[:, None], x), function(x[:, None], x), op_type)


@pytest.mark.parametrize(
    "name",
    [
        "float16",
        "bfloat16",
        "float8_e4m3fn",
        "float8_e4m3fnuz",
        "float8_e5m2",
        "float8_e5m2fnuz",
        "float4_e2m1fn",
    ],
)
def test_casts_to_and_from_narrow_floats(name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    every = np.arange(2 ** ml_dtypes.finfo(dtype).bits).astype(f"u{dtype.itemsize}").view(dtype)
    values = every.astype(np.float32)
    assert_array_equal(run_operator("Cast", every, to=code(np.float32)), values)
    ties = values[:-1] / 2 + values[1:] / 2
    x = np.concatenate([values, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), floats(4)])
    actual = run_operator("Cast", x, to=code(dtype), saturate=0)
    assert_array_equal(actual.astype(np.float32), x.astype(dtype).astype(np.float32))


def test_casts_of_64_bit_numbers_round_once():
    doubles = np.random.default_rng(0).normal(size=5000) * 10.0 ** np.linspace(-50, 45, 5000)
    doubles = np.concatenate([doubles, SPECIAL, [1 + 2.0**-11 + 2.0**-40]])
    pairs = [
        (doubles, np.float32),
        (doubles, np.float16),
        (floats(5), np.float64),
        (doubles[np.abs(doubles) < 9e18], np.int64),
    ]
    pairs += [
        (integers(source, 6), target)
        for source in (np.int64, np.uint64)
        for target in (np.float32, np.float64)
    ]
    for x, dtype in pairs:
        assert_array_equal(run_operator("Cast", x, to=code(dtype)), x.astype(dtype), strict=True)


def test_more_operands_than_bindings_round_only_at_the_end():
    operands = [np.float16([2048]), *[np.ones((2, 1), np.float16)] * 20]
    assert run_operator("Sum", *operands).tolist() == [[2068], [2068]]


def test_broadcasting_at_rank_eight():
    x, y = np.arange(48).reshape(2, 1, 3, 1, 2, 1, 4, 1), np.arange(60).reshape(2, 1, 3, 1, 2, 1, 5) << 40
    assert_array_equal(run_operator("Sub", x, y), x - y)
