"""Sizes on which ONNX's inference and the kernels differ: the right value, and a file that others load."""

import numpy as np
import onnx
import onnxruntime
import pytest

import modeleditor as me
import modeleditor_runtime as rt

ONES = np.ones((1, 1, 3), np.float32)
LAST_WINDOW = {"kernel_shape": [2], "strides": [2], "pads": [1, 1], "ceil_mode": 1}
# The opset, the input's length, the node, and the length that it makes.
CASES = {
    "MaxPool": (17, 5, lambda op, x: op.MaxPool(x, **LAST_WINDOW), 3),
    "AveragePool": (19, 5, lambda op, x: op.AveragePool(x, **LAST_WINDOW), 3),
    "LpPool": (18, 5, lambda op, x: op.LpPool(x, **LAST_WINDOW), 3),
    "Resize": (19, 10, lambda op, x: op.Resize(x, None, np.float32([1, 1, 0.7])), 7),
    "Resize-10": (10, 10, lambda op, x: op.Resize(x, np.float32([1, 1, 0.9])), 9),
    "Upsample": (7, 25, lambda op, x: op.Upsample(x, scales=[1, 1, 1.16]), 29),
    "ConvTranspose": (
        17,
        4,
        lambda op, x: op.ConvTranspose(x, ONES, strides=[2], auto_pad="SAME_UPPER", output_padding=[1]),
        8,
    ),
    "Range": (17, 1, lambda op, x: x + op.Range(*np.float32([0.1, 1.1, 0.5])), 3),
}


def build(name, through="graph"):
    opset, length, make, _ = CASES[name]
    model = me.Model(opset=opset)
    x = model.input("x", np.float32, [1, 1, length])

    def apply(value):
        return make(model.op, value)

    if through == "function":
        y = model.function(apply)(x)
    elif through == "branch":
        y = model.op.If(
            model.input("c", bool, [], default=True),
            then_branch=lambda: apply(x),
            else_branch=lambda: -apply(x),
        )
    else:
        y = apply(x)
    model.output(-y, "y")
    return model, {"x": np.ones((1, 1, length), np.float32)}


@pytest.mark.parametrize("through", ["graph", "function", "branch"])
@pytest.mark.parametrize("name", CASES)
def test_the_size_is_the_kernels_and_the_file_passes(name, through, tmp_path, provider):
    (model, feeds), path, shape = build(name, through), tmp_path / "m.onnx", (1, 1, CASES[name][3])
    model.check()
    model.save(path)
    onnx.checker.check_model(path, full_check=True)
    peer = onnxruntime.InferenceSession(path)
    # onnxruntime allocates a branch's result by ONNX's inference, and then fails to fill it.
    assert through == "branch" or peer.run(None, feeds)[0].shape == shape
    assert model.outputs[0].shape == me.load(path).outputs[0].shape == shape
    model.output(model.op.Shape(model.outputs[0]), "s")
    y, size = rt.InferenceSession(model, providers=[provider]).run(None, feeds)
    assert y.shape == tuple(size) == shape


@pytest.mark.parametrize("name", CASES)
def test_a_wrong_size_in_the_file_is_not_believed(name):
    declared = onnx.shape_inference.infer_shapes(build(name)[0].to_proto())
    assert declared.graph.output[0].type.tensor_type.shape.dim[2].dim_value != CASES[name][3]
    assert me.load(declared).outputs[0].shape == (1, 1, CASES[name][3])


def test_old_versions_take_axes_in_any_order_and_of_either_sign():
    model = me.Model(opset=10)
    x = model.input("x", np.float32, [2, 1, 1, 8])
    assert model.op.Squeeze(x, axes=[2, 1]).shape == (2, 8)
    assert model.op.Unsqueeze(x, axes=[-1, 0]).shape == (1, 2, 1, 1, 8, 1)


def test_saving_says_when_onnx_must_refuse_a_valid_model(tmp_path):
    model, feeds = build("Resize")
    model.output(model.outputs[0] + np.ones(7, np.float32), "sum")
    assert rt.InferenceSession(model).run(["sum"], feeds)[0].shape == (1, 1, 7)
    with pytest.warns(UserWarning, match=r"another shape for Resize node.*Add node"):
        model.save(tmp_path / "m.onnx")


def parse(signature, body, opset=21):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}]> g {signature} {{ {body} }}'
    )


@pytest.mark.parametrize(
    ("trips", "inferred", "made"), [("t", (None, None, 3), (0, 0, 3)), ("two", (None, "n", 3), (2, 5, 3))]
)
def test_a_loop_keeps_names_only_if_it_iterates(trips, inferred, made):
    model = parse(
        "(float[n, 3] x, int64 t) => (float[] y) <int64 two = {2}, bool yes = {1}>",
        f"""y = Loop({trips}, yes)
            <body = b (int64 i, bool c) => (bool d, float[] r) {{ d = Identity(c) r = Neg(x) }}>""",
    )
    feeds = {"x": np.ones((5, 3), np.float32), "t": np.array(0)}
    assert me.load(model).outputs[0].shape == inferred
    for session in (rt.InferenceSession(model), onnxruntime.InferenceSession(model.SerializeToString())):
        assert session.run(None, feeds)[0].shape == made


def test_a_loop_loses_names_when_an_edit_may_stop_it_iterating():
    model = me.Model()
    x, trips = model.input("x", np.float32, ["n"]), model.initializer(2)
    y = model.op.Loop(trips, True, body=lambda index, going: (going, -x))
    assert y.shape == (None, "n")
    model.set_initializer(trips, 0)
    assert y.shape == (None, None)


def test_a_counter_has_its_declared_rank():
    model = parse(
        "(int64 t, bool go) => (int64[] y)",
        """y = Loop(t, go)
            <body = b (int64[1] i, bool c) => (bool d, int64[] r) { d = Identity(c) r = Neg(i) }>""",
    )
    feeds = {"t": np.array(2), "go": np.array(True)}
    assert me.load(model).outputs[0].shape == (None, 1)
    for session in (rt.InferenceSession(model), onnxruntime.InferenceSession(model.SerializeToString())):
        assert session.run(None, feeds)[0].tolist() == [[0], [-1]]


def test_a_carried_shape_that_the_body_contradicts_is_given_up():
    model = parse(
        "(int64 t, bool go, float[1] x) => (float[] y)",
        """y = Loop<body = b (int64 i, bool c, float[1] s) => (bool d, float[] r)
            { d = Identity(c) minus = Neg(s) r = Concat<axis = 0>(minus, x) }>(t, go, x)""",
    )
    assert me.load(model).find("Neg")[0].outputs[0].shape == (None,)


SCAN = """z, y = Scan(h, x) <num_scan_inputs = 1,
    body = b (float[] s, float[] e) => (float[] t, float[] r) { t = Add(s, e) r = Neg(t) }>"""


def test_an_empty_scan_has_the_shape_of_its_steps(open_session, provider):
    model = parse("(float[n, 4] h, float[l, n, 4] x) => (float[] z, float[] y)", SCAN)
    feeds = {"h": np.ones((3, 4), np.float32), "x": np.ones((0, 3, 4), np.float32)}
    assert me.load(model).outputs[1].shape == ("l", "n", 4)
    assert open_session(model, provider).run(None, feeds)[1].shape == (0, 3, 4)


def test_a_batched_scan_refuses_batches_of_different_sizes():
    signature = "(float[3, 2] h, float[1, 4, 2] x) => (float[] z, float[] y)"
    session = rt.InferenceSession(parse(signature, SCAN.replace("(h, x)", '("", h, x)'), opset=8))
    with pytest.raises(rt.InvalidArgument, match=r"Scan.*differ in batch size: \[1, 3\]"):
        session.run(None, {"h": np.ones((3, 2), np.float32), "x": np.ones((1, 4, 2), np.float32)})


def test_a_scan_refuses_a_state_that_changes_shape():
    model = parse("(float[1] h, float[2, 3] x) => (float[] z, float[] y)", SCAN)
    with pytest.raises(rt.InvalidArgument, match=r"Scan.*state 0 changes shape from \[1\] to \[3\]"):
        rt.InferenceSession(model).run(None, {"h": [1], "x": np.ones((2, 3), np.float32)})


@pytest.mark.parametrize("declared", ["n", "2"])
def test_the_items_of_a_sequence_need_not_have_one_size(declared):
    model = parse(
        f"(seq(float[{declared}]) items) => (bool[] same, int64[] t) <int64 zero = {{0}}, int64 one = {{1}}>",
        """a = SequenceAt(items, zero) b = SequenceAt(items, one) s = Shape(a) t = Shape(b)
        c = Expand(b, s) u = Shape(c) same = Equal(u, t)""",
    )
    same, size = rt.InferenceSession(model).run(None, {"items": [np.float32([1, 2]), np.float32([1])]})
    assert (same.tolist(), size.tolist()) == ([False], [1])


def test_a_name_passes_through_reshape_unless_a_zero_would_copy_another_size():
    model = me.Model()
    x, op = model.input("x", np.float32, ["n", 4]), model.op
    rows = op.Shape(x, end=1)
    assert op.Reshape(x, op.Concat(rows, [-1], axis=0)).shape == ("n", 4)
    assert op.Reshape(x, op.Concat([4], rows, axis=0)).shape == (4, "n")
    y = model.output(op.Reshape(x, op.Concat([-1], rows, axis=0)), "y")
    assert y.shape == (None, None)
    assert rt.InferenceSession(model).run(None, {"x": np.ones((0, 4), np.float32)})[0].shape == (0, 4)
