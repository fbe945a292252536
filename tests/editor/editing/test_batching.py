"""`free_dimension` rewrites what has the old size built in."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import modeleditor as me


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def built(step, opset=20, **shapes):
    model = me.Model(opset)
    inputs = [model.input(name, np.float32, shape) for name, shape in shapes.items()]
    model.output(step(model.op, *inputs), "y")
    return me.load(onnx.shape_inference.infer_shapes(model.to_proto(), data_prop=True))


def assert_batches(run, original, model, axis=0, **shapes):
    samples = [
        {name: noise(*shape, seed=10 * seed + at) for at, (name, shape) in enumerate(shapes.items())}
        for seed in range(3)
    ]
    alone = [run(original, **sample)[0] for sample in samples]
    batch = {name: np.concatenate([sample[name] for sample in samples]) for name in shapes}
    model.check()
    assert model.outputs[0].shape[axis] == "batch"
    assert_allclose(run(model, **samples[0])[0], alone[0], atol=1e-4, strict=True)
    assert_allclose(run(model, **batch)[0], np.concatenate(alone, axis), atol=1e-4, strict=True)


def attention(op, x, steps=4, batch=1):
    """As torch's MultiheadAttention, with the batch merged into the heads and then into the steps."""
    heads = op.Transpose(op.Reshape(op.Transpose(x, perm=[1, 0, 2]), [steps, 2 * batch, 3]), perm=[1, 0, 2])
    mixed = op.Softmax(heads @ op.Transpose(heads, perm=[0, 2, 1])) @ heads
    rows = op.Gemm(op.Reshape(op.Transpose(mixed, perm=[1, 0, 2]), [steps * batch, 6]), noise(6, 6))
    return op.Transpose(op.Reshape(rows, [steps, batch, 6]), perm=[1, 0, 2])


def recurrent(op, x):
    steps = op.Reshape(x, [4, 1, 6])  # as optimisers write a Transpose that moves only a 1
    last = op.GRU(
        steps, noise(1, 9, 6), noise(1, 9, 3), None, np.int32([3]), noise(1, 1, 3), hidden_size=3, outputs=2
    )
    return op.Squeeze(last[1], [0])


def best_row(op, x):
    row = op.ArgMax(x[:, :, 0], axis=1, keepdims=0)
    return op.Gather(op.Reshape(x, [4, 6]), row + op.Range(0, op.Shape(x)[0], 1) * 4)


REWRITTEN = {
    "attention": attention,
    "recurrent": recurrent,
    "best-row": best_row,
    "mask-for-each-head": lambda op, x: op.Reshape(op.Reshape(x, [2, 4, 3]) + noise(2, 4, 3), [1, 24]),
    "gate-for-all-heads": lambda op, x: op.Reshape(op.Reshape(x, [2, 4, 3]) * x[:, :1, :1], [1, 24]),
    "squeezed": lambda op, x: op.Unsqueeze(op.Softmax(op.Squeeze(x) @ noise(6), axis=0), [0]),
    "whole-mean": lambda op, x: x - op.ReduceMean(x),
    "first-sample": lambda op, x: (x[0] @ noise(6, 2))[None],
    "divided-by-batch": lambda op, x: x / op.Shape(x)[0].astype(np.float32),
    "assigned": lambda op, x: op.ScatterND(x, [[[0, 1], [0, -1]]], x[:, :2] * 2),
    "grid": lambda op, x: op.GridSample(x[:, None], op.AffineGrid(x[:, :2, :3], [1, 1, 5, 5])),
    "pair": lambda op, x: op.Sub(*op.Split(op.Tanh(op.Concat(x, x * 2, axis=0)), [1, 1])),
    "parts": lambda op, x: op.Reshape(op.SplitToSequence(x, [2, 4], axis=2)[1], [1, 16]),
    "clipped": lambda op, x: op.Reshape(op.Clip(x, -0.5, 0.5), [1, 1, 24]),
}


@pytest.mark.parametrize("name", REWRITTEN)
def test_each_sample_gets_what_it_got_alone(run, name):
    original = built(REWRITTEN[name], x=[1, 4, 6])
    model = original.copy()
    model.free_dimension("x", 0, "batch")
    assert_batches(run, original, model, x=(1, 4, 6))


@pytest.mark.parametrize("opset", [9, 11])
def test_old_opsets(run, opset):
    def step(op, x):
        token = op.Concat(noise(1, 1, 6), x[:1], axis=1)
        return op.Softmax(op.Unsqueeze(op.Squeeze(token, axes=[0]), axes=[0]))

    original = built(step, opset, x=[1, 4, 6])
    model = original.copy()
    model.free_dimension("x", 0, "batch")
    assert_batches(run, original, model, x=(1, 4, 6))


@pytest.mark.parametrize(
    ("message", "step"),
    [
        ("Softmax", lambda op, x: op.Softmax(x, axis=0)),
        ("ReduceMax", lambda op, x: x / op.ReduceMax(x, keepdims=0)),
        ("MatMul", lambda op, x: x[:, 0] @ op.Transpose(x[:, 1])),
        ("DynamicQuantizeLinear", lambda op, x: op.DynamicQuantizeLinear(x)[0]),
        ("MaxPool", lambda op, x: op.MaxPool(x, kernel_shape=[2], outputs=2)[1]),
        ("NonZero", lambda op, x: op.NonZero(x > 0)),
        ("If", lambda op, x: op.If(x[:, 0, 0] > 0, then_branch=lambda: x, else_branch=lambda: -x)),
        ("Reshape.*without an axis", lambda op, x: op.Reshape(x, [4, 6])),
        (r"Reshape.*axes \[1, 2\]", lambda op, x: op.Reshape(op.Transpose(x), [24, 1, 1])),
        ("Shape", lambda op, x: op.Shape(x)),
    ],
)
def test_a_batch_is_refused_where_the_samples_would_meet(refuses, message, step):
    model = built(step, x=[1, 4, 6])
    refuses(model, f"built in: {message}", lambda: model.free_dimension("x", 0, "batch"))


def test_a_shared_constant_stays_for_its_other_readers(run):
    model = me.Model(opset=20)
    x, shape = model.input("x", np.float32, [1, 2, 3]), model.initializer([1, 6], "shape")
    model.output(model.op.Reshape(x, shape), "y")
    model.output(model.op.ConstantOfShape(shape), "zeros")
    model.free_dimension("x", 0, "batch")
    assert [result.shape for result in run(model, x=noise(3, 2, 3))] == [(3, 6), (1, 6)]
    assert len(model.nodes) == 2


def test_a_function_keeps_its_other_calls(run):
    model = me.Model(opset=20)
    flatten = model.function(lambda v: model.op.Reshape(v, [1, 6]), name="Flat")
    weight = model.initializer(noise(1, 2, 3), "w")
    model.output(flatten(model.input("x", np.float32, [1, 2, 3])) + flatten(weight), "y")
    original = model.copy()
    model.free_dimension("x", 0, "batch")
    assert len(model.find("Flat")) == 1
    assert_batches(run, original, model, x=(1, 2, 3))


@pytest.mark.parametrize("order", [("x", "mask"), ("mask", "x")])
@pytest.mark.parametrize("old", [1, 2])
def test_inputs_may_follow_one_by_one(run, order, old):
    def step(op, x, mask):
        joined = op.Concat(x, op.Reshape(mask, [old, 1, 6]), axis=1)
        return op.Reshape(op.Softmax(op.Reshape(joined, [old * 5, 6])), [old, 30])

    original = built(step, x=[old, 4, 6], mask=[old, 6])
    model = original.copy()
    for name in order:
        model.free_dimension(name, 0, "batch")
    assert_batches(run, original, model, x=(old, 4, 6), mask=(old, 6))


@pytest.mark.parametrize("steps", [3, 40])
def test_another_free_dimension_stays_free(run, steps):
    def step(op, x):
        start = x[:, :32]
        heads = op.Reshape(start, op.Concat([1], op.Shape(start)[1:2], [2, 3], axis=0))
        return op.Reshape(op.Concat(noise(1, 1, 2, 3), heads, axis=1), [1, -1, 6])

    original = built(step, x=[1, "steps", 6])
    model = original.copy()
    model.free_dimension("x", 0, "batch")
    assert_batches(run, original, model, x=(1, steps, 6))


def test_an_image_may_have_free_sides(run):
    def step(op, x):
        sides = op.Shape(x)[2:]
        return op.Reshape(op.Softmax(op.Reshape(x, [1, 4, -1])), op.Concat([1, 2, 2], sides, axis=0))

    original = built(step, x=[1, 4, "height", "width"])
    model = original.copy()
    model.free_dimension("x", 0, "batch")
    assert_batches(run, original, model, x=(1, 4, 3, 5))


def test_a_dimension_that_only_claims_to_be_free(refuses):
    model = built(lambda op, x: op.Reshape(op.Reshape(x, [-1, 6]), [1, 12, 6]), x=[1, "steps", 6])
    refuses(model, "Reshape .* other free dimensions", lambda: model.free_dimension("x", 0, "batch"))


def folded(op, x, count):
    """Indices and tables as they are once `arange(batch)` and `expand(batch)` have been folded."""
    samples, positions = np.meshgrid(np.arange(count), np.int64([3, 0]), indexing="ij")
    rows = op.GatherND(x, np.stack([samples, positions], -1))
    flat = op.Gather(op.Reshape(x, [count * 4, 6]), samples * 4 + positions[:, ::-1])
    return rows * flat + op.Tanh(op.Gather(noise(4, 6), positions))


@pytest.mark.parametrize("old", [1, 4])
def test_folded_indices(run, old):
    model, x = built(lambda op, x: folded(op, x, old), x=[old, 4, 6]), noise(3, 4, 6)
    model.free_dimension("x", 0, "batch")
    wanted = run(built(lambda op, x: folded(op, x, 3), x=[3, 4, 6]), x=x)[0]
    assert_allclose(run(model, x=x)[0], wanted, atol=1e-5, strict=True)


def test_a_batch_of_four(run, refuses):
    def step(tokens):
        return lambda op, x: attention(op, op.Concat(tokens, x, axis=1), batch=4)

    original = built(step(noise(1, 1, 6).repeat(4, 0)), x=[4, 3, 6])
    model = original.copy()
    model.free_dimension("x", 0, "batch")
    x = noise(4, 3, 6)
    assert_allclose(run(model, x=x[1:])[0], run(original, x=x)[0][1:], atol=1e-4, strict=True)
    model = built(step(noise(4, 1, 6)), x=[4, 3, 6])
    refuses(model, "Concat", lambda: model.free_dimension("x", 0, "batch"))


@pytest.mark.parametrize("axes", [{1: "steps"}, {0: "batch", 1: "steps"}, {1: "steps", 0: "batch"}])
def test_a_sequence_under_attention(run, axes):
    def step(steps):
        def build(op, x):
            heads = op.Transpose(op.Reshape(x, [1, steps, 2, 3]), perm=[0, 2, 1, 3])
            mixed = op.Softmax(heads @ op.Transpose(heads, perm=[0, 1, 3, 2])) @ heads
            return op.Reshape(op.Transpose(mixed, perm=[0, 2, 1, 3]), [1, steps, 6])

        return built(build, x=[1, steps, 6])

    model, x = step(4), noise(len(axes), 7, 6)
    model.free_dimensions({("x", axis): name for axis, name in axes.items()})
    wanted = np.concatenate([run(step(7), x=sample[None])[0] for sample in x])
    assert_allclose(run(model, x=x)[0], wanted, atol=1e-4, strict=True)
    assert model.outputs[0].shape[1] == "steps"


def test_a_sequence_of_one_step_is_still_a_sequence(run):
    def step(op, x):
        return op.CumSum(x + op.Slice(noise(9, 6), [0], op.Shape(x)[:1], [0]), 0)

    model, x = built(step, x=[1, 6]), noise(5, 6, seed=1)
    model.free_dimension("x", 0, "steps")
    assert_allclose(run(model, x=x)[0], np.cumsum(x + noise(9, 6)[:5], 0), atol=1e-5)


def test_bad_requests(refuses):
    model = built(lambda op, x, z: x + z, x=[1, 4], z=[2, 4])
    refuses(model, r"sizes \[1, 2\]", lambda: model.free_dimensions({("x", 0): "n", ("z", 0): "n"}))
    refuses(model, "two names", lambda: model.free_dimensions({("x", 0): "n", ("x", -2): "m"}))
    refuses(model, "not one of the model's inputs", lambda: model.free_dimension("y", 0, "n"))
