"""A file links by name, so names must not change what an edit means. Defaults outlive merging and cutting."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import modeleditor as me

X = np.float32([1, 2])


def parsed(text):
    proto = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17, "own": 1]> {text}')
    return me.load(proto)


@pytest.fixture
def looping():
    """y = x³ + exp(x). In the loop, `k` is the carried value."""
    return parsed("""
        g (float[2] x) => (float[2] y) <int64 n = {2}, bool c = {1}> {
            [exp] k = Exp(x)
            [loop] l = Loop(n, c, x) <body = b (int64 i, bool go, float[2] k) => (bool on, float[2] a) {
                on = Identity(go)
                [mul] a = Mul(k, x)
            }>
            y = Add(l, k)
        }""")


@pytest.mark.parametrize(
    "edit",
    [
        lambda m, outer: m.rewire("mul", 1, outer),
        lambda m, outer: m.replace("mul", lambda a, _: a * outer),
        lambda m, outer: m.insert_before("mul", lambda v: v * 0 + outer, input=1),
        lambda m, outer: m.insert_after("a", lambda v: v / m.value("x") * outer),
        lambda m, outer: m.insert_before(
            "mul", lambda v: m.op.If(True, then_branch=lambda: outer * 1, else_branch=lambda: v), input=1
        ),
    ],
)
def test_a_subgraph_reads_an_outer_namesake(run, looping, edit):
    outer = looping.node("exp").output
    edit(looping, outer)
    assert outer.name == "k"
    assert_allclose(run(looping, x=X)[0], X * np.exp(2 * X) + np.exp(X), rtol=1e-6)


def test_building_alone_keeps_namesakes_apart(looping):
    outer, inner = looping.node("exp").output, looping.node("mul").inputs[0]
    name = (outer - inner).producer.name
    first, second = me.load(looping.to_proto()).node(name).inputs
    assert first.producer.op_type == "Exp" and second.producer is None


def test_an_unrelated_edit_renames_nothing(looping):
    looping.insert_after("l", looping.op.Neg)
    assert len(looping.find_values("k")) == 2


def test_an_output_that_moves_ahead_of_its_namesake(run):
    model = parsed("""
        g (float[2] x, bool c) => (float[2] y) {
            e = Exp(x)
            y = If(c) <then_branch = t () => (float[2] y) { y = Neg(e) }, else_branch = f () => (float[2] y) {
                y = Abs(e) }>
        }""")
    branching = model.find("If")[0]
    model.expose(model.op.Identity(branching.output), "z")
    model.replace(branching.output, "e")
    assert_allclose(run(model, x=X, c=np.array(True))[0], np.exp(X), rtol=1e-6)


def test_a_cut_inside_a_subgraph_that_is_needed_whole(looping):
    with pytest.raises(me.ModelError, match="needs all of Loop node 'loop'"):
        looping.extract(["a", "x"])


def test_a_function_does_not_capture_a_custom_operator(refuses):
    custom = parsed("g (float[2] x) => (float[2] y) { y = own.F(x) }")
    defining = parsed("""g (float[2] x) => (float[2] y) { y = own.F(x) }
        <domain: "own", opset_import: ["": 17]> F (a) => (b) { b = Neg(a) }""")
    refuses(defining, "own.F is an operator", lambda: defining.chain(custom))
    custom.chain(defining)
    assert [node.op_type for node in custom.nodes] == ["F", "F_2"]


def scaling(name):
    model = me.Model(17)
    model.output(model.input("x", np.float32, [2]) * model.input(name, np.float32, ["n"], default=[3]), "y")
    return model


def test_defaults_outlive_chain_and_extract(run):
    model = scaling("gain")
    model.chain(scaling("gain"), prefix="b/")
    for result in (model, model.extract(), model.extract(["x"])):
        assert [value.name for value in result.inputs] == ["x", "gain", "b/gain"]
        assert_allclose(run(result, x=X)[0], 9 * X)
        assert_allclose(run(result, x=X, **{"b/gain": X})[0], 3 * X * X)


def test_an_output_feeds_the_default_of_its_name(run):
    model = scaling("gain")
    model.output(model.value("x") + 1, "x2")
    other = scaling("x2")
    other.rename("x", "y_in")
    model.rename("y", "y_in")
    model.chain(other)
    assert_allclose(run(model, x=X)[0], 3 * X * (X + 1))


def test_a_loop_in_a_function_runs_in_onnxruntime(run):
    model = me.Model(17)
    twice = model.function(lambda v: model.op.Loop(2, True, v, body=lambda _, go, s: (go, s * 2)), name="F")
    model.output(twice(model.input("x", np.float32, [2])), "y", shape=[2])
    assert_allclose(run(model, x=X)[0], 4 * X)
