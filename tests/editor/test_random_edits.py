"""Any series of edits and rollbacks leaves a valid model, and the harmless edits keep its outputs."""

import contextlib

import numpy as np
import onnx
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from numpy.testing import assert_allclose

import modeleditor as me

CHOICE = st.integers(0, 999)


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


def negation(value, opset):
    other = me.Model(opset)
    other.output(
        other.input("x", value.dtype, value.shape) * other.initializer(-1, "w", dtype=value.dtype), "y"
    )
    return other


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
    lambda m, a, b: expose(m, floats(m, a), f"probe{b}"),
    lambda m, a, b: m.set_initializer(pick(m.initializers, a), pick(m.initializers, a).numpy().copy()),
    lambda m, a, b: m.fix_dimension("batch", 3),
    lambda m, a, b: m.free_dimension(m.inputs[0], 0, "batch"),
    lambda m, a, b: m.convert_opset(11 + a % 13),
    lambda m, a, b: m.inline_functions(),
    lambda m, a, b: m.prune(),
    splice_twice,
    wrap_in_branch,
    swap_operands,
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
    lambda m, a, b: m.chain(negation(m.outputs[0], 13 + b % 9), {"x": m.outputs[0]}),
]


def machine(run):
    class Edits(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.model = starting_model()
            self.expected = self.outputs()

        def outputs(self):
            (source,) = self.model.inputs
            return run(self.model, **{source.name: np.linspace(-1, 2, 12).reshape(3, 4).astype(source.dtype)})

        def state(self):
            return self.model.to_proto(), [(v.name, v.type, v.consumers) for v in self.model.find_values()]

        def attempt(self, edit, a, b):
            try:
                with self.model.transaction():
                    edit(self.model, a, b)
            except me.ModelError:
                return False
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
            else:
                self.model = {
                    "load": me.load(model.to_proto()),
                    "copy": model.copy(),
                    "ir": me.from_ir(model.to_ir()),
                }[how]
                assert not [line for line in me.diff(model, self.model) if "put " not in line]

        @invariant()
        def passes_the_full_checker(self):
            onnx.checker.check_model(self.model.to_proto(), full_check=True)

    return Edits


@pytest.mark.parametrize("examples", [30, pytest.param(150, marks=pytest.mark.slow)])
def test_random_edits(run, examples):
    run_state_machine_as_test(machine(run), settings=settings(max_examples=examples, stateful_step_count=20))
