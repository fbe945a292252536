import array
import copy
import inspect
import pickle
import traceback

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import modeleditor as me


def test_types_are_known_at_each_call(run, x, w):
    model = me.Model()
    y = model.op.Relu(model.op.Gemm(model.input("x", np.float32, ["batch", 4]), w, alpha=2.0) + 1)
    assert (y.dtype, y.shape) == (np.float32, ("batch", 8))
    model.output(y, name="y")
    assert_allclose(run(model, x=x)[0], np.maximum(2 * x @ w + 1, 0), atol=1e-5)


def test_a_mistake_raises_at_the_users_line():
    model = me.Model()
    a, b = model.input("a", np.float32, [3]), model.input("b", np.float32, [4])
    with pytest.raises(me.ModelError, match=r"Add.*a: float32\[3\], b: float32\[4\]") as caught:
        model.op.Add(a, b)
    frames = traceback.extract_tb(caught.tb)
    assert frames[0].line == "model.op.Add(a, b)" and len(frames) <= 3


@pytest.mark.parametrize(
    ("message", "mistake"),
    [
        ("did you mean 'Relu'", lambda op, x, i: op.relu(x)),
        ("needs opset 20", lambda op, x, i: op.Gelu(x)),
        ("withdrawn after opset 9", lambda op, x, i: op.Upsample(x, [1.0, 2.0])),
        ("did you mean 'axis'", lambda op, x, i: op.Softmax(x, axes=1)),
        ("'axis' takes an integer", lambda op, x, i: op.Softmax(x, axis=1.5)),
        ("'perm' takes a list", lambda op, x, i: op.Transpose(x, perm=1)),
        ("'axis' is required", lambda op, x, i: op.Concat(x, x)),
        ("takes 2 inputs", lambda op, x, i: op.Add(x)),
        ("'A' is required", lambda op, x, i: op.Add(None, x)),
        ("has 1 output, not 2", lambda op, x, i: op.Relu(x, outputs=2)),
        ("cannot be int32", lambda op, x, i: op.Sqrt(i)),
        ("must have one type", lambda op, x, i: x + i),
        ("must have one type", lambda op, x, i: x + np.ones(3)),
        ("0.5 does not fit in int32", lambda op, x, i: i * 0.5),
        ("does not fit in int32", lambda op, x, i: i + 2**31),
        ("does not fit in float32", lambda op, x, i: x + 1e39),
        ("0.5 does not fit", lambda op, x, i: i**0.5),
        ("strings alone", lambda op, x, i: op.Identity([1, "a"])),
        ("UTF-8", lambda op, x, i: op.Relu(x, name="\ud800")),
        ("X and Scale: 3 and 2", lambda op, x, i: op.LayerNormalization(x, [1.0, 1.0])),
        ("ambiguous", lambda op, x, i: i / 2),
        ("6 and 8 differ|element", lambda op, x, i: op.Reshape(x, [2, 4])),
        ("4 and 3", lambda op, x, i: op.Gemm(x, np.ones((4, 2), np.float32))),
        (
            "channels|Channel",
            lambda op, x, i: op.Conv(np.ones((1, 2, 3), np.float32), np.ones((4, 5, 1), np.float32)),
        ),
        ("how many parts", lambda op, x, i: op.Split(x)),
        ("cannot be a value", lambda op, x, i: op.Softmax(x, axis=i)),
        ("given twice", lambda op, x, i: op.Clip(x, 0, min=1)),
        ("another model", lambda op, x, i: x + me.Model().input("z", np.float32, [])),
    ],
)
def test_mistakes_are_named_and_leave_nothing_behind(refuses, message, mistake):
    model = me.Model(opset=19)
    x, i = model.input("x", np.float32, [2, 3]), model.input("i", np.int32, [3])
    refuses(model, message, lambda: mistake(model.op, x, i))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64, np.uint8, np.int64])
def test_python_numbers_take_the_other_operands_type(dtype):
    model = me.Model()
    x = model.input("x", dtype, [2])
    for y in (x + 1, 2 * x, model.op.Clip(x, None, 6), model.op.Where(x > 1, 0, x)):
        assert {value.dtype for value in y.producer.inputs if value is not None} - {np.dtype(bool)} == {
            np.dtype(dtype)
        }


@pytest.mark.parametrize(
    ("dtype", "formula"),
    [
        (np.float32, lambda a, b: (1 - a) * b / 4 + abs(-a) ** 2 + 2**b),
        (np.float32, lambda a, b: a // b),
        (np.float32, lambda a, b: a % b + 7 % b),
        (np.int64, lambda a, b: a // b + 100 * (a % b) + 1000 * (a // -2) + 9 // b),
        (np.int32, lambda a, b: (a & b) + (~a | 3) * (5 ^ b)),
        (np.int32, lambda a, b: ~((a < b) & (a >= -3)) ^ ((a <= 0) | (b > 2))),
        (np.float32, lambda a, b: np.ones((2, 6), np.float32) @ a + a @ b),
    ],
)
def test_operators_mean_what_they_mean_in_numpy(run, dtype, formula):
    a, b = np.array([7, -7, 7, -7, 0, 6], dtype), np.array([2, 2, -2, -2, 3, -3], dtype)
    model = me.Model()
    model.output(formula(model.input("a", dtype, [6]), model.input("b", dtype, [6])))
    assert_array_equal(run(model, a=a, b=b)[0], formula(a, b), strict=True)


def test_outputs_can_be_counted_or_omitted(run, x):
    model = me.Model()
    value = model.input("x", np.float32, [3, 4])
    assert [part.shape for part in model.op.Split(value, axis=0, outputs=3)] == [(1, 4)] * 3
    assert [part.shape for part in model.op.Split(value, [1, 3], axis=1)] == [(3, 1), (3, 3)]
    _, mean, scale = model.op.LayerNormalization(value, np.ones(4, np.float32), outputs=[True, False, True])
    model.output(scale)
    assert mean is None
    assert_allclose(run(model, x=x)[0], 1 / np.sqrt(x.var(1, keepdims=True) + 1e-5), rtol=1e-5)


@pytest.mark.parametrize("opset", [11, 13, 18])
def test_a_keyword_is_an_attribute_or_an_input_as_the_opset_has_it(run, x, opset):
    model = me.Model(opset)
    model.output(
        model.op.ReduceMean(model.op.Unsqueeze(model.input("x", np.float32, [3, 4]), axes=[0]), axes=[2])
    )
    assert_allclose(run(model, x=x)[0], x.mean(1)[None, :, None], atol=1e-6)


def test_shapes_follow_shape_arithmetic():
    model = me.Model()
    x = model.input("x", np.float32, ["batch", "length", 64])
    shape = model.op.Shape(x)
    heads = model.op.Reshape(x, model.op.Concat(shape[:2], [4, -1], axis=0))
    assert heads.shape == ("batch", "length", 4, 16)
    assert model.op.Range(0, shape[1], 1).shape == ("length",)
    assert model.op.Expand(x[:, :, :1], shape).shape == ("batch", "length", 64)
    assert model.op.Squeeze(heads, model.input("axes", np.int64, [1])).shape == (None, None, None)


def test_a_default_that_can_be_fed_decides_no_shape():
    model = me.Model()
    shape = model.input("shape", np.int64, [2], default=[2, 6])
    assert model.op.Reshape(model.input("x", np.float32, [12]), shape).shape == (None, None)


def test_weights_are_shared(w):
    class OnlyDlpack:
        __dlpack__, __dlpack_device__ = w.__dlpack__, w.__dlpack_device__

    buffer = array.array("f", range(8))
    model = me.Model()
    for source, memory in [
        (w, w),
        (w.T, w),
        (OnlyDlpack(), w),
        (memoryview(w), w),
        (buffer, np.asarray(buffer)),
    ]:
        assert np.shares_memory(model.initializer(source).numpy(), memory)
    assert not model.initializer(w).numpy().flags.writeable and w.flags.writeable
    with pytest.raises(me.ModelError, match="astype"):
        model.initializer(w, dtype=np.float16)


@pytest.mark.parametrize("dtype", [dtype for dtype in ir.DataType if dtype], ids=str)
@pytest.mark.parametrize("external", [False, True])
def test_every_element_type_survives_a_file(tmp_path, dtype, external):
    numbers = np.arange(3 * 1999).reshape(1999, 3) % 3 % 2
    weight = (
        np.array(["é", "a\0b"], object)[numbers] if dtype.is_string() else (numbers + 1).astype(dtype.numpy())
    ).T
    model = me.Model()
    model.output(model.initializer(weight, "w"))
    model.save(tmp_path / "m.onnx", external_data=external)
    theirs = onnx.numpy_helper.to_array(onnx.load(tmp_path / "m.onnx").graph.initializer[0])
    for found in (theirs, me.load(tmp_path / "m.onnx").value("w").numpy()):
        assert found.dtype == weight.dtype and found.tolist() == weight.tolist()


def test_a_bfloat16_dlpack_tensor_is_shared(w):
    from modeleditor._graph.dlpack import header_of

    weight = w.astype(ml_dtypes.bfloat16).T

    class Foreign:
        def __dlpack__(self, **options):
            capsule = weight.view(np.uint16).__dlpack__()
            header_of(capsule).type_code = 4  # kDLBfloat
            return capsule

    found = me.Model().initializer(Foreign()).numpy()
    assert_array_equal(found, weight, strict=True)
    assert np.shares_memory(found, weight)


def test_forms_that_exporters_write_and_onnxs_inference_refuses():
    model = me.Model()
    signal = model.input("signal", np.float32, [1, 40])
    assert model.op.STFT(signal, 5, np.ones(20, np.float32), onesided=1).shape == (1, 5, 11, 2)
    assert model.op.Pad(signal, [1, 2], axes=np.int32([-1])).shape == (1, 43)


def test_scopes_prefix_names(w):
    model = me.Model()
    x = model.input("x", np.float32, [1, 4])
    with model.scope("encoder"), model.scope("dense"):
        y = model.op.MatMul(x, model.initializer(w, "w"), name="product")
    assert [y.producer.name, y.producer.inputs[1].name] == ["encoder/dense/product", "encoder/dense/w"]
    assert model.find(name="encoder/*") == [y.producer] and "/" not in (-y).name


def test_metadata_is_saved(layer):
    layer.description = "A layer"
    for index, holder in enumerate((layer, layer.node("add"), layer.value("biased"), layer.value("w"))):
        holder.metadata["key"] = str(index)
    loaded = me.load(layer.to_proto())
    holders = (loaded, loaded.node("add"), loaded.value("biased"), loaded.value("w"))
    assert [dict(holder.metadata) for holder in holders] == [{"key": str(index)} for index in range(4)]
    assert loaded.description == "A layer"


def test_a_custom_operator_takes_declared_types(refuses):
    model = me.Model()
    x, custom = model.input("x", np.float32, [2]), model.domain("org.example", 3)
    unknown = custom.Mystery(x, gain=2.5, taps=[1, 2], mode="fast")
    refuses(model, "give the output a dtype", lambda: model.output(unknown))
    model.output(-custom.Known(x, outputs=[me.TensorType(np.int32, [5])]), "y")
    loaded = me.load(model.to_proto())
    loaded.check()
    assert loaded.opsets["org.example"] == 3 and loaded.find("Known")[0].output.shape == (5,)
    assert loaded.find("Mystery")[0].attributes == {"gain": 2.5, "taps": (1, 2), "mode": "fast"}


def test_sequences_optionals_and_maps(run, x):
    model = me.Model()
    tensor = me.TensorType(np.float32, [3, 4])
    items = model.op.SequenceInsert(model.input("items", me.SequenceType(tensor)), x * 2)
    maybe = model.input("maybe", me.OptionalType(tensor))
    model.output(items[-1] + model.op.OptionalGetElement(maybe))
    scores = model.domain("ai.onnx.ml").ZipMap(items[0], classlabels_strings=list("abcd"))
    assert scores.type == me.SequenceType(me.MapType(str, me.TensorType(np.float32, [])))
    model.output(scores)
    table = model.input("table", me.MapType(np.int64, me.TensorType(np.float32, [])))
    model.output(model.domain("ai.onnx.ml").DictVectorizer(table, int64_vocabulary=[5, 7]), shape=[1, 2])
    total, maps, row = run(me.load(model.to_proto()), items=[x], maybe=x, table={7: 2.0})
    assert_allclose(total, 3 * x)
    assert maps[0]["a"] == -2 and row.tolist() == [[0, 2]]


def test_sparse_weights_stay_sparse(run, x):
    model = me.Model()
    weight = model.sparse_initializer([5.0, 6.0], [[0, 1], [2, 3]], [3, 4], "w")
    model.output(model.input("x", np.float32, [3, 4]) + weight)
    loaded = me.load(model.to_proto())
    assert loaded.to_proto() == model.to_proto() and not loaded.to_proto().graph.initializer
    assert_array_equal(run(loaded, checked=False, x=x)[0], x + loaded.value("w").numpy())
    assert loaded.value("w").numpy()[2, 3] == 6
    loaded.check()
    with pytest.raises(me.ModelError, match="outside its shape"):
        model.sparse_initializer([1.0], [12], [3, 4])


def test_operators_document_themselves():
    op = me.Model().op
    assert "Gemm" in dir(op) and "matrix multiplication" in op.Gemm.__doc__.lower()
    assert list(inspect.signature(op.Gemm).parameters)[:5] == ["A", "B", "C", "alpha", "beta"]


def test_copies_are_independent_even_of_a_long_chain():
    model = me.Model()
    value = model.input("x", np.float32, [2])
    for _ in range(2000):
        value = -value
    model.output(value, "y")
    for duplicate in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), me.from_ir(model.to_ir())):
        assert not me.diff(model, duplicate)
        duplicate.rename("y", "z")
    assert model.outputs[0].name == "y"


def test_conversion_with_onnx_ir_shares_weights(run, layer, x):
    layer.output(layer.initializer(["é"], "text"))
    exported = layer.to_ir()
    assert np.shares_memory(exported.graph.initializers["w"].const_value.numpy(), layer.value("w").numpy())
    assert_array_equal(run(ir.to_proto(exported), x=x)[0], run(layer, x=x)[0])
    back = me.from_ir(exported)
    assert np.shares_memory(back.value("w").numpy(), layer.value("w").numpy()) and not me.diff(layer, back)


def test_from_ir_settles_repeated_names(run, x):
    source = ir.val("v", ir.DataType.FLOAT, [3, 4])
    node = ir.node("Neg", [source], outputs=[ir.val("v")])
    last = ir.node("Abs", node.outputs, outputs=[ir.val("y", ir.DataType.FLOAT, [3, 4])])
    graph = ir.Graph([source], last.outputs, nodes=[last, node], opset_imports={"": 21})
    assert_array_equal(run(me.from_ir(ir.Model(graph, ir_version=10)), v=x)[0], abs(x))
