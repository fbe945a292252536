import math

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import modeleditor as me
from modeleditor import Capture
from modeleditor import Pattern as P
from modeleditor._building.propagation import Propagation

LAYER = P("Add", P("MatMul", "a", "b"), "bias")
TWICE = P("Neg", P("Neg", "x"))


def start(opset=21, dtype=np.float32, shape=(3, 4)):
    model = me.Model(opset)
    return model, model.op, model.input("x", dtype, shape)


def chain(op_type, count, **options):
    model, op, value = start(**options)
    for _ in range(count):
        value = getattr(op, op_type)(value)
    model.output(value, "y")
    return model


def layers(count=3):
    model, _, value = start()
    for index in range(count):
        value = value @ (np.eye(4, dtype=np.float32) + index) + np.full(4, index, np.float32)
    model.output(value, "y")
    return model


def gemm(model):
    return lambda found: model.op.Gemm(found["a"], found["b"], found["bias"])


def op_types(model):
    return [node.op_type for node in model.find()]


def read_first(matches):
    return [found for found in matches if found["b"].is_constant]


@pytest.mark.parametrize("collect", [iter, list, reversed, read_first, lambda matches: matches[:]])
def test_the_loop_follows_one_match_into_the_next(run, x, collect):
    model = layers()
    (expected,) = run(model, x=x)
    for found in collect(model.match(LAYER)):
        model.replace(found.node, gemm(model)(found))
    model.prune()
    assert op_types(model) == ["Gemm"] * 3
    assert_allclose(run(model, x=x)[0], expected, rtol=1e-5)


@pytest.mark.parametrize("count", [2, 3, 4, 5])
@pytest.mark.parametrize("collect", [iter, reversed, lambda matches: filter(None, list(matches))])
def test_the_loop_passes_over_spoilt_overlaps(run, x, count, collect):
    model = chain("Neg", count)
    matches = model.match(TWICE)
    assert len(matches) == count - 1 and matches[-1].node == model.nodes[-1]
    for found in collect(matches):
        model.replace(found.node, found["x"])
        model.prune()
    assert len(model.find("Neg")) == count % 2
    assert_array_equal(run(model, x=x)[0], x * (-1) ** count)


def test_a_spoilt_match_cannot_be_applied(refuses):
    model = chain("Neg", 3)
    first, second = model.match(TWICE)
    model.replace(first.node, first["x"])
    assert not second and first["x"].name == "x"
    refuses(model, "out of date.*not the result of Neg", lambda: second["x"])
    refuses(model, "out of date", lambda: model.remove(second.node))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda model, found: model.replace(found.nodes[1], model.op.Abs(found["a"])),
        lambda model, found: model.rewire(found.node, 1, 5.0),
    ],
)
def test_nor_can_the_match_in_hand(spoil):
    model = layers(1)
    (found,) = model.match(LAYER)
    spoil(model, found)
    with pytest.raises(me.ModelError, match="out of date"):
        model.replace(found.node, gemm(model)(found))


def test_a_capture_follows_a_value_that_is_replaced_but_stays():
    model = layers(1)
    (found,) = model.match(LAYER)
    doubled = model.insert_after(found["a"], lambda v: v * 2)
    assert found["a"] == doubled
    model.replace(found.node, gemm(model)(found))
    assert model.outputs[0].producer.inputs[0] == doubled


def test_a_match_can_be_edited_in_steps(run, x):
    model, op, value = start()
    model.output(op.Gemm(op.Transpose(value), value) - 1, "y")
    for found in model.match(P("Gemm", P("Transpose", "a"), "b", transA=0)):
        model.replace(found.node, op.Gemm(*[found["a"]] * 2, transA=1))
    for found in model.match(P("Sub", "left", "right")):
        model.rewire(found.node, 0, found["right"])
        model.rewire(found.node, 1, found["left"])
    for found in model.match(P("Gemm", "a", alpha=1)):
        model.set_attributes(found.node, alpha=2.0)
        model.rewire(found.node, 0, -found["a"])
    assert_allclose(run(model, x=x)[0], 1 + 2 * x.T @ x, rtol=1e-5)


def test_a_changed_weight_spoils_a_match_until_it_is_rolled_back(layer):
    (found,) = layer.match(P("Add", ..., 1))
    with pytest.raises(ZeroDivisionError), layer.transaction():
        layer.set_initializer("bias", np.float32(2))
        assert not found
        raise ZeroDivisionError
    assert found


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: P("Matmul"), "did you mean 'MatMul'"),
        (lambda: P(("Add", "Sbu")), "did you mean 'Sub'"),
        (lambda: P("FusedMatMull", domain="com.microsoft"), "did you mean 'FusedMatMul'"),
        (lambda: P("Softmax", axes=-1), "did you mean 'axis'"),
        (lambda: P("Relu", "a", "b"), r"at most 1 input \(X\), not 2"),
        (lambda: P("Relu").output(1), "no output 1"),
        (lambda: P("Softmax", axis="a"), r"takes an integer.*Capture\('a'\)"),
        (lambda: P("ReduceMean", axes=-1), "takes a list"),
        (lambda: P("Relu", {}), "A pattern's input is"),
        (lambda: P("Cast").optional(), "needs a first input"),
    ],
)
def test_what_no_opset_allows_is_refused_as_it_is_written(make, message):
    with pytest.raises(me.ModelError, match=message):
        make()


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (P("Relu", P("Gelu")), r"needs opset 20; see convert_opset\(20\)"),
        (P("Reshape", allowzero=1), "needs opset 14"),
        (P("ReduceMean", "x", [-1]), "give axes= as a keyword"),
        (P("ReduceMean", axes="axes"), "as an attribute"),
        (P("LayerNorm"), "no operator 'LayerNorm'.*did you mean"),
        (P(("Relu", "Frobnicate")), "no operator 'Frobnicate'"),
        (P("FastGelu"), "the domain 'com.microsoft' has one"),
        (P("Relu", start()[2]), "not in this model"),
        (P("Gelu", domain="com.microsfot"), "did you mean 'com.microsoft'"),
        (P("Relu", "n").named("n"), "to a node, and to something else"),
        ("Relu", "Expected a Pattern"),
    ],
)
def test_what_the_model_cannot_hold_is_refused(pattern, message):
    with pytest.raises(me.ModelError, match=message):
        chain("Relu", 1, opset=13).match(pattern)


def test_alternatives_plugins_and_other_domains_are_not_refused():
    model = chain("Relu", 1, opset=13)
    assert len(model.match((P("Gelu"), P("Relu")))) == len(model.match(P(("Gelu", "Relu")))) == 1
    assert not model.match(P("QGemm", domain="com.microsoft")) and not model.match(P("Rleu", domain="mine"))
    proto = model.to_proto()
    proto.graph.node[0].op_type = "Clamp_TRT"
    model = me.load(proto)
    plugin = P("Clamp_TRT", "x", domain="ai.onnx")
    assert [model.rewrite(plugin, lambda found: abs(found["x"])) for _ in range(2)] == [1, 0]


@pytest.mark.parametrize("opset", [10, 13, 18])
def test_a_keyword_is_the_attribute_or_the_input(opset):
    model, op, value = start(opset)
    op.Clip(op.ReduceMean(value, axes=[-1]), min=0.1)
    op.ReduceMean(value)
    for axes in ([-1], (-1,), lambda axes: axes[0] < 0):
        assert len(model.match(P("Clip", P("ReduceMean", axes=axes), min=0.1))) == 1
    assert not model.match(P("ReduceMean", axes=[0])) and not model.match(P("Clip", min=0))
    assert [found["axes"] for found in model.match(P("ReduceMean", axes=Capture("axes")))] == [(-1,), None]
    assert len(model.match(P("ReduceMean", axes=None))) == 1


def test_lists_tuples_and_lone_numbers():
    model, op, value = start()
    op.Transpose(op.Reshape(value, [6, 2]), perm=[1, 0])
    op.ConstantOfShape([2], value=np.ones(1, np.float32))
    for pattern, near_miss in [
        (P("Reshape", ..., (6, 2)), P("Reshape", ..., (2, 6))),
        (P("Reshape", ..., lambda v: v.is_constant), P("Reshape", lambda v: v.is_constant)),
        (P("Reshape", allowzero=0.0), P("Reshape", allowzero=1.0)),
        (P("Transpose", perm=([0, 1], [1, 0])), P("Transpose", perm=(0, 1))),
        (P("ConstantOfShape", value=1), P("ConstantOfShape", value=0)),
    ]:
        assert model.match(pattern) and not model.match(near_miss)


def test_captures_and_conditions(layer):
    def count(pattern):
        return len(layer.match(pattern))

    (found,) = layer.match(P("Relu", P("Add", Capture("c", constant=True), "v").named("sum")))
    assert (found["c"].name, found["v"].name, found["sum"].name) == ("bias", "product", "add")
    assert layer.match(P("Add", Capture("v", where=lambda v: v.shape == ())))[0]["v"].name == "bias"
    assert [count(P("Relu", P("Add").where(lambda m, n=n: m.node.name == n))) for n in ("add", "relu")] == [
        1,
        0,
    ]
    assert layer.match(P("Add", "a", "b").where(lambda m: m["a"].is_constant))[0]["b"].name == "product"
    with pytest.raises(KeyError, match="did you mean 'sum'"):
        found["summ"]
    layer.op.Cast(layer.op.Softmax(layer.op.Softmax(layer.value("y"), axis=0), axis=0), to=np.float16)
    assert count(P("Cast", to=np.float16)) == count(P("Cast", to=(np.float16, np.int8))) == 1
    axis = Capture("axis")
    assert count(P("Softmax", P("Softmax", axis=axis), axis=axis)) == 1
    layer.set_attributes(layer.find("Softmax")[0], axis=None)
    assert count(P("Softmax", P("Softmax", axis=axis), axis=axis)) == count(P("Cast", to=1)) == 0


def test_unshared_counts_readers_outside_the_match_and_outputs(layer):
    pattern = P("Relu", LAYER).unshared()
    layer.op.Neg(layer.value("y"))
    assert layer.match(pattern)
    other = layer.op.Neg(layer.value("product"), name="other")
    assert "'product' is shared: it is also read by Neg node 'other'" in layer.explain(pattern, "relu")
    layer.remove(other.producer)
    layer.expose("biased")
    assert not layer.match(pattern) and layer.match(P("Add", P("MatMul").unshared()))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_numbers_match_as_exporters_round_them(dtype):
    model, _, value = start(dtype=dtype)
    value * 0.7978845 + 0.0
    assert model.match(P("Mul", ..., math.sqrt(2 / math.pi))) and model.match(P("Add", ..., 0))
    assert not model.match(P("Mul", ..., 0.81)) and not model.match(P("Add", ..., 1e-6))
    assert model.match(P("Add", P("Mul", ..., 0.81)).within(0.02))


def test_a_whole_number_is_exact():
    model, _, value = start()
    value * 1.0000005
    assert not model.match(P("Mul", ..., 1)) and model.match(P("Mul", ..., 1).within(atol=1e-6))


def test_explain_names_the_deepest_mismatch(layer):
    for pattern, reason in [
        (P("Relu", P("Add", 2, P("MatMul"))), "input 1 ('bias') of Add node 'add' is 1., not 2"),
        (P("Relu", P("Add", P("Gemm"), 1)), "comes from MatMul node 'matmul', not from Gemm"),
        (P("Relu", P("Add", P("MatMul", "a", "a"))), "('w') of MatMul node 'matmul' differs from 'a'"),
        (P("Relu", P("Add").where(lambda _: False)), "Add node 'add' fails the condition on line"),
        (P("Tanh"), "Relu node 'relu' is not Tanh"),
        (P("Relu", LAYER), "The pattern matches at Relu node 'relu'"),
    ]:
        assert reason in layer.explain(pattern, "relu")


def test_rewrite_removes_what_it_has_made_needless_and_keeps_names(run, x):
    model = layers()
    model.expose(model.nodes[0].output)
    model.op.Abs(model.inputs[0])
    names, expected = [value.name for value in model.outputs], run(model, x=x)
    inner = model.nodes[3].output.name
    assert model.rewrite(LAYER, gemm(model)) == 3
    assert sorted(op_types(model)) == ["Abs", "Gemm", "Gemm", "Gemm", "MatMul"]
    assert [value.name for value in model.outputs] == names and model.value(inner).producer.op_type == "Gemm"
    for result, wanted in zip(run(model, x=x), expected, strict=True):
        assert_allclose(result, wanted, rtol=1e-5)


def test_rewrite_takes_the_constants_that_only_the_match_read():
    model, op, value = start()
    one = model.initializer(1.0, "one")
    model.initializer(2.0, "spare")
    model.output((value * one * 1 * op.Constant(value_float=1.0)) + one, "y")
    assert model.rewrite(P("Mul", "x", 1), lambda found: found["x"]) == 3
    assert op_types(model) == ["Add"] and [value.name for value in model.initializers] == ["one", "spare"]


def test_rewrite_collapses_chains_and_ends():
    model = chain("Relu", 6)
    assert model.rewrite(P("Relu", P("Relu", "x")), lambda found: model.op.Relu(found["x"])) == 5
    assert model.rewrite(P("Relu", "x"), lambda found: model.op.Relu(model.op.Relu(found["x"]))) == 1
    assert op_types(model) == ["Relu", "Relu"]
    model = chain("Identity", 3)
    assert [model.rewrite(P("Identity", "x"), lambda found: found["x"]) for _ in range(2)] == [2, 0]


def test_declining_and_failing_leave_no_trace(refuses):
    model = layers()
    before = model.to_proto()
    assert model.rewrite(LAYER, lambda found: [found["a"] + 1, None][1]) == 0 and model.to_proto() == before
    builds = iter([gemm(model), gemm(model), lambda found: found["a"] + np.ones(7, np.float32)])
    refuses(
        model, "while rewriting the match at Add", lambda: model.rewrite(LAYER, lambda m: next(builds)(m))
    )
    refuses(model, "one type", lambda: model.rewrite(P("MatMul", "a"), lambda m: m["a"].astype(np.int32)))


def test_an_optional_last_node_is_taken_where_it_is_there():
    model, op, value = start()
    model.output(op.Neg(op.Relu(op.Neg(op.Cast(value, to=1)))), "y")
    pattern = P("Relu", P("Neg", P("Cast", "x").named("cast").optional())).optional()
    assert [(len(found.nodes), "cast" in found) for found in model.match(pattern)] == [(3, True), (1, False)]
    other = model.copy()
    assert model.rewrite(pattern, lambda found: abs(found["x"])) == 2 and op_types(model) == ["Abs", "Abs"]
    assert other.rewrite(pattern, lambda m: abs(m["x"]) if m.node.op_type == "Neg" else None) == 2
    assert op_types(other) == ["Abs", "Relu", "Abs"]


def test_other_outputs(run, x):
    model, op, value = start()
    left, right = op.Split(value, axis=1, num_outputs=2, outputs=2)
    model.output(op.Concat(left, right, axis=1), "y")
    split = P("Split", "x", axis=1).named("split")
    assert not model.match(P("Concat", split.output(1), split))
    assert model.match(P("Concat", split, split.output(1), None))
    assert model.rewrite(split.output(1), lambda found: -found["x"][:, 2:]) == 1 and model.find("Split")
    assert_array_equal(run(model, x=x)[0], x * [1, 1, -1, -1])
    assert model.rewrite(split, lambda found: [found["x"][:, 2:], found["x"][:, :2]]) == 1
    assert not model.find("Split")


def test_rewrite_in_subgraphs(run, x):
    model, op, value = start()
    outer = -value

    def body(_, going, carried):
        return going, op.If(going, then_branch=lambda: -outer + -op.Neg(carried), else_branch=lambda: -outer)

    model.output(op.Loop(2, True, value, body=body), "y")
    assert model.rewrite(TWICE, lambda found: found["x"]) == 3 and not model.find("Neg")
    assert_allclose(run(model, x=x)[0], 3 * x)


def test_later_builds_see_the_types_that_earlier_ones_gave():
    model, op, value = start()
    value = op.Abs(op.Relu(op.Abs(op.Relu(value))))
    model.output(op.Scan(value, body=lambda row: op.Relu(-row), num_scan_inputs=1), "y")
    seen = []

    def widen(found):
        seen.append(found["x"].shape[-1])
        return op.Concat(found["x"], found["x"], axis=-1)

    assert model.rewrite(P("Relu", "x"), widen) == 3
    assert seen == [4, 8, 16] and model.outputs[0].shape == (3, 32)
    onnx.checker.check_model(model.to_proto(), full_check=True)


def test_rewrite_infers_each_node_a_few_times_even_without_shapes(monkeypatch):
    model = chain("Relu", 300, shape=None)
    calls, infer = [], Propagation.outputs
    monkeypatch.setattr(Propagation, "outputs", lambda self, node: calls.append(node) or infer(self, node))
    assert model.rewrite(P("Relu", "x"), lambda found: abs(found["x"])) == 300
    assert 300 <= len(calls) <= 3 * 300
