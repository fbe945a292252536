"""Once shapes repeat, recorded launches run in the place of the nodes."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_runtime._cpu.fast.site import Site

RUNS = 7


def open_session(model, **options):
    return rt.InferenceSession(
        model, providers=[("cpu", {"compiled_kernels": "always", "threads": 2} | options)]
    )


@pytest.fixture
def planned_runs(monkeypatch):
    """The operators that have gone through their plans."""
    seen, run = [], Site.run
    monkeypatch.setattr(
        Site, "run", lambda site, *inputs: seen.append(site.node.op_type) or run(site, *inputs)
    )
    return seen


@pytest.fixture
def network(normal):
    model = me.Model(opset=21)
    op, x = model.op, model.input("x", np.float32, ["n", 3, "h", 12])
    stem = op.Relu(op.Conv(x, normal(16, 3, 3, 3), normal(16), pads=[1] * 4))
    left, right = op.Split(stem, axis=1, num_outputs=2, outputs=2)
    mixed = op.Concat(left, op.Conv(right, normal(8, 1, 3, 3), group=8, pads=[1] * 4) + left, axis=1)
    halves = op.Transpose(
        op.Reshape(mixed, op.Concat(np.int64([0, 2, 8]), op.Shape(x, start=2), axis=0)), perm=[0, 2, 1, 3, 4]
    )
    pooled = op.MaxPool(op.Reshape(halves, op.Shape(mixed)), kernel_shape=[2, 2], strides=[2, 2])
    model.output(op.Reshape(pooled, op.Concat(op.Shape(pooled, end=2), np.int64([-1]), axis=0)), name="flat")
    model.output(op.Softmax(op.Flatten(op.GlobalAveragePool(pooled)) @ normal(16, 5)), name="odds")
    model.output(right, name="part")
    model.output(op.Transpose(x), name="view of the input")
    return model


def assert_replays_agree(model, make_feeds, **options):
    """Each result is compared at the end, so one that a later run overwrote would show."""
    session, feeds = open_session(model, **options), [make_feeds(run) for run in range(3 * RUNS)]
    for given, results in zip(feeds, [session.run(None, given) for given in feeds], strict=True):
        for result, expected in zip(results, open_session(model).run(None, given), strict=True):
            np.testing.assert_array_equal(result, expected, strict=True)
            assert result.flags.c_contiguous and result.flags.writeable


def test_a_network_with_its_channels_last_gives_what_the_definitions_do(network, normal):
    feeds = {"x": normal(2, 3, 8, 12)}
    plain = open_session(network, compiled_kernels="never").run(None, feeds)
    for result, expected in zip(open_session(network).run(None, feeds), plain, strict=True):
        np.testing.assert_allclose(result, expected, 1e-4, 1e-4, strict=True)


def test_a_replay_runs_no_plan(network, normal, planned_runs):
    session = open_session(network)
    for _ in range(RUNS):
        planned_runs.clear()
        session.run(None, {"x": normal(1, 3, 8, 12)})
    assert planned_runs == []


@pytest.mark.parametrize("pack_weights", [0, 1])
def test_replays_follow_the_inputs_values_and_shapes(network, normal, pack_weights):
    shapes = [(1, 3, 8, 12), (2, 3, 6, 12)]
    assert_replays_agree(network, lambda run: {"x": normal(*shapes[run % 3 // 2])}, pack_weights=pack_weights)


def test_inputs_that_were_one_array_while_recording_may_part(normal):
    model = me.Model()
    a, b = (model.input(name, np.float32, [9, 9]) for name in "ab")
    model.output(model.op.Softmax(a) @ b, name="y")
    same = normal(9, 9)
    assert_replays_agree(model, lambda run: {"a": same, "b": same if run < RUNS else normal(9, 9)})


def test_fed_weights_indices_and_sizes_are_not_recorded(normal):
    model = me.Model(opset=21)
    op, x, w = model.op, model.input("x", np.float32, [2, 3, 9]), model.input("w", np.float32, [16, 3, 3])
    picked = op.Gather(op.Softmax(op.Conv(op.Softmax(x), w)), model.input("i", np.int64, []))
    padded = op.Pad(op.Softmax(picked), model.input("pads", np.int64, [4]))
    model.output(op.Softmax(padded), name="y")

    def feeds(run):
        pads = np.roll([1, 0, 0, 0], 2 * (run % 2))
        return {"x": normal(2, 3, 9), "w": normal(16, 3, 3), "i": np.array(run // 9 % 2), "pads": pads}

    assert_replays_agree(model, feeds)


def test_a_shape_that_depends_on_data_is_followed(normal):
    model = me.Model(opset=21)
    op, x = model.op, model.input("x", np.float32, [40])
    kept = op.Softmax(op.Tanh(op.Compress(x, x > 1)))
    model.output(op.Softmax(op.Reshape(kept, op.Concat(np.int64([1]), op.Shape(kept), axis=0))), name="y")
    assert_replays_agree(
        model, lambda run: {"x": np.where(np.arange(40) < 5 + run // 9, 2 + normal(40) ** 2, 0)}
    )


def test_threads_replay_at_once(network, normal):
    feeds, session = [{"x": normal(1, 3, 64, 12)} for _ in range(4)], open_session(network)
    expected = [session.run(None, given)[0] for given in feeds]
    with ThreadPoolExecutor(4) as pool:
        for result, wanted in zip(
            pool.map(lambda given: session.run(None, given)[0], feeds * 30), expected * 30, strict=True
        ):
            np.testing.assert_array_equal(result, wanted)
