"""Errors say what to do next."""

import copy

import ml_dtypes
import numpy as np
import pytest

import modeleditor as me
from modeleditor._graph.spelling import KNOWN_DOMAINS, known_operators, misspelt_operator


def test_extract_shows_the_shortest_path_that_avoids_the_cut():
    model = me.Model()
    x = far = model.input("x", np.float32, [4])
    for _ in range(20):
        far = -far
    near = model.op.Abs(x, name="near")
    model.output(model.op.Add(far, near, name="join"), "y")
    with pytest.raises(
        me.ModelError, match=r"'x' -> 'near_out' \(Abs node 'near'\) -> 'y' \(Add node 'join'\)$"
    ):
        model.extract([])
    with pytest.raises(me.ModelError, match=r"'x' -> 'Neg_0_out'.* \.\.\. 14 more \.\.\. .*'y' \(Add"):
        model.extract([near])


@pytest.mark.parametrize(
    ("opset", "edit", "needed"),
    [
        (13, lambda m, x: m.op.Shape(x, start=1), 15),
        (13, lambda m, x: m.set_attributes(m.op.Reshape(x, [-1]).producer, allowzero=1), 14),
        (13, lambda m, x: m.op.Pad(x, [1, 1], axes=[0]), 18),
        (13, lambda m, x: m.op.Pad(x, [1, 1], None, [0]), 18),
        (13, lambda m, x: m.rewire(m.op.Pad(x, [0] * 4).producer, "axes", [0, 1]), 18),
        (13, lambda m, x: m.op.Relu(x.astype(np.int32)), 14),
        (13, lambda m, x: m.op.Gelu(x), 20),
        (13, lambda m, x: x.astype(ml_dtypes.float8_e4m3fn), 19),
        (11, lambda m, x: m.op.Pow(x, np.int64(2)), 12),
        (10, lambda m, x: m.op.Gemm(x, x), 11),
    ],
)
def test_what_a_later_opset_allows_names_it(opset, edit, needed):
    model = me.Model(opset)
    x = model.input("x", np.float32, [4, 4])
    with pytest.raises(me.ModelError, match=rf"needs opset {needed}; see convert_opset\({needed}\)"):
        edit(model, x)
    model.convert_opset(needed)
    edit(model, x)


@pytest.mark.parametrize(
    ("statement", "advice"),
    [
        ("value.name = 'v'", "model.rename"),
        ("value.shape = (1, 4)", "retype_input"),
        ("value.dtype = float", "retype_input"),
        ("value[0] = 1", "set_initializer"),
        ("node.name = 'n'", "model.rename"),
        ("node.op_type = 'Sub'", "model.replace"),
        ("node.attributes['axis'] = 1", "set_attributes"),
        ("node.attributes.update(axis=1)", "set_attributes"),
        ("del node.attributes['axis']", "set_attributes"),
        ("node.inputs[0] = value", "rewire"),
        ("node.inputs.append(value)", "rewire"),
        ("node.outputs[0] = value", "model.replace"),
        ("model.opset = 13", "convert_opset"),
        ("model.opsets[''] = 13", "convert_opset"),
        ("model.outputs = [value]", "remove_output"),
        ("model.outputs[0] = value", "remove_output"),
        ("del model.nodes[0]", "model.remove"),
        ("model.metadata = {}", r"metadata\[key\]"),
        ("model.descripton = 'text'", "did you mean 'description'"),
        ("model.producer_name = 'me'", "has no 'producer_name'"),
    ],
)
def test_an_assignment_names_the_call(layer, refuses, statement, advice):
    names = {"model": layer, "value": layer.value("x"), "node": layer.node("add")}
    refuses(layer, advice, lambda: exec(statement, names))


def test_views_still_copy_and_subclasses_keep_their_fields(layer):
    node = layer.op.Softmax(layer.value("y"), axis=0).producer
    assert copy.copy(node) == node and copy.deepcopy(node.attributes) == node.attributes | {} == {"axis": 0}

    class Tagged(me.Model):
        pass

    model = Tagged()
    model.tag = "mine"
    assert model.tag == "mine"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("FastGleu", "FastGelu"),
        ("FusedMatmul", "FusedMatMul"),
        ("GroupedQueryAttention", "GroupQueryAttention"),
    ],
)
def test_a_misspelt_operator_of_onnxruntime(layer, refuses, typed, meant):
    y = layer.value("y")
    refuses(layer, f"did you mean '{meant}'", lambda: getattr(layer.domain("com.microsoft"), typed)(y))
    refuses(layer, f"did you mean '{meant}'", lambda: layer.find(typed))
    layer.output(getattr(layer.domain("mine"), typed)(y, outputs=[y.type], name="last"))
    layer.check()
    assert len(layer.find(typed)) == 1
    proto = layer.to_proto()
    proto.graph.node[-1].domain = proto.opset_import[-1].domain = "com.microsoft"
    with pytest.raises(me.ModelError, match=f"node 'last'.*did you mean '{meant}'"):
        me.load(proto).check()


def test_real_operators_without_a_schema_keep_working(layer):
    y = layer.value("y")
    for name in ("SampleOp", "AttnLSTM", "GeluGrad", "MatMulBnb8", "QLinearSub"):
        layer.output(getattr(layer.domain("com.microsoft"), name)(y, y, outputs=[y.type]))
    layer.check()
    assert not any(misspelt_operator(name, None) for d in KNOWN_DOMAINS for name in known_operators(d))


def test_find_refuses_only_plain_misspellings(layer):
    for name, meant in (("Matmul", "MatMul"), ("ReLU", "Relu"), ("Cnov", "Conv"), ("Resahpe", "Reshape")):
        with pytest.raises(me.ModelError, match=f"did you mean '{meant}'"):
            layer.find(name)
    assert not any(map(layer.find, ("Conv", "Matmul*", "SiLU", "QConv", "Denoise", "FusedConv")))
    assert not layer.find("Matmul", domain="mine")
    with pytest.raises(me.ModelError, match="did you mean 'SkipLayerNormalization'"):
        layer.find("SkipLayerNorm", domain="com.microsoft")
