"""Control flow and functions: building them, and editing inside them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import modeleditor as me

YES, NO = np.array(True), np.array(False)


@pytest.fixture
def nested():
    """Three times: state = Relu(state) + x if flag else -state."""
    model = me.Model(21)
    x, flag = model.input("x", np.float32, ["batch", 4]), model.input("flag", bool, [])

    def body(_, going, state):
        def then_branch():
            return model.op.Add(model.op.Relu(state, name="relu"), x, name="add")

        return going, model.op.If(flag, then_branch=then_branch, else_branch=lambda: -state, name="choice")

    model.output(model.op.Loop(3, None, x, body=body, name="loop"), "y")
    return me.load(model.to_proto())


def unrolled(x, activation):
    return activation(activation(activation(x) + x) + x) + x


def test_if_and_loop(run, nested, x):
    assert nested.outputs[0].shape == ("batch", 4)
    assert_allclose(run(nested, x=x, flag=YES)[0], unrolled(x, lambda v: np.maximum(v, 0)))
    assert_array_equal(run(nested, x=x, flag=NO)[0], -x)


def test_a_carried_value_that_grows_loses_its_size(run, x):
    model = me.Model()
    start = model.input("x", np.float32, [3, 4])
    grown, sums = model.op.Loop(
        2,
        True,
        start,
        body=lambda i, going, s: (going, model.op.Concat(s, s, axis=0), model.op.ReduceSum(s, [0])),
    )
    assert (model.output(grown).shape, model.output(sums).shape) == ((None, 4), (None, 1, 4))
    assert run(model, x=x)[0].shape == (12, 4)


def test_scan_and_sequence_map(run, x):
    model = me.Model()
    value = model.input("x", np.float32, [3, 4])
    options = {"num_scan_inputs": 1, "scan_input_axes": [1], "scan_output_axes": [1]}
    _, running = model.op.Scan(np.zeros(3, np.float32), value, body=lambda s, v: [s + v] * 2, **options)
    assert model.output(running).shape == (3, 4)
    model.output(model.op.SequenceMap(model.op.SequenceConstruct(value, -value), body=abs)[1])
    model.expose(model.find("Add")[0].output)
    sums, absolute, exposed = run(model, x=x)
    assert_allclose(sums, x.cumsum(1), atol=1e-6)
    assert_array_equal(absolute, abs(x))
    assert_array_equal(exposed, sums.T)


@pytest.mark.parametrize(
    ("message", "then_branch"),
    [
        ("differ in type", lambda x: lambda: x.astype(np.int32)),
        ("gives 2 values|gives 1", lambda x: lambda: (x, x)),
        ("must return", lambda x: lambda: None),
        ("must take 0 arguments", lambda x: lambda extra: x),
        ("takes a function", lambda x: 3),
    ],
)
def test_a_faulty_branch_leaves_nothing_behind(refuses, message, then_branch):
    model = me.Model()
    x = model.input("x", np.float32, [2])
    refuses(model, message, lambda: model.op.If(True, else_branch=lambda: x + 1, then_branch=then_branch(x)))


def test_a_branchs_value_cannot_leave_it(refuses, nested):
    inner = nested.node("relu").output
    refuses(nested, "subgraph", lambda: nested.output(inner))
    refuses(nested, "subgraph", lambda: nested.rewire(nested.find("Neg")[0], 0, inner))
    refuses(nested, "cycle", lambda: nested.rewire("relu", 0, "y"))


def test_nesting_has_a_limit_that_files_can_hold():
    model = me.Model()
    x = model.input("x", np.float32, [2])

    def nest(depth):
        return model.op.If(True, then_branch=lambda: nest(depth - 1), else_branch=lambda: x) if depth else -x

    model.output(nest(30))
    assert len(me.load(model.to_proto().SerializeToString()).find("If")) == 30
    with pytest.raises(me.ModelError, match="limit of 30"):
        nest(31)


def test_edits_reach_into_subgraphs(run, nested, x):
    assert nested.node("relu").parent.parent == nested.node("loop")
    nested.replace("relu", nested.op.Tanh)
    assert_allclose(run(nested, x=x, flag=YES)[0], unrolled(x, np.tanh), atol=1e-5)
    nested.insert_before("add", lambda v: v * 2)
    assert_allclose(run(nested, x=x, flag=YES)[0], unrolled(x, lambda v: 2 * np.tanh(v)), atol=1e-5)
    nested.remove(nested.find("Neg")[0])
    nested.insert_after("x", lambda v: v + 1)
    assert_array_equal(run(nested, x=x, flag=NO)[0], x + 1)


def test_types_follow_into_and_out_of_subgraphs(run, nested, x):
    nested.retype_input("x", np.float64, [3, 4])
    assert nested.node("relu").output.type == nested.outputs[0].type == me.TensorType(np.float64, [3, 4])
    assert run(nested, x=x.astype(np.float64), flag=YES)[0].dtype == np.float64


def test_no_edit_takes_away_an_outputs_rank(refuses, nested):
    refuses(nested, "rank of the output 'y'", lambda: nested.insert_before("relu", lambda v: v[None]))
    refuses(nested, "rank of the output 'y'", lambda: nested.insert_after("y", nested.op.Squeeze))


def test_inside_chooses_the_graph(nested):
    with nested.inside(nested.node("choice").attributes["else_branch"]):
        inner = -nested.value("x")
    assert inner.producer.parent == nested.node("choice") and (-nested.value("x")).producer.parent is None
    assert nested.prune() == 2


def test_exposing_from_a_branch_gives_an_optional(run, x):
    model = me.Model()
    value, flag = model.input("x", np.float32, [3, 4]), model.input("flag", bool, [])
    model.output(model.op.If(flag, then_branch=lambda: abs(value) + 1, else_branch=lambda: value))
    model.expose(model.find("Abs")[0].output, "probe")
    assert_array_equal(run(model, x=x, flag=YES)[1], abs(x))
    assert run(model, x=x, flag=NO)[1] is None


def test_cutting_out_of_a_subgraph(run, nested, x):
    state = nested.node("relu").inputs[0]
    part = nested.extract([state, "x"], [nested.node("add").output])
    assert_array_equal(run(part, **{state.name: -x, "x": x})[0], np.maximum(-x, 0) + x)


def test_a_branch_that_is_never_taken_need_not_fit_the_shapes(refuses):
    model = me.Model()
    x = model.input("x", np.float32, ["n"])
    is_pair = model.op.Equal(model.op.Size(x), 2)
    model.output(model.op.If(is_pair, then_branch=lambda: x + np.ones(2, np.float32), else_branch=lambda: x))
    model.fix_dimension("n", 3)
    refuses(model, "must have one type", lambda: model.retype_input("x", np.float64))


def test_functions(run, x):
    model = me.Model(21)

    @model.function
    def Swish(value, *, gain=1):
        return value * model.op.Sigmoid(value * gain)

    @model.function
    def Both(value):
        return Swish(value), Swish(-value, gain=2)

    def swish(value, gain=1):
        return value / (1 + np.exp(-value * gain))

    first, second = Both(model.input("x", np.float32, ["batch", 4]))
    assert model.output(Swish(first) + second).shape == ("batch", 4)
    assert [function.name for function in model.to_proto().functions] == ["Swish", "Swish_2", "Both"]
    expected = swish(swish(x)) + swish(-x, 2)
    assert_allclose(run(model, x=x)[0], expected, atol=1e-6)
    model.inline_functions()
    assert not model.to_proto().functions and len(model.find("Sigmoid")) == 3
    assert_allclose(run(model, x=x)[0], expected, atol=1e-6)


def test_a_function_sees_only_its_arguments(refuses):
    model = me.Model()
    x = model.input("x", np.float32, [2])
    refuses(model, "outside this function", lambda: model.function(lambda v: v + x, name="Leak")(x))
