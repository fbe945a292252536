import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import modeleditor as me
import modeleditor_runtime as rt


def relu(x):
    return np.maximum(x, 0)


def close(actual, expected):
    assert_allclose(actual, expected, atol=1e-5)


def test_finding(layer):
    assert [node.name for node in layer.find()] == ["matmul", "add", "relu"]
    assert layer.find("Add") == layer.find(name="a*") == layer.value("product").consumers
    assert [value.name for value in layer.find_values("bias*")] == ["bias", "biased"]
    with pytest.raises(me.ModelError, match="did you mean 'product'"):
        layer.value("produce")


def test_patterns(run, layer, x, w):
    assert not layer.match(me.Pattern("Add", "same", "same")) and not layer.match(me.Pattern("Add", ..., 2))
    (found,) = layer.match(me.Pattern("Add", 1, me.Pattern("MatMul", "a", "b")))
    assert [node.name for node in found.nodes] == ["add", "matmul"]
    layer.replace(found.node, layer.op.Gemm(found["a"], found["b"], [1.0], alpha=1.0))
    assert layer.prune() == 1 and len(layer.match(me.Pattern("Gemm", alpha=1, transA=0))) == 1
    assert not layer.match(me.Pattern("Gemm", transA=1))
    close(run(layer, x=x)[0], relu(x @ w + 1))


def test_insert_after_reaches_every_user(run, layer, x, w):
    layer.expose("product")
    layer.insert_after("product", lambda v: v[:, :2] * 3)
    assert [(v.name, v.shape) for v in layer.outputs] == [("y", ("batch", 2)), ("product", ("batch", 2))]
    y, product = run(layer, x=x)
    close(product, 3 * (x @ w)[:, :2])
    close(y, relu(product + 1))


def test_insert_before_reaches_one(run, layer, x, w):
    layer.expose("product")
    layer.insert_before("add", layer.op.Neg, input="A")
    y, product = run(layer, x=x)
    close(product, x @ w)
    close(y, relu(1 - x @ w))


def test_replace_remove_rewire_rename(run, layer, x, w):
    layer.replace("product", layer.value("product") * 2)
    layer.replace("relu", layer.op.Tanh)
    close(run(layer, x=x)[0], np.tanh(2 * x @ w + 1))
    layer.rewire("add", 1, -1)
    layer.remove(layer.find("Tanh")[0])
    layer.rename("x", "features")
    layer.rename("w", "kernel")
    assert layer.outputs[0].name == "y"
    close(run(layer, features=x)[0], 2 * x @ w - 1)


def test_removing_the_only_node_keeps_both_names(run, x):
    model = me.Model()
    model.output(-model.input("x", np.float32, [3, 4]), "y")
    model.remove(model.nodes[0])
    assert [model.inputs[0].name, model.outputs[0].name] == ["x", "y"]
    assert_array_equal(run(model, x=x)[0], x)


def test_attributes_and_optional_inputs(run, layer, x, w):
    layer.replace(
        "relu", lambda v: layer.op.Transpose(layer.op.Clip(v, name="clip"), perm=[0, 1], name="turn")
    )
    layer.set_attributes("turn", perm=None)
    layer.rewire("clip", "max", 0.5)
    assert layer.outputs[0].shape == (8, "batch")
    close(run(layer, x=x)[0], np.minimum(x @ w + 1, 0.5).T)


@pytest.mark.parametrize(
    ("message", "edit"),
    [
        ("'matmul'.*float32.5, 8", lambda m: m.set_initializer("w", np.ones((5, 8), np.float32))),
        ("'add'.*one type", lambda m: m.insert_after("product", lambda v: v.astype(np.float16))),
        ("'matmul'.*one type", lambda m: m.retype_input("x", np.float64)),
        ("cycle", lambda m: m.rewire("add", 1, "y")),
        ("cycle", lambda m: m.replace("product", "y")),
        ("still read", lambda m: m.replace("add", m.value("y"))),
        ("still read by MatMul", lambda m: m.remove_input("x")),
        ("not one of the model's outputs", lambda m: m.remove_output("product")),
        ("already has a value named 'w'", lambda m: m.rename("x", "w")),
        ("already an output", lambda m: m.expose("y")),
        ("'B' is required", lambda m: m.rewire("add", 1, None)),
        ("no input 7", lambda m: m.rewire("add", 7, "x")),
        ("no attribute 'alpha'", lambda m: m.set_attributes("relu", alpha=1.0)),
        ("did you mean 'batch'", lambda m: m.fix_dimension("bach", 1)),
        ("cannot be declared", lambda m: m.output("product", "p", shape=[1, 9])),
        ("must return", lambda m: m.insert_after("x", lambda v: None)),
        ("not an initializer", lambda m: m.set_initializer("product", 1.0)),
        ("out of range", lambda m: m.free_dimension("x", 2, "n")),
    ],
)
def test_a_failed_edit_changes_nothing(refuses, layer, message, edit):
    refuses(layer, message, lambda: edit(layer))


def test_swapping_a_weight_updates_shapes(run, layer, x, w):
    layer.set_initializer("w", w[:, :3])
    assert layer.outputs[0].shape == ("batch", 3)
    close(run(layer, x=x)[0], relu(x @ w[:, :3] + 1))


def test_new_numbers_travel_through_shape_arithmetic():
    model = me.Model()
    x = model.input("x", np.float32, [12])
    rows = model.op.Constant(value_ints=[2])
    y = model.output(model.op.Reshape(x, model.op.Concat(rows * 2, [-1], axis=0)))
    assert y.shape == (4, 3)
    model.set_initializer(rows, [3])
    assert y.shape == (6, 2)


def test_retyping_the_interface(run, layer, x, w):
    layer.retype_input("x", np.float16, cast=True)
    layer.retype_output("y", np.float64)
    assert [(v.name, v.dtype) for v in layer.inputs + layer.outputs] == [("x", np.float16), ("y", np.float64)]
    half = x.astype(np.float16)
    close(run(layer, x=half)[0], relu(half.astype(np.float32) @ w + 1))


def test_fixing_and_freeing_a_dimension(run, refuses, layer, x):
    layer.fix_dimension("batch", 1)
    assert layer.outputs[0].shape == (1, 8)
    layer.insert_after("y", lambda v: layer.op.Reshape(v, layer.initializer([1, 2, 4], "shape")))
    refuses(layer, r"fixed shape \[1, 2, 4\].*'shape'", lambda: layer.retype_input("x", shape=["n", 4]))
    layer.free_dimension("x", 0, "n")
    assert layer.outputs[0].shape == ("n", 2, 4) and run(layer, x=x)[0].shape == (3, 2, 4)


def test_declared_shapes_outlive_an_edit_that_cannot_affect_them():
    model = me.load(
        onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        g (float[n] x, int64[2] shape) => (float[rows, 2] y) { r = Reshape(x, shape) y = Neg(r) }
    """)
    )
    model.insert_after("x", model.op.Abs)
    model.insert_after("r", lambda r: model.op.Tanh(r) * 2 + r)
    model.replace(model.find("Neg")[0], model.op.Exp)
    assert model.outputs[0].shape == ("rows", 2)
    transposed = model.copy()
    transposed.insert_after("r", transposed.op.Transpose)
    assert transposed.outputs[0].shape == (None, None)
    model.insert_after("shape", lambda shape: shape[::-1])
    assert model.outputs[0].shape == (None, None)


def test_a_faulty_model_loads_and_can_be_repaired(run, x):
    model = me.load(
        onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        g (float[3, 4] x) => (float[3, 4] y) <int64 one = {1}> { y = Add(x, one) }
    """)
    )
    with pytest.raises(me.ModelError, match="one type"):
        model.check()
    model.set_initializer("one", np.float32(1))
    model.check()
    close(run(model, x=x)[0], x + 1)


def test_prune(layer):
    layer.input("spare", np.float32, [1])
    layer.expose("product")
    layer.remove_output("y")
    assert layer.prune() == 2 and len(layer.inputs) == 2
    layer.prune(inputs=True)
    assert [value.name for value in layer.find_values()] == ["x", "w", "product"]


def test_transactions_nest_and_roll_back(layer):
    before = layer.to_proto()
    with pytest.raises(KeyError), layer.transaction():
        added = layer.insert_after("product", layer.op.Abs)
        layer.metadata["note"] = "edited"
        edited = layer.to_proto()
        with pytest.raises(ZeroDivisionError), layer.transaction():
            layer.rename("w", "kernel")
            layer.remove_output("y")
            layer.prune(inputs=True)
            layer.convert_opset(23)
            raise ZeroDivisionError
        assert layer.to_proto() == edited != before
        raise KeyError
    assert layer.to_proto() == before
    with pytest.raises(me.ModelError, match="rolled back"):
        layer.op.Neg(added)


def test_an_edit_infers_only_what_it_reaches(monkeypatch):
    from modeleditor._inference.engine import Inference

    model = me.Model()
    values = [model.input("x", np.float32, ["n"])]
    for _ in range(500):
        values.append(-values[-1])
    model.output(values[-1])
    inferred, original = [], Inference.outputs
    monkeypatch.setattr(
        Inference, "outputs", lambda self, node: inferred.append(node) or original(self, node)
    )
    for _ in range(100):
        model.insert_before(values[10].producer, model.op.Abs)
    assert len(inferred) == 200
    onnx.checker.check_model(model.to_proto())


def test_editing_does_not_reach_a_session(layer, x, w):
    session = rt.InferenceSession(layer, providers=["cpu"])
    layer.set_initializer("w", w * 2)
    layer.replace("relu", layer.op.Tanh)
    layer.rename("x", "features")
    layer.fix_dimension("batch", 1)
    close(session.run(None, {"x": x})[0], relu(x @ w + 1))


def test_extract(run, layer, x, w):
    head, tail = layer.extract(outputs=["product"]), layer.extract(["product"])
    assert [v.name for v in head.initializers] == ["w"] and [v.name for v in tail.initializers] == ["bias"]
    assert np.shares_memory(head.value("w").numpy(), layer.value("w").numpy())
    assert_array_equal(run(tail, product=run(head, x=x)[0])[0], run(layer, x=x)[0])
    close(run(layer.extract(["x", "w"], ["product"]), x=x, w=2 * w)[0], 2 * x @ w)
    with pytest.raises(me.ModelError, match="also depend on 'x'"):
        layer.extract(["w"], ["y"])


def test_extract_between_two_outputs_of_one_node(run, x):
    model = me.Model()
    left, right = model.op.Split(model.input("x", np.float32, [3, 4]), axis=1, outputs=2)
    part = model.extract(["x", right], [left - right])
    assert_array_equal(run(part, **{"x": x, right.name: x[:, :2]})[0], np.zeros((3, 2)))


def classifier(opset):
    """Shares names with `layer`, and has a function and a branch."""
    model = me.Model(opset)
    x, flag = model.input("x", np.float32, ["n", 8]), model.input("flag", bool, [])
    scale = model.function(lambda v: model.op.ReduceSum(v, axes=[1]) * 0.25, name="Scale")
    w = model.initializer(np.float32(3), "w")
    model.output(model.op.If(flag, then_branch=lambda: scale(x * w), else_branch=lambda: x[:, :1]), "y")
    return model


@pytest.mark.parametrize("opset", [11, 21, 23])
def test_chain_reconciles_names_and_opsets(run, layer, x, w, opset):
    other = classifier(opset)
    untouched = other.to_proto()
    layer.chain(other, {"x": "y"})
    assert [v.name for v in layer.inputs] == ["x", "flag"] and layer.opset == max(opset, 21)
    assert [(v.name, v.shape) for v in layer.outputs] == [("y", ("batch", 1))]
    close(run(layer, x=x, flag=np.array(True))[0], relu(x @ w + 1).sum(1, keepdims=True) * 0.75)
    assert other.to_proto() == untouched


def test_splice_twice_beside_a_function_of_the_same_name(run, refuses, layer, x, w):
    other = classifier(21)
    scaled = layer.function(lambda v: v * 10, name="Scale")(layer.value("product"))
    first = layer.splice(other, [scaled, True], prefix="a/")["y"]
    second = layer.splice(other, {"x": "product", "flag": False})["y"]
    layer.output(first + second)
    close(run(layer, x=x)[1], 7.5 * (x @ w).sum(1, keepdims=True) + (x @ w)[:, :1])
    refuses(layer, r"input 'x' is float32\[n, 8\]", lambda: layer.splice(classifier(23), ["x", True]))
    refuses(layer, "not connected", lambda: layer.splice(other, {"x": "y"}))


def test_a_model_chains_with_itself(run, x):
    model = me.Model()
    model.output(model.input("x", np.float32, [3, 4]) * 2 + 1, "y")
    model.chain(model)
    close(run(model, x=x)[0], 4 * x + 3)


def test_merged_external_weights_go_into_one_file(run, tmp_path, x):
    weights = [np.full((4, 300), 0.5, np.float32), np.full((300, 2), 0.25, np.float32)]
    for index, weight in enumerate(weights):
        (tmp_path / str(index)).mkdir()
        model = me.Model()
        model.output(model.input("x", np.float32, ["n", len(weight)]) @ model.initializer(weight, "w"), "y")
        model.save(tmp_path / str(index) / "m.onnx", external_data="weights.bin")
    merged = me.load(tmp_path / "0/m.onnx")
    merged.chain(me.load(tmp_path / "1/m.onnx"))
    merged.save(tmp_path / "merged.onnx")
    assert (tmp_path / "merged.onnx.data").stat().st_size >= 7200
    assert_allclose(run(tmp_path / "merged.onnx", x=x)[0], x @ weights[0] @ weights[1], atol=1e-3)


def test_types_must_fit_even_in_a_branch_that_is_never_taken(refuses):
    model = me.Model()
    op, x = model.op, model.input("x", np.float32, [2])

    def unreachable():
        return op.If(False, then_branch=lambda: x, else_branch=lambda: op.Neg(x, name="neg"))

    model.output(op.If(True, then_branch=lambda: x, else_branch=unreachable), "y")
    refuses(model, "differ in type", lambda: model.insert_after("neg", lambda v: v.astype(np.float64)))


def test_a_pattern_sees_a_default_that_is_a_list_of_strings():
    model = me.Model(21)
    weights = np.ones((1, 1, 1), np.float32)
    model.op.RNN(model.input("x", np.float32, [1, 1, 1]), weights, weights, hidden_size=1)
    assert len(model.match(me.Pattern("RNN", activations=["Tanh", "Tanh"]))) == 1
    assert not model.match(me.Pattern("RNN", activations=["Relu", "Relu"]))
