"""Any series of edits and rollbacks leaves a valid model, whose file means what the model in memory does.

The harmless edits also keep its outputs. MODELEDITOR_TEST_CASES sets the number of series, and
MODELEDITOR_TEST_SEED chooses others.
"""

import collections
import contextlib
import os

import numpy as np
import onnx
import pytest
from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from numpy.testing import assert_allclose

import modeleditor as me
import modeleditor_runtime as rt

CASES = int(os.environ.get("MODELEDITOR_TEST_CASES", 30))
SEED = int(os.environ.get("MODELEDITOR_TEST_SEED", 0))
CHOICE = st.integers(0, 999)
# Its subgraphs reuse outer names in each way that ONNX allows: for arguments, weights and earlier results.
SHADOWING = """
<ir_version: 8, opset_import: ["": 17]>
g (float[batch, 4] x, float gain) => (float[batch, 4] y, float[batch, 4] k)
<float gain = {1.5}, float[4] w = {1, -2, 3, 0.5}, int64 n = {2}, bool go = {1}, float zero = {0}> {
    h = Tanh(x)
    total = ReduceSum <keepdims = 0> (x)
    c = Greater(total, zero)
    b = If(c) <
        then_branch = t () => (float[batch, 4] y) <float[4] w = {2, 2, -1, 1}> {
            k = Mul(h, w)
            y = Sub(k, x)
        },
        else_branch = e () => (float[batch, 4] b) { k = Neg(h)  b = Mul(k, x) }>
    l = Loop(n, go, b) <body = body (int64 i, bool go, float[batch, 4] h) => (bool on, float[batch, 4] l) {
        on = Identity(go)
        m = If(c) <
            then_branch = t () => (float[batch, 4] k) { k = Add(h, x) },
            else_branch = e () => (float[batch, 4] k) { k = Abs(h) }>
        k = Sin(m)
        l = Mul(k, gain)
    }>
    k = Cos(l)
    m = Sum(k, h, w)
    y = Add(l, m)
}
"""


class Abandon(Exception):
    pass


def pick(items, choice):
    if not items:
        raise me.ModelError("Nothing to choose from")
    return items[choice % len(items)]


def floats(model, choice):
    return pick(
        [v for v in model.find_values() if isinstance(v.type, me.TensorType) and v.dtype.kind == "f"], choice
    )


def starting_model():
    model = me.Model(opset=17)
    op, x = model.op, model.input("x", np.float32, ["batch", 4])
    hidden = op.Tanh(x @ model.initializer(np.linspace(-1, 1, 16, dtype=np.float32).reshape(4, 4), "w"))
    squash = model.function(lambda v: op.Softmax(v, axis=0) * 2, name="Squash")

    def body(_, going, state):
        positive = op.ReduceSum(x, keepdims=0) > 0
        return going, op.If(
            positive, then_branch=lambda: op.Sigmoid(state + hidden), else_branch=lambda: -state
        )

    left, right = op.Split(op.Loop(2, True, squash(hidden), body=body), axis=1, outputs=2)
    model.output(op.Concat(right, left, axis=1) - op.ReduceMean(hidden, axes=[1]), "y")
    model.output(hidden, "hidden")
    return me.load(onnx.shape_inference.infer_shapes(model.to_proto()))


def shadowing_model():
    return me.load(onnx.parser.parse_model(SHADOWING))


def negation(value, opset):
    other = me.Model(opset)
    x, factor = other.input("x", value.dtype, value.shape), other.input("w", value.dtype, [], default=-1)
    other.output(x * factor, "y")
    return other


def defaults(model):
    weights = set(model.initializers)
    return [value.numpy().item() for value in model.inputs if value in weights and value.shape == ()]


def chain(m, a, b):
    before = defaults(m)
    m.chain(negation(m.outputs[0], 13 + b % 9), {"x": m.outputs[0]})
    assert defaults(m) == [*before, -1]


def namesake(m, choice):
    names = collections.Counter(value.name for value in m.find_values())
    return pick([value for value in m.find_values() if names[value.name] > 1], choice)


def inner(m, choice):
    return pick([node for node in m.find() if node.parent], choice)


def read_namesake(m, a, b):
    """Read a value in a subgraph without changing the result."""
    m.insert_after(inner(m, a), lambda v: v + m.op.ReduceSum(namesake(m, b) * 0, keepdims=0))


def wiring(model):
    """Which value each node and each graph reads, by position and not by name."""
    position = {value: index for index, value in enumerate(model.find_values())}
    found = [[position[value] for value in model.inputs + model.outputs], defaults(model)]
    for node in model.find():
        bodies = [item for item in node.attributes.values() if isinstance(item, me.Subgraph)]
        values = [*node.inputs, *(value for body in bodies for value in body.outputs)]
        found.append((node.op_type, [position.get(value) for value in values]))
    return found


def splice_twice(m, a, b):
    value = floats(m, a)
    other = negation(value, 13 + b % 9)
    m.insert_after(value, lambda v: m.splice(other, [m.splice(other, [v])["y"]])["y"])


def wrap_in_branch(m, a, b):
    m.insert_after(
        floats(m, a), lambda v: m.op.If(b % 2 == 0, then_branch=lambda: v, else_branch=lambda: v + 0)
    )


def expose(m, value, name):
    if m.expose(value, name).shape is None:
        raise me.ModelError("Runtimes take an output of unknown rank, but ONNX's checker does not")


def steady(m, choice):
    """A loop's value of unknown size may change shape with the data, and then cannot be stacked."""
    value = floats(m, choice)
    if value not in [*m.inputs, *(output for node in m.nodes for output in node.outputs)]:
        return pick([] if None in (value.shape or [None]) else [value], 0)
    return value


def swap_operands(m, a, b):
    node = pick(m.find("Add") + m.find("Mul"), a)
    m.replace(node, lambda u, v: getattr(m.op, node.op_type)(v, u))


HARMLESS = [
    lambda m, a, b: m.insert_after(floats(m, a), m.op.Identity),
    lambda m, a, b: m.insert_before(pick(m.find(), a), m.op.Identity, input=b % 2),
    lambda m, a, b: m.remove(pick(m.find("Identity"), a)),
    lambda m, a, b: m.replace(floats(m, a), floats(m, a) * 1),
    lambda m, a, b: m.replace(pick(m.find("Neg"), a), lambda v: 0 - v),
    lambda m, a, b: m.rename(pick(m.find_values(), a), pick(["x", "y", "w", f"v{b}"], b)),
    lambda m, a, b: m.rename(pick(m.find(), a), f"n{b}"),
    lambda m, a, b: expose(m, steady(m, a), f"probe{b}"),
    lambda m, a, b: m.set_initializer(pick(m.initializers, a), pick(m.initializers, a).numpy().copy()),
    lambda m, a, b: m.fix_dimension("batch", 3),
    lambda m, a, b: m.free_dimension(m.inputs[0], 0, "batch"),
    lambda m, a, b: m.convert_opset(11 + a % 13),
    lambda m, a, b: m.inline_functions(),
    lambda m, a, b: m.prune(),
    splice_twice,
    wrap_in_branch,
    swap_operands,
    read_namesake,
]
DISRUPTIVE = [
    lambda m, a, b: m.insert_after(floats(m, a), lambda v: v.astype(np.float64)),
    lambda m, a, b: m.insert_after(floats(m, a), lambda v: v[None]),
    lambda m, a, b: m.insert_after(floats(m, a), lambda v: v[..., :1]),
    lambda m, a, b: m.rewire(pick(m.find(), a), b % 2, floats(m, b)),
    lambda m, a, b: m.replace(floats(m, a), floats(m, b)),
    lambda m, a, b: m.remove(pick(m.find(), a), through=b % 2),
    lambda m, a, b: m.remove_output(pick(m.outputs[1:], a)),
    lambda m, a, b: m.retype_output(pick(m.outputs, a), np.float64),
    lambda m, a, b: m.retype_input(m.inputs[0], np.float64, cast=b % 2 == 0),
    lambda m, a, b: m.set_initializer(pick(m.initializers, a), np.ones((4, 2 + b % 3), np.float32)),
    lambda m, a, b: m.set_attributes(pick(m.find("Concat") + m.find("Split"), a), axis=b % 3),
    lambda m, a, b: m.rewire(inner(m, a), b % 2, namesake(m, b // 2)),
    lambda m, a, b: m.replace(floats(m, a), namesake(m, b)),
    lambda m, a, b: m.replace(pick(m.outputs, a), floats(m, b)),
    lambda m, a, b: m.rewire(pick(m.nodes, a), b % 3, namesake(m, b // 3)),
    lambda m, a, b: expose(m, floats(m, a), f"probe{b}"),
    chain,
]


def machine(run, counts):
    class Edits(RuleBasedStateMachine):
        @initialize(start=st.sampled_from([shadowing_model, starting_model]))
        def begin(self, start):
            self.model = start()
            self.expected = self.outputs()

        def feeds(self):
            """Every other default is overridden."""
            source, *others = self.model.inputs
            feeds = {value.name: np.array(0.75, value.dtype) for value in others[::2]}
            return feeds | {source.name: np.linspace(-1, 2, 12).reshape(3, 4).astype(source.dtype)}

        def outputs(self):
            return run(self.model, **self.feeds())

        def assert_memory_gives(self, saved):
            in_memory = rt.InferenceSession(self.model, providers=["cpu"]).run(None, self.feeds())
            for found, wanted in zip(in_memory, saved, strict=True):
                if isinstance(wanted, np.ndarray):
                    assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)

        def state(self):
            return self.model.to_proto(), [(v.name, v.type, v.consumers) for v in self.model.find_values()]

        def attempt(self, edit, a, b):
            try:
                with self.model.transaction():
                    edit(self.model, a, b)
            except me.ModelError:
                counts["refused"] += 1
                return False
            counts["accepted"] += 1
            return True

        @rule(index=st.integers(0, len(HARMLESS) - 1), a=CHOICE, b=CHOICE)
        def harmless(self, index, a, b):
            before = self.state()
            if not self.attempt(HARMLESS[index], a, b):
                assert self.state() == before
            elif self.expected is not None:
                for found, wanted in zip(self.outputs(), self.expected, strict=False):
                    if wanted is not None:
                        assert_allclose(found, wanted, rtol=1e-5, atol=1e-6, strict=True)

        @rule(index=st.integers(0, len(DISRUPTIVE) - 1), a=CHOICE, b=CHOICE)
        def disruptive(self, index, a, b):
            before = self.state()
            if not self.attempt(DISRUPTIVE[index], a, b):
                assert self.state() == before
                return
            # A valid model can still fail on this input, for instance where a named size does not broadcast.
            self.expected = None
            with contextlib.suppress(Exception):
                self.expected = self.outputs()
            if self.expected is not None:
                self.assert_memory_gives(self.expected)
            for value, found in zip(self.model.outputs, self.expected or (), strict=False):
                if isinstance(found, np.ndarray) and value.shape is not None:
                    assert value.dtype == found.dtype
                    assert all(
                        a == b for a, b in zip(value.shape, found.shape, strict=True) if isinstance(a, int)
                    )

        @rule(
            edits=st.lists(
                st.tuples(st.integers(0, len(HARMLESS + DISRUPTIVE) - 1), CHOICE, CHOICE), max_size=5
            )
        )
        def roll_back(self, edits):
            before = self.state()
            with contextlib.suppress(Abandon), self.model.transaction():
                for index, a, b in edits:
                    self.attempt((HARMLESS + DISRUPTIVE)[index], a, b)
                self.model.to_proto()
                raise Abandon
            assert self.state() == before

        @rule(how=st.sampled_from(["load", "copy", "extract", "ir"]))
        def start_afresh(self, how):
            model = self.model
            if how == "extract":
                self.model = model.extract(model.inputs)
                assert defaults(self.model) == defaults(model)
            else:
                self.model = {
                    "load": me.load(model.to_proto()),
                    "copy": model.copy(),
                    "ir": me.from_ir(model.to_ir()),
                }[how]
                assert wiring(self.model) == wiring(model)
                names = [value.name for value in model.find_values()]
                if how != "ir" or len(set(names)) == len(names):  # onnx_ir numbers namesakes
                    assert not [line for line in me.diff(model, self.model) if "put " not in line]

        @rule(a=CHOICE)
        def cut_at_a_namesake(self, a):
            with contextlib.suppress(me.ModelError):
                self.assert_saves_whole(self.model.extract([namesake(self.model, a), self.model.inputs[0]]))

        def assert_saves_whole(self, model):
            saved = model.to_proto()
            onnx.checker.check_model(saved, full_check=True)
            assert wiring(me.load(saved)) == wiring(model)

        @invariant()
        def the_file_is_valid_and_wired_alike(self):
            self.assert_saves_whole(self.model)

    return Edits


@pytest.mark.parametrize("series", [CASES, pytest.param(150, marks=pytest.mark.slow)])
def test_random_edits(run, series):
    counts = collections.Counter()
    run_state_machine_as_test(
        seed(SEED)(machine(run, counts)), settings=settings(max_examples=series, stateful_step_count=20)
    )
    print(f"seed {SEED}: {dict(counts)}")
    assert counts["accepted"] > counts["refused"] / 2
