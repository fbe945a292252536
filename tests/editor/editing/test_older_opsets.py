"""Nodes that an older opset expresses with other nodes. Our runtime runs the one, onnxruntime the others."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import modeleditor as me
import modeleditor_runtime as rt

SHAPES = [(2, 3, 4), (1, 5, 4), (0, 3, 4), (2, 0, 4)]
WEIGHTS = np.cos(np.arange(96, dtype=np.float32))
SCALES = np.float32([0.01, 0.02, 0.5, 0.003])


def sample(shape):
    return np.round(np.sin(np.arange(np.prod(shape), dtype=np.float32)) * 4).reshape(shape) / 2


def built(build, opset=24, shape=("a", "b", 4), dtype=np.float32):
    model = me.Model(opset)
    result = build(model.op, model.input("x", dtype, shape))
    for index, value in enumerate(result if isinstance(result, tuple) else [result]):
        model.output(value, f"y{index}")
    return model


def converted(model, target):
    copy = model.copy()
    copy.convert_opset(target)
    assert copy.opset == target and not copy.copy().prune()
    return copy


def operators(model):
    return [node.op_type for node in model.nodes]


def size(op, x, axis):
    return op.Shape(x, start=axis, end=axis + 1)


def reshape(op, x, *sizes):
    return op.Reshape(x, op.Concat(*sizes, axis=0), allowzero=1)


def unknown(op, x, numbers):
    """These numbers, in a way that no conversion sees through."""
    return op.Sign(op.Size(x) + 1) * numbers


def integers(x, dtype):
    return (x * 50).astype(np.int64).astype(dtype)


AT_ANY_SIZE = {
    "shape": lambda op, x: (op.Shape(x, start=-2), op.Shape(x, end=-1), op.Shape(x, start=2, end=1)),
    "reshape swapping": lambda op, x: reshape(op, x, size(op, x, 1), [2], size(op, x, 0), [2]),
    "reshape joining": lambda op, x: reshape(op, x, [4], size(op, x, 0) * size(op, x, 1)),
    "reshape by a read size": lambda op, x: reshape(op, x, size(op, x, 2), size(op, x, 0) * size(op, x, 1)),
    "split evenly": lambda op, x: op.Split(op.Pad(x, [0, 5, 0] * 2), axis=1, outputs=3),
    "split by sizes": lambda op, x: op.Split(x, unknown(op, x, [1, 0, 3]), axis=2, outputs=3),
    "unsqueeze": lambda op, x: op.Unsqueeze(x, unknown(op, x, [-1, 1])),
    "squeeze": lambda op, x: op.Squeeze(x[:, None], unknown(op, x, [-3])),
    "reduce": lambda op, x: op.ReduceSum(x, unknown(op, x, [-1, 0]), keepdims=0),
    "reduce nothing": lambda op, x: op.ReduceSum(x, noop_with_empty_axes=1),
    "pad axes": lambda op, x: op.Pad(x, [1, 2, 3, 0], 7.0, [-1, 1]),
    "pad computed axes": lambda op, x: op.Pad(x, [1, 2], None, unknown(op, x, [-1])),
    "trilu": lambda op, x: (op.Trilu(x), op.Trilu(x, -1, upper=0), op.Trilu(x > 0, unknown(op, x, 1))),
    "last index": lambda op, x: op.ArgMax(abs(x), axis=-1, select_last_index=1),
    "activations": lambda op, x: (op.HardSwish(x), op.Mish(x), op.Gelu(x), op.GreaterOrEqual(x, 1)),
    "einsum": lambda op, x: op.Einsum(x, x, equation="bqd,bkd->bkq"),
    "einsum of two axes": lambda op, x: op.Einsum(x, x, SCALES, equation="abi,abj,j"),
    "einsum diagonal": lambda op, x: op.Einsum(WEIGHTS[:16].reshape(4, 4), x, equation="ii,...i->i..."),
    "quantize": lambda op, x: op.QuantizeLinear(x, SCALES, np.int8([1, -2, 3, 0]), axis=-1),
    "dequantize": lambda op, x: op.DequantizeLinear(
        integers(x, np.int8), SCALES, np.int8([1, 2, 3, 4]), axis=2
    ),
    "attention": lambda op, x: op.Attention(x, x, x, q_num_heads=2, kv_num_heads=2, is_causal=1),
    "small integers": lambda op, x: integers(x, np.int8) * integers(x, np.int8) + 100,
    "mask": lambda op, x: op.Dropout(x, outputs=2),
}
GRID = WEIGHTS[:24].reshape(2, 2, 3, 2) * 1.7
PLACES = np.array([[[0], [2], [0]], [[-1], [1], [2]]])
WITH_ELEMENTS = {
    "wrap": lambda op, x: op.Pad(x, [0, 2, 3, 1, 0, 4], mode="wrap"),
    "gather in batches": lambda op, x: op.GatherND(x, PLACES, batch_dims=1),
    "scatter rows": lambda op, x: op.ScatterND(x, np.abs(PLACES[..., [0, 0]]) % 2, x, reduction="add"),
    "scatter elements": lambda op, x: op.ScatterElements(x, PLACES, x[..., :1], axis=1, reduction="max"),
    "resize axes": lambda op, x: op.Resize(x[None], sizes=[7, 5], axes=[3, 2], mode="linear"),
    "resize policy": lambda op, x: op.Resize(
        x, sizes=[6, 9], axes=[1, 2], keep_aspect_ratio_policy="not_larger"
    ),
    "dilated average": lambda op, x: op.AveragePool(x, kernel_shape=[2], dilations=[2], pads=[1, 1]),
    "dilated norm": lambda op, x: op.LpPool(x, kernel_shape=[2], dilations=[2], p=3),
    "columns": lambda op, x: op.Col2Im(op.Transpose(x, perm=[0, 2, 1]), [2, 4], [2, 2]),
    "rms": lambda op, x: op.RMSNormalization(x, SCALES),
    "rotary": lambda op, x: op.RotaryEmbedding(x, x[..., :2], x[..., 2:], num_heads=1, interleaved=1),
    "attention": lambda op, x: op.Attention(
        x, x[..., :2], x[..., 2:], q_num_heads=2, kv_num_heads=1, is_causal=1
    ),
    "cache": lambda op, x: op.TensorScatter(x, -x[:, :2], [0, 1]),
    "blocks": lambda op, x: op.QuantizeLinear(x, abs(x[..., :2]) + 0.1, axis=2, block_size=2),
    "fourier": lambda op, x: (op.DFT(x[..., :2], None, 1), op.STFT(op.Flatten(x)[..., None], 2, SCALES)),
    **{
        f"grid {mode} {padding}": lambda op, x, mode=mode, padding=padding: op.GridSample(
            x[:, None], GRID, mode=mode, padding_mode=padding, align_corners=int(mode == "linear")
        )
        for mode, padding in itertools.product(["nearest", "linear", "cubic"], ["zeros", "reflection"])
    },
}


def assert_same(run, model, other, x, **options):
    original = rt.InferenceSession(model, providers=["cpu"]).run(None, {"x": x})
    for found, expected in zip(run(other, x=x, **options), original, strict=True):
        assert_allclose(found, expected, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", AT_ANY_SIZE)
def test_values_are_kept_at_any_size(run, name):
    model = built(AT_ANY_SIZE[name])
    is_ranked = all(output.shape is not None for output in model.outputs)
    # onnxruntime's own Einsum crashes on an empty tensor.
    for target in [11] if model.find("Einsum") else [13, 11]:
        older = converted(model, target)
        for shape in SHAPES:
            assert_same(run, model, older, sample(shape), checked=is_ranked)


@pytest.mark.parametrize("name", WITH_ELEMENTS)
def test_values_are_kept(run, name):
    model = built(WITH_ELEMENTS[name], shape=("a", 3, 4))
    for target in (17, 13, 11):
        assert_same(run, model, converted(model, target), sample(SHAPES[0]))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64])
def test_integers_keep_every_bit(run, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([low, low + 1, 0, 5, high // 3, high - 2, high - 1, high], dtype)

    def build(op, x):
        y = x[:, None]
        return x & y, x | y, x ^ y, ~x, x & 7, op.Max(x, y), op.Min(x, y), op.Clip(x, low + 1, high - 1)

    y = x[:, None]
    expected = x & y, x | y, x ^ y, ~x, x & 7, np.maximum(x, y), np.minimum(x, y), x.clip(low + 1, high - 1)
    for found, wanted in zip(run(converted(built(build, 21, ["n"], dtype), 11), x=x), expected, strict=True):
        assert_array_equal(found, wanted, strict=True)


def test_rounding_and_infinity_below_opset_10(run):
    x = np.float32([-np.inf, -2.5, -0.5, 0.49999997, 1.5, 2.5, 2**23 + 1, 3e38, np.inf, np.nan])
    model = built(lambda op, x: (op.Round(x), op.IsInf(x), op.Equal(x, x)), 21, ["n"])
    for found, expected in zip(run(converted(model, 9), x=x), (x.round(), np.isinf(x), x == x), strict=True):
        assert_array_equal(found, expected, strict=True)


def test_a_batch_first_layer_is_transposed(run):
    weights = WEIGHTS[:32].reshape(1, 8, 4), WEIGHTS[:16].reshape(1, 8, 2)
    plain = built(lambda op, x: op.LSTM(x, *weights, hidden_size=2, outputs=2))
    model = built(lambda op, x: op.LSTM(x, *weights, hidden_size=2, outputs=2, layout=1))
    x = sample(SHAPES[0])
    (y, last), expected = run(converted(model, 13), x=x), run(plain, x=x.swapaxes(0, 1).copy())
    assert_array_equal(y, expected[0].transpose(2, 0, 1, 3), strict=True)
    assert_array_equal(last, expected[1].swapaxes(0, 1), strict=True)


def test_four_bit_weights_become_bytes(run):
    weights = np.array([-8, -1, 3, 7], ml_dtypes.int4)
    model = converted(built(lambda op, x: x * op.DequantizeLinear(weights, SCALES, axis=0)), 13)
    assert operators(model) == ["DequantizeLinear", "Mul"] and model.ir_version == 7
    assert_array_equal(
        run(model, x=np.ones((1, 1, 4), np.float32))[0][0, 0], SCALES * np.float32([-8, -1, 3, 7])
    )


@pytest.mark.parametrize(
    "sizes",
    [
        lambda op, x: (size(op, x, 0), size(op, x, 1), [2, 2]),
        lambda op, x: (size(op, x, 1), [-1]),
        lambda op, x: (size(op, x, 0) * size(op, x, 1), [4]),
    ],
)
def test_a_reshape_stays_one_node_where_a_zero_cannot_be_misread(sizes):
    model = converted(built(lambda op, x: reshape(op, x, *sizes(op, x))), 13)
    assert model.outputs[0].producer.inputs[0].name == "x" and len(model.find("Shape")) <= 1


def test_operands_that_follow_from_constants_become_attributes():
    def build(op, x):
        pairs = op.Reshape(
            op.Concat(op.Constant(value_ints=[1, 2]), op.ConstantOfShape([4], value=[0]), axis=0), [-1, 2]
        )
        padded = op.Pad(x, op.Reshape(op.Transpose(pairs[::-1]), [-1]))
        return op.ReduceMax(padded, op.Range(1, op.Size(op.Shape(x)), 1))

    model = converted(built(build), 10)
    assert operators(model) == ["Pad", "ReduceMax"] and not model.initializers
    assert model.nodes[0].attributes["pads"] == (0, 0, 1, 0, 0, 2) and model.nodes[1].attributes["axes"] == (
        1,
        2,
    )


def test_a_fixed_size_that_the_model_reads_is_still_read(run):
    model = converted(built(lambda op, x: size(op, x, 0), shape=[2, 4]), 13)
    model.retype_input("x", shape=[5, 4])
    assert run(model, x=sample((5, 4)))[0].tolist() == [5]


def test_what_was_unread_before_stays():
    model = built(lambda op, x: op.Relu(x))
    model.op.Trilu(model.inputs[0], name="spare")
    model.initializer(1.0, "weight")
    model.convert_opset(13)
    assert model.node("spare").op_type == "Where" and model.value("weight").is_constant


def test_a_replaced_node_hands_on_its_name_and_metadata():
    model = built(lambda op, x: op.Trilu(x, name="mask"))
    model.node("mask").metadata["source"] = "line 3"
    saved = me.load(converted(model, 11).to_proto())
    assert saved.node("mask").metadata == {"source": "line 3"} and saved.node("mask").output.name == "y0"


def test_nodes_in_a_body_are_spelled_out(run):
    def build(op, x):
        return op.Loop(2, True, x, body=lambda i, proceeds, y: (proceeds, op.Trilu(y, i) + x))

    model = built(build)
    assert_same(run, model, converted(model, 11), sample(SHAPES[0]))
