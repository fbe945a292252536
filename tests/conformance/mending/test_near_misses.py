"""Requests that look ordinary, where `simplify` must neither lose anything nor blame the wrong party."""

import numpy as np
import onnx.parser
import pytest
from click.testing import CliRunner

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_conformance import ConformanceError, simplify
from modeleditor_conformance._cli import main


def parsed(text):
    return me.load(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> g {text}'))


def test_no_model_is_written_over_anothers_weights(tmp_path):
    model, data = me.Model(), tmp_path / "m.onnx.data"
    model.output(model.input("x", np.float32, [1024]) * np.arange(1024, dtype=np.float32))
    model.save(tmp_path / "m.onnx", external_data=True)
    before, options = data.read_bytes(), rt.SessionOptions(optimized_model_filepath=str(data))
    with pytest.raises(rt.Fail, match=r"m\.onnx keeps its data there"):
        rt.InferenceSession(tmp_path / "m.onnx", options)
    with pytest.raises(me.ModelFileError, match=r"m\.onnx keeps its data there"):
        model.save(data)
    assert data.read_bytes() == before


def test_a_length_with_a_table_of_positions_is_not_taken_for_a_batch():
    model = me.Model(opset=20)
    x, table = model.input("x", np.float32, [1, 4]), model.initializer(np.arange(16, dtype=np.float32))
    model.output(x + model.op.Slice(table, [0], model.op.Shape(x, start=1)), "y")
    done = simplify(model, free={("x", 1): "length"})
    assert "not a batch axis" in done.unverified[0]
    assert rt.InferenceSession(done.model).run(None, {"x": [[1] * 6]})[0].tolist() == [[1, 2, 3, 4, 5, 6]]


@pytest.mark.parametrize("step", [1, -1])
def test_a_batch_and_a_length_are_freed_in_either_order(step):
    model = parsed("""(float[1, 5, 8] x) => (float[1, 5, 2, 4] y) <int64[4] heads = {1, 5, 2, 4}> {
        mixed = Softmax<axis = 1>(x)  y = Reshape(mixed, heads) }""")
    model.free_dimensions(dict([(("x", 0), "batch"), (("x", 1), "length")][::step]))
    (y,) = rt.InferenceSession(model).run(None, {"x": np.zeros((3, 4, 8), np.float32)})
    np.testing.assert_array_equal(y, np.full((3, 4, 2, 4), 0.25))


def test_a_float_is_not_spelt_as_text_ahead_of_the_run():
    model = parsed("() => (string y) <float c = {100}> { y = Cast<to = 8>(c) }")
    assert [node.op_type for node in simplify(model).model.nodes] == ["Cast"]


def test_sizes_that_make_no_sense_are_the_callers_mistake(tmp_path):
    model = parsed("""(float[n, 4] x) => (float[5, 4] y) <int64[2] five = {5, 4}> { y = Reshape(x, five) }""")
    with pytest.raises((ConformanceError, me.ModelError), match="Reshape"):
        simplify(model, dims={"n": 7})
    with pytest.raises(me.ModelError, match="a size, not a name"):
        model.rename_dimension("n", "1")
    model.save(path := tmp_path / "m.onnx")
    result = CliRunner().invoke(
        main, ["simplify", str(path), "--out", str(path), "--dim", "n=5", "--dim", "n=1"]
    )
    assert (result.exit_code, "two sizes" in result.output) == (2, True)
