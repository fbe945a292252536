"""The scenarios of onnxruntime's tests for its Model Editor API (test_model_builder_api.cc).

Its tests of who frees which C object apply only as far as a name or an object can be used twice.
"""

import gc
import weakref

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import modeleditor as me
import modeleditor_runtime as rt

X = np.array([[1, 2, 3, 4], [8, 7, 6, 5], [9, 3, 5, 7]], np.float32)
Z = np.array([range(340, 481, 20), range(596, 961, 52), range(592, 929, 48)], np.float32)


def gemm(rows=3, clip=False):
    model = me.Model(opset=18)
    weight = np.arange(1, 33, dtype=np.float32)
    z = model.op.Gemm(
        model.input("X", np.float32, [rows, 4]), model.initializer(weight.reshape(4, 8), "Y"), alpha=2
    )
    if clip:
        z = model.op.Clip(z, model.op.Constant(value_float=400), model.op.Constant(value_float=900))
    model.output(z, "Z")
    return model, weakref.ref(weight)


@pytest.mark.parametrize("by_reference", [False, True])
@pytest.mark.parametrize(("rows", "clip"), [(3, False), (3, True), ("multiple_of_3", False)])
def test_basic(open_session, provider, rows, clip, by_reference):
    model, weight = gemm(rows, clip)
    session = open_session(model.to_proto(by_reference=True) if by_reference else model, provider)
    del model
    gc.collect()
    assert_array_equal(session.run(None, {"X": X})[0], Z.clip(400, 900) if clip else Z)
    del session
    gc.collect()
    assert weight() is None


def test_the_saved_model_reloads(run, tmp_path):
    gemm()[0].save(tmp_path / "m.onnx")
    assert_array_equal(run(tmp_path / "m.onnx", X=X)[0], Z)


def test_one_model_backs_several_sessions(open_session):
    model, _ = gemm()
    for session in [open_session(model), open_session(model)]:
        assert_array_equal(session.run(None, {"X": X})[0], Z)


@pytest.fixture
def digits():
    """Shaped like the mnist model of those tests: IR version 3, where weights are listed as inputs."""
    model = onnx.parser.parse_model("""
        <ir_version: 3, opset_import: ["": 8]>
        g (float[1, 1, 4, 4] Input3, float[2, 1, 1, 1] kernel, int64[2] flat) => (float[1, 32] scores)
        <float[2, 1, 1, 1] kernel = {0.5, -0.25}, int64[2] flat = {1, 32}>
        { features = Conv(Input3, kernel)  active = Relu(features)  scores = Reshape(active, flat) }
    """)
    return me.load(model.SerializeToString())


def test_a_cast_and_a_new_input_go_in_front(run, digits):
    image = np.arange(-8, 8).reshape(1, 1, 4, 4)
    (expected,) = run(digits, Input3=image.astype(np.float32))
    assert digits.opsets[""] == 8
    digits.replace("Input3", digits.input("Int64Input", np.int64, [1, 1, 4, 4]).astype(np.float32))
    digits.remove_input("Input3")
    assert [value.name for value in digits.inputs] == ["Int64Input"]
    assert_array_equal(run(digits, Int64Input=image)[0], expected)
    digits.insert_after("scores", lambda scores: scores * 2)
    assert [info.name for info in digits.to_proto().graph.input] == ["Int64Input"]
    assert_allclose(run(digits, Int64Input=image)[0], 2 * expected)


def test_invalid_edits(refuses, digits):
    refuses(digits, "no value named 'Int64Input'", lambda: digits.rewire(digits.nodes[0], 0, "Int64Input"))
    refuses(digits, "at version 8", lambda: digits.domain("ai.onnx", 18))
    refuses(digits, "already has a value", lambda: digits.initializer(1.0, "kernel"))
    refuses(digits, "already has a value", lambda: digits.input("Input3", np.float32, [1]))
    refuses(digits, "already an output", lambda: digits.output("scores"))
    refuses(digits, "another model", lambda: digits.output(gemm()[0].outputs[0]))
    refuses(digits, "another's", lambda: digits.remove(gemm()[0].nodes[0]))
    refuses(digits, "-2 is not a dimension", lambda: digits.input("z", np.float32, [-2, 2]))
    refuses(digits, "non-empty", lambda: digits.input("", np.float32, [2]))
    assert digits.input("z", np.float32, [-1, 2]).shape == (None, 2)


def test_a_node_from_a_domain_that_is_not_imported():
    proto = gemm()[0].to_proto()
    proto.graph.node[0].domain = "org.example"
    with pytest.raises(me.ModelError, match=r"does not import the domain 'org\.example'"):
        me.load(proto).check()


@pytest.mark.parametrize(
    ("message", "damage"),
    [
        ("no opset", lambda proto: proto.ClearField("opset_import")),
        ("reads 'Y', which no node", lambda proto: proto.graph.ClearField("initializer")),
        ("no graph", lambda proto: proto.ClearField("graph")),
        ("no outputs", lambda proto: proto.graph.ClearField("output")),
        (
            "'Y' is defined more than once",
            lambda proto: proto.graph.initializer.append(proto.graph.initializer[0]),
        ),
        ("'Z' is defined more than once", lambda proto: proto.graph.node.append(proto.graph.node[0])),
    ],
)
def test_invalid_models(message, damage):
    proto = gemm()[0].to_proto()
    damage(proto)
    with pytest.raises(me.ModelError, match=message):
        me.load(proto).check()


TENSOR = me.TensorType(np.float32, [2, "n"])


@pytest.mark.parametrize(
    "type_",
    [
        TENSOR,
        me.SparseTensorType(np.float32, [2, 4]),
        me.SequenceType(TENSOR),
        me.MapType(np.int64, TENSOR),
        me.OptionalType(me.SequenceType(TENSOR)),
        me.SequenceType(me.MapType(str, TENSOR)),
    ],
)
def test_types_read_back(type_):
    model = me.Model()
    model.output(model.input("x", type_))
    assert me.load(model.to_proto().SerializeToString()).inputs[0].type == type_


def test_a_built_model_compiles(open_session, tmp_path):
    model, provider = gemm()[0], "webgpu"
    path = tmp_path / "compiled.onnx"
    open_session(model, provider, {"ep.context_enable": "1", "ep.context_file_path": str(path)})
    assert_array_equal(rt.InferenceSession(path, providers=[provider]).run(None, {"X": X})[0], Z)
