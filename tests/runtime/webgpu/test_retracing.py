"""New shapes reuse parts of the last trace, and must still give what a new session does."""

import itertools

import numpy as np
from hypothesis import given, settings, strategies

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_runtime._webgpu.plans.slots import SlotAssigner
from modeleditor_runtime._webgpu.tracing.recordings import Recordings


def partly_growing():
    """Results that keep their size but not their shape, keep both, or follow a value on the host."""
    model = me.Model(opset=21)
    op = model.op
    x, cache = model.input("x", np.int32, [4]), model.input("cache", np.int32, ["rows", "columns"])
    start = model.input("start", np.int64, [1])
    turned = op.Transpose(cache + cache)
    total = op.ReduceSum(turned * turned, keepdims=0)
    rows = op.Cast(op.Shape(cache, end=1), to=6)
    model.output(op.Neg(x * total) + rows, name="steady")
    model.output(op.Abs(op.Concat(turned, turned, axis=0)), name="grown")
    model.output(op.Neg(op.Slice(x + x, start, start + 1)), name="window")
    return model


@settings(max_examples=15)
@given(
    strategies.lists(
        strategies.tuples(*[strategies.integers(0, 3)] * 3), min_size=4, max_size=12, unique=True
    )
)
def test_any_order_of_shapes(runs):
    with rt.InferenceSession(partly_growing(), providers=["webgpu"]) as session:
        for rows, columns, start in runs + runs[:2]:
            x = np.arange(4, dtype=np.int32) + rows
            cache = np.arange(rows * columns, dtype=np.int32).reshape(rows, columns) - start
            steady, grown, window = session.run(None, {"x": x, "cache": cache, "start": np.array([start])})
            np.testing.assert_array_equal(steady, rows - x * ((2 * cache) ** 2).sum())
            np.testing.assert_array_equal(grown, np.abs(np.vstack([2 * cache.T] * 2)), strict=True)
            np.testing.assert_array_equal(window, -2 * x[start : start + 1])


def test_a_new_shape_is_traced_only_as_far_as_it_reaches(open_session, monkeypatch, normal):
    model = me.Model(opset=21)
    y = model.op.ReduceSum(model.input("x", np.float32, ["rows", 8]), model.initializer(np.array([0])))
    for _ in range(5):
        y = model.op.Softmax(y)
    model.output(y, name="y")
    session = open_session(model, "webgpu")
    session.run(None, {"x": normal(3, 8)})

    traced, call = [], Recordings.call
    monkeypatch.setattr(
        Recordings, "call", lambda self, b, *rest: traced.append(b.node.op_type) or call(self, b, *rest)
    )
    feeds = {"x": normal(4, 8)}
    (got,) = session.run(None, feeds)
    assert traced == ["ReduceSum"]
    np.testing.assert_allclose(got, open_session(model).run(None, feeds)[0], rtol=1e-5)


@given(strategies.data())
def test_storages_that_live_together_never_share_a_slot(data):
    moment = strategies.integers(-1, 6)
    lives = data.draw(strategies.lists(strategies.tuples(moment, moment).map(sorted).map(tuple), max_size=10))
    assigner = SlotAssigner()
    for _ in range(3):
        sizes = [data.draw(strategies.integers(4, 12)) for _ in lives]
        slots, slot_sizes = assigner.assign([a for a, _ in lives], [b for _, b in lives], sizes)
        assert all(size <= slot_sizes[slot] for slot, size in zip(slots, sizes, strict=True))
        for (a, slot), (b, other) in itertools.combinations(zip(lives, slots, strict=True), 2):
            assert slot != other or a[1] < b[0] or b[1] < a[0]
