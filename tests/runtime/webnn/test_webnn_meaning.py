"""Where WebNN, or a browser, means something else than ONNX, the result is ONNX's."""

import numpy as np
import onnx.parser
import pytest

import modeleditor_runtime as rt
from modeleditor_conformance._targets import open_target

pytestmark = pytest.mark.usefixtures("webnn_browser")

NAN, INF, BIG = np.nan, np.inf, 2**53 + 1
NAMES = {"float32": "float", "float64": "double"}


def parse(body, result, **feeds):
    """Every size is left open, so each node is claimed before its shapes are known."""
    inputs = ", ".join(
        f"{NAMES.get(x.dtype.name, x.dtype.name)}[{','.join('?' * x.ndim)}] {name}"
        for name, x in feeds.items()
    )
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> g ({inputs}) => ({result}[] y) {{ {body} }}'
    )


@pytest.fixture
def compute(open_session):
    def compute(body, result="float", **feeds):
        session = open_session(parse(body, result, **feeds), "webnn", graph_optimization_level=0)
        return session.run(None, feeds)[0]

    return compute


f, i, q = np.float32, np.int32, np.int64
CASES = {
    "negative indices": ("y = Gather(a, b)", f([1, 2, 3]), q([-1, 0, -3]), f([3, 1, 1])),
    "written twice": ("u = Neg(a) y = ScatterElements(a, b, u)", f([INF, INF]), q([0, 0]), f([-INF, INF])),
    "division truncates": ("y = Div(a, b)", i([-7, 7, -(2**31)]), i([2, -2, -1]), i([-3, -3, -(2**31)])),
    "all 64 bits": ("s = Sub(a, b) y = Abs(s)", q([1]), q([BIG + 1]), q([BIG])),
    "bytes wrap": ("y = Add(a, b)", np.int8([127]), np.int8([2]), np.int8([-127])),
    "first of equals": ("y = ArgMax<keepdims=0, axis=1>(a)", f([[5, 5, 1], [0, 7, 7]]), f([0]), q([0, 1])),
    "NaN in a maximum": ("y = Max(a, b)", f([NAN, 1]), f([1, NAN]), f([NAN, NAN])),
    "exp of NaN": ("y = Exp(a)", f([NAN, -INF]), f([0]), f([NAN, 0])),
    "log of infinity": ("y = Log(a)", f([INF, NAN, 0]), f([0]), f([INF, NAN, -INF])),
    "exact roots": ("y = Sqrt(a)", f([*np.arange(4096) ** 2, INF]), f([0]), f([*range(4096), INF])),
    "a huge root": ("y = Sqrt(a)", f([9 * 2.0**124]), f([0]), f([3 * 2.0**62])),
    "a huge logarithm": ("l = Log(a) t = Mul(l, b) y = Round(t)", f([3e38]), f([100]), f([8860])),
    "NaN in a pool": ("y = MaxPool<kernel_shape=[2]>(a)", f([[[NAN, 1, 2]]]), f([0]), f([[[NAN, 2]]])),
    "NaN in a mean": ("y = AveragePool<kernel_shape=[2]>(a)", f([[[NAN, 1, 3]]]), f([0]), f([[[NAN, 2]]])),
    "a short range, far out": (
        "e = Constant<value_int=1099511627776>() d = Constant<value_int=1>() y = Range(a, e, d)",
        np.array(2**40 - 1), f([0]), q([2**40 - 1]),
    ),
    "NaN in a clip": (
        "l = Constant<value_float=0.0>() h = Constant<value_float=5.0>() y = Clip(a, l, h)",
        f([NAN, -1, INF]), f([0]), f([NAN, 0, 5]),
    ),
    "a stride past the end": ("y = Conv<strides=[5]>(a, b)", f([[[2, 3]]]), f([[[4]]]), f([[[8]]])),
    "an empty product": ("y = MatMul(a, b)", f([[], []]), f([[]]).T, f([[0], [0]])),
    "an empty result": ("y = Add(a, b)", f([[], []]), f([1]), f([[], []])),
    "rank 8": ("y = Less(a, b)", np.zeros((2, 1) * 4, f), np.ones((1, 2) * 4, f), np.ones((2,) * 8, bool)),
    "softmax between transposes": (
        "t = Transpose(a) s = Softmax<axis=0>(t) y = Transpose(s)",
        f([[1, 1], [3, 3]]), f([0]), np.full((2, 2), 0.5, f),
    ),
    "a transposed weight, reshaped": (
        "w = Constant<value=float[2,2,1] {1,2,3,4}>() t = Transpose<perm=[1,0,2]>(w)"
        " r = Flatten(t) y = MatMul(a, r)",
        f([[1, 0]]), f([0]), f([[1, 3]]),
    ),
    "a dilated pool, which build() refuses": (
        "y = MaxPool<kernel_shape=[2], dilations=[2]>(a)", f([[[1, 9, 3, 4]]]), f([0]), f([[[3, 9]]]),
    ),
    "a grouped transposed convolution, likewise": (
        "y = ConvTranspose<group=2, strides=[2]>(a, b)", f([[[1, 2], [3, 4]]]), f([[[1, 10]], [[2, 0]]]),
        f([[[1, 10, 2, 20], [6, 0, 8, 0]]]),
    ),
    "one grid": ("y = AffineGrid(a, b)", f([[[1, 0, 2], [0, 1, 3]]]), q([1, 1, 1, 1]), f([[[[2, 3]]]])),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_the_result_is_onnxs(compute, name):
    body, a, b, expected = CASES[name]
    result = NAMES.get(expected.dtype.name, expected.dtype.name)
    np.testing.assert_array_equal(compute(body, result, a=a, b=b), expected, strict=True)


@pytest.mark.parametrize("index", [3, -4, 2**32])
def test_an_index_out_of_range_is_an_error(compute, index):
    with pytest.raises(rt.InvalidArgument, match=r"Gather node.*outside an axis of size 3"):
        compute("y = Gather(a, b)", a=f([1, 2, 3]), b=q([index]))


def test_integer_division_by_zero_is_an_error(compute):
    with pytest.raises(rt.InvalidArgument, match="division by zero"):
        compute("y = Div(a, b)", "int32", a=i([7]), b=i([0]))


@pytest.mark.parametrize(
    ("body", "a", "reason"),
    [
        ("y = Div(a, a)", q([BIG]), "div has no int64"),
        ("y = Add(a, a)", np.float64([1]), "no float64 tensors"),
        ("y = Asin(a)", f([1]), "no kernel"),
    ],
)
def test_what_the_context_lacks_is_declined_with_the_reason(compute, body, a, reason):
    with pytest.raises(rt.FallbackDisabled, match=reason):
        compute(body, NAMES.get(a.dtype.name, a.dtype.name), a=a)


@pytest.mark.parametrize("name", ["webnn", "web-webnn"])
def test_each_target_passes_and_tells_of_fallback(name):
    x = {"a": f([[0.5, -1]])}
    with open_target(name) as target:
        assert target.info["device"]
        passed, fallen = (target.run(parse(f"y = {op}(a)", "float", **x), x) for op in ("Neg", "Asin"))
    assert (passed.verdict, passed.outputs[0].tolist(), fallen.verdict) == (None, [[-0.5, 1]], "fell_back")
