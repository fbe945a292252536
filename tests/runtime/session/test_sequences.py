"""Sequences share their items within a run, and with nothing after it."""

import itertools
import tracemalloc

import numpy as np
import pytest

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_runtime._interface.sequences import appended
from modeleditor_runtime.providers import Executable, Provider


class Witness(Provider, Executable):
    """Takes SequenceLength, and notes where each sequence's first item lies."""

    name = onnxruntime_name = "witness"

    def __init__(self):
        super().__init__({})
        self.first_items = []

    def decline(self, node):
        return None if node.op_type == "SequenceLength" else "not mine"

    def compile(self, partition):
        return self

    def run(self, inputs, keep_on_device, context):
        self.first_items.append(inputs[0][0])
        return [np.array(len(inputs[0]))]


def growing(step, size=4):
    model = me.Model(opset=21)
    op, x = model.op, model.input("x", np.float32, [size])

    def body(i, go, items):
        return op.Identity(go), step(op, items, x + i.astype(np.float32), i), op.SequenceLength(items)

    items, lengths = op.Loop(model.input("n", np.int64, []), True, op.SequenceConstruct(-x), body=body)
    model.output(items, "items")
    model.output(lengths, "lengths")
    return model


STEPS = {
    "append": (lambda op, items, item, i: op.SequenceInsert(items, item), [0, 0, 1, 2, 3]),
    "insert": (lambda op, items, item, i: op.SequenceInsert(items, item, np.array(1)), [0, 3, 2, 1, 0]),
    "unchanged": (lambda op, items, item, i: items, [0]),
    "conditional": (
        lambda op, items, item, i: op.If(
            i > 1, then_branch=lambda: op.SequenceInsert(items, item), else_branch=lambda: op.Identity(items)
        ),
        [0, 2, 3],
    ),
}


@pytest.mark.filterwarnings("ignore::modeleditor_runtime.FallbackWarning")
@pytest.mark.parametrize("step", STEPS)
def test_a_loop_does_not_copy_earlier_items(step):
    build, expected = STEPS[step]
    witness = Witness()
    items, _ = rt.InferenceSession(growing(build), providers=[witness]).run(None, {"x": [0] * 4, "n": 4})
    assert type(items) is list and [item[0] for item in items] == expected
    assert len(witness.first_items) == 4
    assert all(np.shares_memory(item, witness.first_items[0]) for item in witness.first_items)


def test_appending_shares_the_list_and_leaves_earlier_sequences_alone():
    one = appended([], 1)
    two, other = appended(one, 2), appended(one, 3)
    assert two.shared is one.shared
    assert [list(items) for items in (one, two, other)] == [[1], [1, 2], [1, 3]]
    assert (one[-1], two[::-1]) == (1, [2, 1])


def test_an_item_does_not_keep_the_tensor_that_it_was_cut_from():
    model = growing(lambda op, items, item, i: op.SequenceInsert(items, item[:1]), size=1 << 18)
    session, feeds = rt.InferenceSession(model), {"x": np.zeros(1 << 18, np.float32), "n": 100}
    session.run(None, {**feeds, "n": 2})
    tracemalloc.start()
    session.run(None, feeds)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * feeds["x"].nbytes


def test_results_share_nothing():
    model = me.Model(opset=21)
    fed = model.input("s", me.SequenceType(me.TensorType(np.float32, [2])))
    made = -model.op.SequenceAt(fed, 0)
    longer = model.op.SequenceInsert(model.op.SequenceInsert(fed, made), np.ones(2, np.float32))
    for value in (fed, made, longer, model.op.SequenceAt(fed, 0), model.op.SequenceAt(longer, 1)):
        model.output(value)
    given = [np.float32([1, 2])]
    results = rt.InferenceSession(model).run(None, {"s": given})
    arrays = [
        array for result in (given, *results) for array in (result if type(result) is list else [result])
    ]
    assert len(arrays) == 8 and all(array.flags.writeable for array in arrays)
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations(arrays, 2))
