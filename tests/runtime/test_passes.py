import numpy as np
import onnx
import pytest

import modeleditor_runtime as rt
from modeleditor_runtime import _passes

OFF = rt.GraphOptimizationLevel.ORT_DISABLE_ALL
RANDOM = np.random.default_rng(0)
CONSTANTS = {
    "half": 0.5, "one": 1, "two": 2, "three": 3, "eps": 1e-5, "root2": 2**0.5, "cubic": 0.044715,
    "root2pi": (2 / np.pi) ** 0.5, "g": RANDOM.normal(size=8), "b": RANDOM.normal(size=8),
    "var": RANDOM.uniform(1, 2, 8), "kernel": RANDOM.normal(size=(8, 3, 3)),
    **{name: RANDOM.normal(size=(8, 8)) for name in ("wq", "wk", "wv")},
}  # fmt: skip
LAYER_NORM = """m = ReduceMean<axes = [-1]>(x) d = Sub(x, m) s = Pow(d, two) v = ReduceMean<axes = [2]>(s)
    e = Add(v, eps) r = Sqrt(e) n = Div(d, r) t = Mul(n, g) y = Add(t, b)"""
GELU = "d = Div(x, root2) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)"
ATTENTION = """shape = Shape<end = 2>(x) tail = Constant<value_ints = [2, 4]>()
    split = Concat<axis = 0>(shape, tail)
    r = Reshape(x, split) q = Transpose<perm = [0, 2, 1, 3]>(r) k = Transpose<perm = [0, 2, 3, 1]>(r)
    s = MatMul(q, k) scaled = Div(s, two) p = Softmax<axis = -1>(scaled) c = MatMul(p, q)
    t = Transpose<perm = [0, 2, 1, 3]>(c) whole = Shape(x) y = Reshape(t, whole)"""

CASES = {
    "constant_folding": ("c = Add(one, two) y = Mul(x, c)", ["Mul"]),
    "identity_removal": ("i = Identity(x) c = Cast<to = 1>(i) y = Exp(c)", ["Exp"]),
    "duplicate_removal": ("p = Sin(x) q = Sin(x) y = Max(p, q)", ["Sin", "Max"]),
    "transpose_merging": (
        "p = Transpose(x) q = Transpose<perm = [1, 0, 2]>(p) y = Sin(q)",
        ["Transpose", "Sin"],
    ),
    "layer_norm": (LAYER_NORM, ["LayerNormalization"]),
    "rms_norm": (
        """s = Mul(x, x) v = ReduceMean<axes = [-1]>(s) e = Add(eps, v) r = Sqrt(e) i = Div(one, r)
        n = Mul(x, i) y = Mul(g, n)""",
        ["RMSNormalization"],
    ),
    "gelu": (GELU, ["Gelu"]),
    "gelu:tanh": (
        """c = Pow(x, three) k = Mul(cubic, c) s = Add(x, k) u = Mul(root2pi, s) t = Tanh(u) a = Add(one, t)
        h = Mul(half, x) y = Mul(h, a)""",
        ["Gelu"],
    ),
    "attention": (ATTENTION, ["MultiHeadAttention"]),
    "integer_kernels": (
        """z = Constant<value = uint8 {128}>() q = QuantizeLinear(x, half, z) d = DequantizeLinear(q, half, z)
        c = QuantizeLinear(wq, half, z) w = DequantizeLinear(c, half, z) y = MatMul(d, w)""",
        ["QuantizeLinear", "IntegerMatMul"],
    ),
    "pad_absorption": (
        "n = Constant<value_ints = [0, 0, 2, 0, 0, 1]>() p = Pad(x, n) y = Conv<pads = [1, 0]>(p, kernel)",
        ["Conv"],
    ),
    "batch_norm": ("c = Conv(x, kernel) y = BatchNormalization(c, g, b, b, var)", ["Conv"]),
    "parallel_projections": ("q = MatMul(x, wq) k = MatMul(x, wk) y = Max(q, k)", ["MatMul", "Split", "Max"]),
    "transpose_absorption": ("t = Transpose<perm = [0, 2, 1]>(x) y = MatMul(x, t)", ["FusedMatMul"]),
    "epilogue": ("p = MatMul(x, wq) a = Add(p, b) r = Relu(a) y = Add(x, r)", ["FusedMatMul"]),
    "elementwise_chain": ("s = Sigmoid(x) m = Mul(x, s) y = Sub(b, m)", ["Elementwise"]),
}


def parse(body, signature="(float[batch, 3, 8] x) => (float[] y)", functions=""):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 17, "f": 1]> g {signature} {{ {body} }} {functions}'
    )
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.float32(v), name) for name, v in CONSTANTS.items()
    )
    return model


def operators(session):
    return [entry.op_type for entry in session.placement() if entry.reason != "shape arithmetic"]


def assert_same_as_unoptimised(open_session, model, session):
    feeds = {"x": np.random.default_rng(1).normal(size=(2, 3, 8)).astype(np.float32)}
    expected = open_session(model, graph_optimization_level=OFF).run(None, feeds)
    np.testing.assert_allclose(session.run(None, feeds)[0], expected[0], rtol=1e-5, atol=1e-5)


def test_every_pass_has_a_case():
    assert {name.partition(":")[0] for name in CASES} == set(_passes.NAMES)


@pytest.mark.parametrize("name", CASES)
def test_a_pass_rewrites_keeps_the_result_and_can_be_switched_off(open_session, provider, name):
    model, expected = parse(CASES[name][0]), CASES[name][1]
    provider = "cpu" if name == "integer_kernels" else provider  # WebGPU has no such kernels
    session = open_session(model, provider)
    assert operators(session) == expected
    assert_same_as_unoptimised(open_session, model, session)
    assert (
        operators(open_session(model, provider, {"session.disabled_passes": name.partition(":")[0]}))
        != expected
    )


@pytest.mark.parametrize(
    ("body", "fused"),
    [
        (LAYER_NORM.replace("[-1]", "[1]"), "LayerNormalization"),
        (LAYER_NORM.replace("Sub(x, m)", "Sub(m, x)"), "LayerNormalization"),
        (GELU.replace("root2", "two"), "Gelu"),
        (ATTENTION.replace("axis = -1", "axis = 2"), "MultiHeadAttention"),
    ],
)
def test_near_misses_are_left(open_session, body, fused):
    session = open_session(parse(body))
    assert fused not in operators(session)
    assert_same_as_unoptimised(open_session, parse(body), session)


def test_random_nodes_are_neither_merged_nor_folded(open_session):
    session = open_session(parse("p = Bernoulli(half) q = Bernoulli(half) y = Sub(p, q)", "() => (float y)"))
    assert len({session.run(None, {})[0].item() for _ in range(200)}) == 3


def test_declared_shapes_and_shared_names_are_not_trusted(open_session, provider):
    signature = "(float[n] x, float[n] other) => (float[] y, int64[1] size) <float[1] e>"
    model = parse("s = Shape(other) y = Expand(x, s) e = Exp(other) size = Shape(e)", signature)
    y, size = open_session(model, provider).run(None, {"x": [7], "other": [1, 2, 3]})
    assert (y.tolist(), size.tolist()) == ([7, 7, 7], [3])


def test_a_branch_that_cannot_run_is_harmless_until_taken(open_session):
    body = """y = If(c) <then_branch = t () => (float[] p) { p = MatMul(x, wq) },
        else_branch = e () => (float[] q) { q = Neg(x) }>"""
    session = open_session(parse(body, "(bool c, float[1, 2] x) => (float[] y)"))
    assert session.run(None, {"c": np.array(False), "x": [[1, 2]]})[0].tolist() == [[-1, -2]]
    with pytest.raises(rt.InvalidArgument, match="MatMul"):
        session.run(None, {"c": np.array(True), "x": [[1, 2]]})


def test_a_branch_that_a_constant_picks_may_give_one_sequence_twice(open_session):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 13]>
        g (float[1] x) => (seq(float[1]) a, seq(float[1]) b) <bool c = {1}> { a, b = If(c) <
        then_branch = t () => (seq(float[1]) p, seq(float[1]) p) { p = SequenceConstruct(x) },
        else_branch = e () => (seq(float[1]) q, seq(float[1]) q) { q = SequenceConstruct(x, x) }> }""")
    session = open_session(model)
    assert session.run(None, {"x": [3]}) == [[[3]], [[3]]]
    assert operators(session) == ["SequenceConstruct", "Identity"]


@pytest.mark.parametrize(("opset", "kind"), [(11, "seq"), (13, "seq"), (15, "optional"), (21, "optional")])
def test_a_function_may_return_a_container_that_it_was_given(open_session, opset, kind):
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": {opset}, "f": 1]>
        g ({kind}(float[1]) x) => ({kind}(float[1]) y) {{ y = f.Same(x) }}
        <domain: "f", opset_import: ["": {opset}]> Same (a) => (a) {{ }}""")
    given = [np.float32([3])] if kind == "seq" else np.float32([3])
    np.testing.assert_array_equal(open_session(model).run(None, {"x": given})[0], given, strict=True)


def test_a_constant_has_one_output():
    with pytest.raises(rt.InvalidGraph, match=r"Constant node .* has 2 outputs"):
        rt.InferenceSession(parse("p, q = Constant<value_float = 1.0>() y = Add(x, q)"))


def test_shapes_of_one_name_are_not_taken_for_equal(open_session):
    body = "p = Shape(x) q = Shape(z) same = Equal(p, q) y = Cast<to = 7>(same)"
    session = open_session(parse(body, "(float[n] x, float[n] z) => (int64[1] y)"))
    assert [session.run(None, {"x": [1], "z": z})[0].item() for z in ([1], [1, 2])] == [1, 0]


def test_arithmetic_on_the_fixed_part_of_a_shape_is_folded(open_session):
    body = """s = Shape(x) twice = Add(s, s) last = Constant<value_ints = [1]>() y = Gather(twice, last)"""
    session = open_session(parse(body, "(float[n, 3] x) => (int64[1] y)"))
    assert operators(session) == []
    assert session.run(None, {"x": np.ones((2, 3), np.float32)})[0].tolist() == [6]


def function(name, body, attributes=""):
    return f'<domain: "f", opset_import: ["": 17, "f": 1]> {name} {attributes} (a) => (r) {{ {body} }}'


def test_functions_take_attributes_and_defaults(open_session, provider):
    leaky = function("Leaky", "r = LeakyRelu<alpha: float = @slope>(a)", "<slope: float = 0.5>")
    model = parse("h = f.Leaky(x) y = f.Leaky<slope = 0.25>(h)", "(float[1] x) => (float[1] y)", leaky)
    assert open_session(model, provider).run(None, {"x": [-8]})[0].tolist() == [-1]


def test_runaway_functions_are_refused_at_once():
    doubling = " ".join(function(f"F{i}", f"h = f.F{i + 1}(a) r = f.F{i + 1}(h)") for i in range(40))
    with pytest.raises(rt.InvalidGraph, match="limit"):
        rt.InferenceSession(parse("y = f.F0(x)", functions=doubling + function("F40", "r = Neg(a)")))
    with pytest.raises(rt.InvalidGraph, match=r"cycle|itself"):
        rt.InferenceSession(parse("y = f.F0(x)", functions=function("F0", "r = f.F0(a)")))
