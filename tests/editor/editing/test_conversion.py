import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import modeleditor as me

X = np.sin(np.arange(96, dtype=np.float32)).reshape(2, 4, 3, 4)
ONES = np.linspace(1, 2, 4, dtype=np.float32)
GRID = np.cos(np.arange(16, dtype=np.float32)).reshape(2, 2, 2, 2)
BOXES = np.array([[0.5, 0.5, 2, 2]], np.float32)


def built(opset, build):
    model = me.Model(opset)
    model.output(build(model.op, model.input("x", np.float32, ["n", 4, 3, 4])), "y")
    return model


@pytest.mark.parametrize(
    ("opsets", "build"),
    [
        ((11, 13, 12), lambda op, x: op.Softmax(x)),
        ((11, 21), lambda op, x: op.Hardmax(x, axis=2)),
        ((13, 7, 21), lambda op, x: op.LogSoftmax(x, axis=1) + op.Softmax(x)),
        ((7, 21, 7), lambda op, x: op.Pad(op.Clip(x[:, 1:], max=0.5), pads=[0, 0, 1, 0] * 2)),
        ((7, 21, 7), lambda op, x: op.Dropout(op.TopK(x, k=2)[0], ratio=0.25, outputs=2)[0]),
        ((18, 9, 21), lambda op, x: op.ReduceMax(op.ReduceSum(x[None], axes=[-1]), axes=[-2], keepdims=0)),
        ((18, 11, 18), lambda op, x: op.Split(x, axis=2, outputs=2)[1]),
        ((13, 18), lambda op, x: op.Split(x, axis=1, outputs=2)[1]),
        ((7, 11, 10, 19), lambda op, x: op.Upsample(x, scales=[1.0, 1, 1.7, 3])),
        ((10, 19), lambda op, x: op.Resize(x, [1.0, 1, 0.7, 0.8])),
        ((10, 19, 10), lambda op, x: op.Resize(x, [1.0, 1, 2, 2], mode="linear")),
        ((19, 11, 13), lambda op, x: op.Resize(x, sizes=[2, 4, 5, 5])),
        ((10, 16, 10), lambda op, x: op.RoiAlign(x, BOXES, [1])),
        ((16, 20, 16), lambda op, x: op.GridSample(x, GRID, mode="bicubic")),
        ((17, 20, 17), lambda op, x: op.DFT(x[..., :1])),
        ((20, 17), lambda op, x: op.DFT(x[..., :1])),
        ((13, 8), lambda op, x: op.Reshape(x, op.Constant(value_ints=[2, -1]))),
        ((9, 18), lambda op, x: op.Scatter(x, [[[[1]]]], [[[[9.0]]]])),
        ((21, 9), lambda op, x: op.Gemm(op.Flatten(x), op.Flatten(x), transB=1) + op.Constant(value_float=1)),
        ((21, 13), lambda op, x: op.Gelu(op.LayerNormalization(x, ONES), approximate="tanh")),
        ((21, 17), lambda op, x: op.GroupNormalization(x, ONES, ONES, num_groups=2)),
        ((17, 16, 7), lambda op, x: op.LayerNormalization(x, ONES[:3, None], ONES, axis=2)),
        ((17, 16), lambda op, x: op.LayerNormalization(x, ONES, axis=1, outputs=3)[2]),
        ((20, 13), lambda op, x: op.AffineGrid(x[:1, 0, :2, :3], [1, 1, 3, 5])),
        ((12, 9), lambda op, x: op.Celu(x, alpha=-0.5) + op.Celu(x, alpha=2.0)),
        ((13, 10), lambda op, x: op.Slice(x, [1], [3], [-1])[-1, [0, -2]]),
        ((11, 10), lambda op, x: op.OneHot((x * 5).astype(np.int64), 4, [0.0, 1.0])),
        ((13, 12), lambda op, x: op.QuantizeLinear(x, 0.1, axis=2)),
    ],
)
def test_conversion_keeps_the_meaning(run, opsets, build):
    model = built(opsets[0], build)
    (expected,) = run(model, x=X)
    for opset in opsets[1:]:
        model.convert_opset(opset)
        assert model.opset == opset and model.outputs[0].name == "y"
        assert_allclose(run(model, x=X)[0], expected, atol=1e-5, strict=True)


def test_group_normalization_gets_a_scale_for_each_channel(run):
    proto = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 18]>
        g (float[2, 4, 3, 4] x) => (float[2, 4, 3, 4] y) <float[2] s = {2, 3}, float[2] b = {0, 1}>
        { y = GroupNormalization <num_groups = 2> (x, s, b) }
    """)
    model = me.load(proto)
    model.convert_opset(21)
    groups = X.reshape(2, 2, -1)
    normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    assert_allclose(run(model, x=X)[0], (normal * [[2], [3]] + [[0], [1]]).reshape(X.shape), atol=1e-5)


@pytest.mark.parametrize(
    ("target", "message", "build"),
    [
        (12, "fixed size for axis 0", lambda op, x: op.ReduceSum(x, op.NonZero(x)[0])),
        (9, "'k' would have to be a constant", lambda op, x: op.TopK(x, op.Shape(x)[:1])[0]),
        (15, "half_pixel coordinates need opset 16", lambda op, x: op.RoiAlign(x, BOXES, [1])),
        (13, "DeformConv is not in.*needs opset 19", lambda op, x: op.DeformConv(x, X, x)),
        (17, "no antialias=1", lambda op, x: op.Resize(x, scales=[1, 1, 0.5, 1], mode="linear", antialias=1)),
        (11, "no float holds every int64", lambda op, x: op.Pow(x.astype(np.int64), x)),
        (11, "training mode", lambda op, x: op.Dropout(x, 0.5, True)),
        (10, "branches", lambda op, x: op.If(True, then_branch=lambda: x, else_branch=lambda: x[:, 1:])),
        (6, "before 7", lambda op, x: x + 1),
        (99, "must be from 1", lambda op, x: x + 1),
    ],
)
def test_what_cannot_be_converted_is_refused(refuses, target, message, build):
    model = built(21, lambda op, x: build(op, op.Softmax(x, axis=1)))
    refuses(model, message, lambda: model.convert_opset(target))


def test_the_hamming_window_keeps_its_coefficients(refuses):
    model = me.Model(17)
    window = model.output(model.op.HammingWindow(8)).producer
    model.convert_opset(29)
    assert window.attributes == pytest.approx({"alpha": 25 / 46, "beta": 21 / 46})
    model.copy().convert_opset(17)
    model.set_attributes(window, alpha=None)
    refuses(model, "always 25/46", lambda: model.convert_opset(17))


def test_handles_and_weights_survive(layer):
    node, weight = layer.node("matmul"), layer.value("w").numpy()
    layer.convert_opset(9)
    assert layer.node("matmul") == node and np.shares_memory(node.inputs[1].numpy(), weight)


def test_normalization_keeps_a_small_spread_around_a_large_mean(run):
    model = built(17, lambda op, x: op.LayerNormalization(x, np.ones(4, np.float32)))
    model.convert_opset(16)
    x = X + 1000
    centred = x - x.mean(3, keepdims=True, dtype=np.float64)
    assert_allclose(run(model, x=x)[0], centred / np.sqrt(centred.var(3, keepdims=True) + 1e-5), atol=1e-3)


@pytest.mark.parametrize("shape", [(2, 0, 4), (2, 3, 0), (0, 3, 4), (2, 3, 4)])
def test_softmax_of_a_free_size_may_be_empty_at_opset_13(run, shape):
    model = me.Model(11)
    model.output(model.op.Softmax(model.input("x", np.float32, ["a", "b", "c"])), "y")
    x = X.ravel()[: np.prod(shape)].reshape(shape)
    (expected,) = run(model, x=x)
    model.convert_opset(13)
    assert_allclose(run(model, x=x)[0], expected, strict=True)


def test_a_window_in_the_padding_is_cut_off_below_opset_22(run):
    model = built(22, lambda op, x: op.MaxPool(x, kernel_shape=[1, 1], strides=[2, 2], ceil_mode=1))
    model.convert_opset(21)
    assert model.outputs[0].shape == ("n", 4, 2, 2)
    assert_allclose(run(model, x=X)[0], X[..., ::2, ::2], strict=True)


def test_refusals_are_counted_by_kind_and_name_the_lowest_opset(refuses):
    def build(op, x):
        for name in ("first", "second"):
            x = op.RoiAlign(x, BOXES, [0], name=name)
        return op.Dropout(x, 0.5, True, name="noise")

    model = built(21, build)
    lines = [
        "3 nodes",
        "  2 RoiAlign, such as RoiAlign node 'first'",
        "  1 Dropout.*'noise'",
        ".*reaches is 16",
    ]
    refuses(model, ".*\n".join(lines), lambda: model.convert_opset(11))
    model.convert_opset(16)


def test_negative_indices_are_spelled_out_below_opset_11():
    model = built(11, lambda op, x: op.Gather(x, [-1, 1], axis=-2))
    model.convert_opset(10)
    assert model.find("Gather")[0].inputs[1].numpy().tolist() == [2, 1]


def test_a_flattened_scale_keeps_its_places(run):
    scale = np.arange(12, dtype=np.float32)
    model = built(17, lambda op, x: op.LayerNormalization(x, scale, axis=-2))
    model.convert_opset(16)
    (expected,) = run(built(17, lambda op, x: op.LayerNormalization(x, scale.reshape(3, 4), axis=-2)), x=X)
    assert_allclose(run(model, x=X)[0], expected, atol=1e-5)


def test_a_body_is_taken_in_float32_where_a_sum_on_the_way_overflows(run):
    model = me.Model(27)
    x = model.input("x", np.float16, [1, 1, 1])
    y, _ = model.op.CausalConvWithState(x, np.float16([[[8]]]), activation="swish", outputs=2)
    model.output(y, "y")
    model.convert_opset(21)
    assert not model.find("CausalConvWithState")
    assert run(model, x=np.float16([[[-10_000]]]))[0].tolist() == [[[0]]]


def test_half_attention_keeps_scores_beyond_its_range(run):
    model = me.Model(23)
    x = model.input("x", np.float16, [1, 1, 2, 1])
    y, _, _, _ = model.op.Attention(x, x, x, outputs=[True, False, False, False])
    model.output(y, "y")
    model.convert_opset(21)
    assert not model.find("Attention")
    assert run(model, x=np.float16([[[[300], [-400]]]]))[0].ravel().tolist() == [300, -400]
