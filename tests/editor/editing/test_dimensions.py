"""A dimension is freed only if the model then equals the one built at that size.

MODELEDITOR_TEST_CASES sets the number of random models, and MODELEDITOR_TEST_SEED chooses others.
"""

import contextlib
import os
import random

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import modeleditor as me
import modeleditor_runtime as rt

CASES = int(os.environ.get("MODELEDITOR_TEST_CASES", 100))
SEED = int(os.environ.get("MODELEDITOR_TEST_SEED", 0))
END = 2**63 - 1


def waves(*shape):
    return np.sin(np.arange(1, np.prod(shape) + 1, dtype=np.float32)).reshape(shape)


def rows(n, *shape):
    return np.broadcast_to(waves(*shape), (n, *shape)).copy()


def sizes(m, x, *rest):
    return m.op.Concat(m.op.Shape(x, end=1), list(rest), axis=0)


def through_floats(m, x):
    return m.op.Floor(m.op.Shape(x).astype(np.float32) * 1.0).astype(np.int64)


def recurrent(m, x, state, **inputs):
    steps = m.op.Transpose(x, perm=[1, 0, 2])
    states = m.op.GRU(
        steps, waves(1, 18, 6), waves(1, 18, 6), initial_h=state, hidden_size=6, outputs=2, **inputs
    )[0]
    return m.op.Transpose(m.op.Squeeze(states, [1]), perm=[1, 0, 2])


def in_heads(m, x, split):
    merged = m.op.Reshape(x, [-1, 6])
    return m.op.Reshape(m.op.Softmax(m.op.Reshape(m.op.Softmax(merged), split), axis=1), m.op.Shape(x))


def row_by_row(m, x, count):
    return m.op.Loop(count, True, body=lambda i, going: (going, m.op.Gather(x, i) * 2))


def scanned(m, x, state):
    def body(total, step):
        return total + step, total * step

    return m.op.Scan(state, x, body=body, num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[1])[1]


def unknown(m):
    return m.op.RandomUniform(shape=[1]) > -1


# Each step takes and gives [n, 4, 6]. These ignore the size n at which the model is built.
SOUND = {
    "bias": lambda m, x: x * waves(1, 4, 6) + waves(6),
    "product": lambda m, x: m.op.Tanh(x @ waves(1, 6, 6)),
    "zero": lambda m, x: m.op.Reshape(m.op.Softmax(m.op.Reshape(x, [0, -1])), [0, 4, 6]),
    "minus-one": lambda m, x: m.op.Reshape(m.op.Softmax(m.op.Reshape(x, [-1, 1, 24])), [-1, 4, 6]),
    "flatten": lambda m, x: m.op.Reshape(m.op.Flatten(x, axis=2), [-1, 4, 6]),
    "heads": lambda m, x: in_heads(m, x, [-1, 4, 6]),
    "second": lambda m, x: m.op.Transpose(
        m.op.Reshape(m.op.Reshape(m.op.Transpose(x, perm=[1, 0, 2]), [-1, 6]), [4, -1, 6]), perm=[1, 0, 2]
    ),
    "shape": lambda m, x: m.op.Reshape(m.op.Softmax(m.op.Reshape(x, sizes(m, x, -1))), m.op.Shape(x)),
    "floats": lambda m, x: m.op.Reshape(m.op.Flatten(x), through_floats(m, x)),
    "token": lambda m, x: m.op.Concat(m.op.Expand(waves(1, 1, 6), sizes(m, x, 1, 6)), x[:, 1:], axis=1),
    "expand": lambda m, x: m.op.Expand(x[:, :1], [1, 4, 6]) + x,
    "tile": lambda m, x: m.op.Tile(x[:, :2], [1, 2, 1]),
    "fill": lambda m, x: x + m.op.ConstantOfShape(m.op.Shape(x), value=np.float32([2])),
    "scales": lambda m, x: m.op.Resize(x[:, :2], scales=[1.0, 2, 1]),
    "sizes": lambda m, x: m.op.Resize(x[:, :2], sizes=sizes(m, x, 4, 6)),
    "axes": lambda m, x: m.op.Resize(x[:, :2], sizes=[4], axes=[1]),
    "whole": lambda m, x: m.op.Slice(x, [0], [END], [0]),
    "last": lambda m, x: x + x[-1] + x[-1:],
    "across": lambda m, x: m.op.Softmax(x, axis=0) - m.op.ReduceMean(x, [0]),
    "halves": lambda m, x: m.op.Mul(*m.op.Split(m.op.Concat(x, -x, axis=0), outputs=2)),
    "squeeze": lambda m, x: m.op.Squeeze(x[None], [0]),
    "stateless": lambda m, x: recurrent(m, x, None),
    "state": lambda m, x: recurrent(m, x, x[:, 0][None]),
    "rows": lambda m, x: row_by_row(m, x, m.op.Shape(x)[0]),
    "scan": lambda m, x: scanned(m, x, x[:, 0]),
    "sequence": lambda m, x: m.op.ConcatFromSequence(m.op.SplitToSequence(x), axis=0),
    "table": lambda m, x: x + m.op.Slice(waves(24, 4, 6), [0], m.op.Shape(x)[:1], [0]),
    "positions": lambda m, x: x + m.op.Gather(waves(24, 4, 6), m.op.Range(0, m.op.Shape(x)[0], 1)),
    "einsum": lambda m, x: m.op.Einsum(x, waves(6, 6), equation="...i,ij->...j"),
    "selected": lambda m, x: m.op.Reshape(
        m.op.Reshape(m.op.GatherND(x, m.op.Transpose(m.op.NonZero(x > -1e9))), [-1, 1]), m.op.Shape(x)
    ),
    "mask": lambda m, x: m.op.Reshape(m.op.Compress(x, m.op.Reshape(x, [-1]) > -1e9), [-1, 4, 6]),
}
# These have it built in.
BUILT_IN = {
    "reshape": lambda m, x, n: m.op.Reshape(x, [n, 4, 6]),
    "view": lambda m, x, n: m.op.Reshape(m.op.Softmax(m.op.Reshape(x, [n, -1])), m.op.Shape(x)),
    "view-merged": lambda m, x, n: m.op.Reshape(m.op.Softmax(m.op.Reshape(x, [4 * n, -1])), m.op.Shape(x)),
    "view-heads": lambda m, x, n: in_heads(m, x, [n, -1, 6]),
    "view-last": lambda m, x, n: m.op.Reshape(
        m.op.Softmax(m.op.Reshape(m.op.Transpose(x), [-1, n])), m.op.Shape(x)
    ),
    "view-state": lambda m, x, n: m.op.Reshape(m.op.Softmax(m.op.Reshape(x[None], [n, -1])), m.op.Shape(x)),
    "view-computed": lambda m, x, n: m.op.Reshape(x, m.op.Concat([n], m.op.Shape(x)[1:2], [-1], axis=0)),
    "resize": lambda m, x, n: m.op.Resize(x[:, :2], sizes=[n, 4, 6]),
    "crop": lambda m, x, n: m.op.CenterCropPad(x, [n, 4, 6]),
    "token": lambda m, x, n: m.op.Concat(rows(n, 1, 6), x[:, 1:], axis=1),
    "expanded-token": lambda m, x, n: m.op.Concat(m.op.Expand(waves(1, 1, 6), [n, 1, 6]), x[:, 1:], axis=1),
    "tiled-token": lambda m, x, n: m.op.Concat(m.op.Tile(waves(1, 1, 6), [n, 1, 1]), x[:, 1:], axis=1),
    "filled": lambda m, x, n: m.op.Concat(m.op.ConstantOfShape([n, 1, 6]), x[:, 1:], axis=1),
    "slice": lambda m, x, n: m.op.Slice(x, [0], [n], [0]),
    "reverse": lambda m, x, n: m.op.Slice(x, [n - 1], [-END], [0], [-1]),
    "split": lambda m, x, n: m.op.Split(x, [n, 0])[0],
    "gather": lambda m, x, n: m.op.Gather(x, np.arange(n)),
    "unrolled": lambda m, x, n: m.op.Concat([x[i][None] for i in range(n)], axis=0),
    "elements": lambda m, x, n: m.op.GatherElements(x, np.ones((n, 4, 6), np.int64), axis=2),
    "coordinates": lambda m, x, n: m.op.GatherND(x, np.arange(n)[:, None]),
    "scatter": lambda m, x, n: m.op.ScatterND(x, np.int64([[i, 0] for i in range(n)]), rows(n, 6)),
    "sort": lambda m, x, n: m.op.TopK(x, [n], axis=0)[0],
    "state": lambda m, x, n: recurrent(m, x, rows(n, 6)[None]),
    "lengths": lambda m, x, n: recurrent(m, x, None, sequence_lens=np.full(n, 3, np.int32)),
    "reversed": lambda m, x, n: m.op.ReverseSequence(x, np.full(n, 3), batch_axis=0, time_axis=1),
    "grid": lambda m, x, n: m.op.GridSample(x[:, None], rows(n, 4, 6, 2))[:, 0],
    "rows": lambda m, x, n: row_by_row(m, x, n),
    "scan": lambda m, x, n: scanned(m, x, rows(n, 6)),
    "sequence": lambda m, x, n: m.op.Concat([m.op.SplitToSequence(x)[i] for i in range(n)], axis=0),
    "branch": lambda m, x, n: (
        m.op.If(~unknown(m), then_branch=lambda: x, else_branch=lambda: rows(n, 4, 6)) @ waves(6, 6)
    ),
    "default": lambda m, x, n: m.op.Reshape(
        x, m.input(f"shape{len(m.inputs)}", np.int64, [3], default=[n, -1, 6])
    ),
}
# Those that are not rewritten, from a size of 1 and from a larger one.
_NEVER = {"reverse", "split", "sort", "rows", "sequence", "default"}
REFUSED = [_NEVER, _NEVER | {"unrolled", "coordinates", "scatter", "scan"}]
PLACES = {
    "graph": lambda m, x, step: step(x),
    "branch": lambda m, x, step: m.op.If(unknown(m), then_branch=lambda: step(x), else_branch=lambda: -x),
    "loop": lambda m, x, step: m.op.Loop(2, True, x, body=lambda _, going, state: (going, step(state))),
    "function": lambda m, x, step: m.function(step, name="Step")(x),
    "map": lambda m, x, step: m.op.SequenceMap(m.op.SequenceConstruct(x, -x), body=step)[0],
}


def build(steps, n):
    model = me.Model(opset=20)
    value = model.input("x", np.float32, [n, 4, 6])
    for place, sound, name in steps:

        def step(x, sound=sound, name=name):
            return SOUND[name](model, x) if sound else BUILT_IN[name](model, x, n)

        value = PLACES["graph" if name == "default" else place](model, value, step)
    model.output(value, "y", shape=[n, 4, 6])
    return model


def exported(model):
    """As exporters write it, with the old size declared on every value."""
    return me.load(onnx.shape_inference.infer_shapes(model.to_proto(), data_prop=True))


def result(model, **feeds):
    return rt.InferenceSession(model.to_proto().SerializeToString()).run(None, feeds)[0]


def check_rewritten(model, steps, old, run, refuses):
    """It is refused, or gives every `old` samples what they gave before, or equals the model built larger."""
    original, names = model.copy(), {name for _, sound, name in steps if not sound}
    try:
        model.copy().free_dimension("x", 0, "n")
    except me.ModelError:
        assert len(steps) > 1 or names <= REFUSED[old > 1]
        refuses(model, "'x' cannot be .* built in: .*node", lambda: model.free_dimension("x", 0, "n"))
        return
    model.free_dimension("x", 0, "n")
    x = waves(2 * old, 4, 6)
    assert_allclose(run(model, x=x[:old])[0], result(original, x=x[:old]), atol=1e-4, strict=True)
    apart = np.concatenate([result(original, x=part) for part in np.split(x, 2)])
    (got,) = run(model, x=x)
    if old == 1 or not np.allclose(got, result(build(steps, 2 * old), x=x), atol=1e-4):
        assert_allclose(got, apart, atol=1e-4, strict=True)


def check(steps, old, run, refuses, opset=20):
    model = build(steps, old)
    with contextlib.suppress(me.ModelError):
        model.convert_opset(opset)
    model = exported(model)
    if not all(sound for _, sound, _ in steps):
        refuses(model, "built in", lambda: model.retype_input("x", shape=[old + 4, 4, 6]))
        check_rewritten(model, steps, old, run, refuses)
        return
    resized = model.copy()
    model.free_dimension("x", 0, "n")
    resized.retype_input("x", shape=[5, 4, 6])
    assert not isinstance(model.outputs[0].shape[0], int)
    for edited, size in ((model, 1), (model, 7), (resized, 5)):
        x = waves(size, 4, 6)
        # onnxruntime holds values to their declared shapes.
        assert_allclose(run(edited, x=x)[0], result(build(steps, size), x=x), atol=1e-4, strict=True)


@pytest.mark.parametrize("old", [1, 3])
@pytest.mark.parametrize(("sound", "name"), [*((True, n) for n in SOUND), *((False, n) for n in BUILT_IN)])
def test_each_step(run, refuses, sound, name, old):
    check([("graph", sound, name)], old, run, refuses)


def test_random_models(run, refuses):
    for index in range(CASES):
        numbers = random.Random(f"{SEED}/{index}")
        steps = [(True, numbers.choice(list(SOUND))) for _ in range(numbers.randint(1, 3))]
        if index % 3:
            steps.insert(numbers.randint(0, len(steps)), (False, numbers.choice(list(BUILT_IN))))
        steps = [(numbers.choice([*PLACES, "graph"]), *step) for step in steps]
        old = numbers.choice((1, 1, 2, 3, 8))
        try:
            check(steps, old, run, refuses, numbers.choice((11, 13, 17, 20)))
        except BaseException as error:
            error.add_note(f"steps {steps}, built at {old}")
            raise


def parsed(text, opset=20):
    return me.load(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]> {text}'))


def single(shape, step, opset=20):
    model = me.Model(opset)
    model.output(step(model.op, model.input("x", np.float32, shape)), "y")
    return model


def test_inputs_are_freed_one_at_a_time(run):
    model = me.Model(opset=20)
    x, mask = model.input("x", np.float32, [2, 4, 6]), model.input("mask", np.float32, [2, 4, 1])
    state = model.input("state", np.float32, [1, 2, 6])
    states = recurrent(model, x * mask, state)
    model.output(model.op.Reshape(states, sizes(model, mask, -1)), "y")
    model = exported(model)
    for name, axis in (("x", 0), ("mask", 0), ("state", 1)):
        model.free_dimension(name, axis, "n")
    for name in ("mask", "x"):
        model.free_dimension(name, 1, "steps")
    assert run(model, x=waves(3, 5, 6), mask=waves(3, 5, 1), state=waves(1, 3, 6))[0].shape == (3, 30)


def test_another_input_does_not_excuse_a_constant(refuses):
    model = me.Model(opset=20)
    total = model.input("x", np.float32, [1, 4]) + model.input("z", np.float32, [1, 4])
    model.output(model.op.Reshape(total, [1, -1], name="view"), "y")
    refuses(model, "Reshape node 'view'", lambda: model.retype_input("x", shape=["n", 4]))


def u_net(op, x):
    coarse = op.MaxPool(x, kernel_shape=[4, 4], strides=[4, 4])
    return op.Concat(x, op.Resize(coarse, scales=[1.0, 1, 4, 4]), axis=1)


@pytest.mark.parametrize(
    ("step", "shape"),
    [
        (lambda op, x: op.Reshape(x, [1, -1]), (1, 192)),
        (lambda op, x: op.Reshape(x, [1, 2, -1]), (1, 2, 96)),
        (lambda op, x: op.Resize(x, sizes=[1, 2, 5, 5]), (1, 2, 5, 5)),
        (lambda op, x: x[:, :, 0] + x[:, :, -1] + op.ReduceMax(x[:, :, 1:3], [2], keepdims=0), (1, 2, 8)),
        (lambda op, x: op.Flatten(op.GlobalAveragePool(x)) @ waves(2, 3), (1, 3)),
        (u_net, (1, 4, 12, 8)),
    ],
)
def test_a_fixed_batch_leaves_the_height_free(run, step, shape):
    model = single([1, 2, 8, 8], step)
    model.free_dimension("x", 2, "height")
    assert run(model, x=waves(1, 2, 12, 8))[0].shape == shape


@pytest.mark.parametrize(
    ("axis", "message", "step"),
    [
        (
            2,
            "MatMul",
            lambda op, x: op.Flatten(op.MaxPool(x, kernel_shape=[4, 4], strides=[4, 4])) @ waves(8),
        ),
        (2, "Reshape", lambda op, x: op.Reshape(x, [-1, 128])),
        (2, "Add", lambda op, x: x + waves(8, 8)),
        (2, "Resize", lambda op, x: op.Resize(x[:, :, ::2], sizes=[1, 2, 8, 8])),
        (2, "Slice", lambda op, x: x[:, :, 1:8]),
        (2, "Gather", lambda op, x: x[:, :, 7]),
        (2, "GridSample", lambda op, x: op.GridSample(x, waves(1, 8, 8, 2))),
        (2, "ConvTranspose", lambda op, x: op.ConvTranspose(x, waves(2, 1, 1, 1), output_shape=[8, 8])),
        (1, "InstanceNormalization", lambda op, x: op.InstanceNormalization(x, waves(2), waves(2))),
        (0, "Squeeze", lambda op, x: op.Squeeze(x, [0])),
        (0, "Squeeze", lambda op, x: op.ReduceSum(op.Squeeze(x), keepdims=0)),
        (0, "RoiAlign", lambda op, x: op.RoiAlign(x, waves(1, 4), [0])),
        (0, "random numbers", lambda op, x: x + op.RandomNormal(shape=[1, 2, 8, 8]) * 0.1),
    ],
)
def test_the_refusal_names_the_node(refuses, axis, message, step):
    model = single([1, 2, 8, 8], step)
    refuses(model, f"built in: .*{message}", lambda: model.free_dimension("x", axis, "n"))


def test_sizes_in_the_attributes_of_old_opsets(refuses):
    for step in (lambda op, x: x[:2], lambda op, x: op.Split(x, split=[1, 1])[0]):
        model = single([2, 4], step, opset=9)
        refuses(model, "built in", lambda model=model: model.retype_input("x", shape=["n", 4]))


def test_the_axis_is_followed_through_a_custom_operator(refuses):
    text = (
        "g (float[1, 8] x) => (float[1, 8] y) <{} int64[2] s = {{{}}}> {{ h = own.Op(x) y = Reshape(h, s) }}"
    )
    for declared in ("float[1, 8] h,", ""):
        model = parsed(text.format(declared, "1, -1"))
        refuses(model, "Reshape", lambda model=model: model.free_dimension("x", 0, "n"))
        model = parsed(text.format(declared, "-1, 8"))
        model.free_dimension("x", 0, "n")
        assert model.outputs[0].shape[0] != 1


def test_a_function_forgets_the_old_size(run):
    model = parsed("""
        g (float[1, 4] x) => (float[1, 4] y) { y = own.F(x) }
        <domain: "own", opset_import: ["": 20]> F (a) => (c) <float[1, 4] b> { b = Neg(a) c = Abs(b) }
    """)
    model.free_dimension("x", 0, "n")
    (described,) = model.to_proto().functions[0].value_info
    assert not described.type.tensor_type.shape.dim[0].HasField("dim_value")
    assert run(model, x=waves(3, 4))[0].shape == (3, 4)


def test_chaining_a_fixed_size_to_a_free_one(run, refuses):
    front = single(["n", 4], lambda op, x: -x)
    merging = single([1, 4], lambda op, x: op.Softmax(op.Reshape(x, [1, -1])))
    refuses(front, "'n' is free here, but Reshape", lambda: front.chain(merging))
    front.chain(exported(single([1, 4], lambda op, x: op.Softmax(x))))
    assert front.outputs[0].shape == ("n", 4) and run(front, x=waves(3, 4))[0].shape == (3, 4)


def test_a_value_that_grows_in_a_loop_cannot_be_stacked(refuses):
    model = single(
        [2], lambda op, x: op.Loop(3, True, x, body=lambda _, go, s: (go, op.Concat(s, x, axis=0)))
    )
    refuses(model, "shape changes", lambda: model.expose(model.find("Concat")[0].output))


@pytest.mark.parametrize("opset", [11, 20])
@pytest.mark.parametrize(
    "length",
    [
        lambda op, x: op.Unsqueeze(op.Shape(x)[0], axes=[0]),
        lambda op, x: op.Relu(op.Shape(x)[:1].astype(np.float32)).astype(
            np.int64
        ),  # which trials do not compute
    ],
)
def test_a_table_of_positions_may_be_nearly_full(run, length, opset):
    model = me.Model(opset)
    x = model.input("x", np.float32, [12, 4])
    table = model.op.Slice(
        waves(16, 4), [0], length(model.op, x), [0], outputs=[me.TensorType(np.float32, [12, 4])]
    )
    model.output(x + table, "y")
    model.free_dimension("x", 0, "n")
    assert_allclose(run(model, x=waves(5, 4))[0], 2 * waves(5, 4))


@pytest.mark.parametrize(
    "mix",
    [
        lambda op, x: op.Reshape(op.Softmax(op.Reshape(x, [-1])), op.Shape(x)),
        lambda op, x: op.Softmax(op.Flatten(x, axis=0)),
        lambda op, x: op.LogSoftmax(op.Unsqueeze(op.Reshape(x, [-1]), [0])),
        lambda op, x: op.Gather(op.Reshape(x, [-1]), [1]),
    ],
)
def test_samples_that_were_flattened_together_are_not_mixed(mix):
    model = me.Model(opset=21)
    model.output(mix(model.op, model.input("x", np.float32, [1, 4])), "y")
    with pytest.raises(me.ModelError, match="flattened"):
        model.retype_input("x", shape=["batch", 4])
