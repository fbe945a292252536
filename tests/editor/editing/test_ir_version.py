import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import modeleditor as me


def small(opset):
    model = me.Model(opset)
    model.output(model.input("x", np.float32, [2]) * model.initializer([2.0, 3.0], "w"), "y")
    return model


def call_a_function(model):
    model.output(model.function(lambda x: model.op.Sin(x), name="Wave")(model.inputs[0]), "z")


@pytest.mark.parametrize("version", [3, 4, 7, 12])
def test_the_version_that_is_set_is_saved(run, tmp_path, version):
    model = small(8)
    model.ir_version = version
    model.save(tmp_path / "m.onnx")
    assert me.load(tmp_path / "m.onnx").ir_version == model.to_proto().ir_version == version
    assert [value.name for value in model.to_proto().graph.input] == (["x", "w"] if version < 4 else ["x"])
    assert [value.name for value in model.inputs] == ["x"]
    assert_array_equal(run(model, x=np.ones(2, np.float32))[0], [2, 3])


NEEDS = [
    (4, "default of the input 'd'", lambda model: model.input("d", np.float32, [], default=1.0)),
    (4, "bfloat16", lambda model: model.input("h", ml_dtypes.bfloat16, [1])),
    (6, "sparse tensor 's'", lambda model: model.sparse_initializer([1.0], [0], [4], "s")),
    (8, "function 'Wave'", call_a_function),
    (8, "ai.onnx.ml opset 3", lambda model: model.domain("ai.onnx.ml").Binarizer(model.inputs[0])),
    (9, "opset 19", lambda model: model.convert_opset(19)),
    (10, "int4", lambda model: model.initializer(np.zeros(2, ml_dtypes.int4))),
]


@pytest.mark.parametrize(("needed", "cause", "edit"), NEEDS)
def test_an_edit_raises_the_version_and_then_holds_it_there(refuses, needed, cause, edit):
    model = small(8)
    model.ir_version = 3
    edit(model)
    assert model.ir_version == needed and "w" not in [value.name for value in model.to_proto().graph.input]
    refuses(model, f"{cause}.* needs {needed}", lambda: setattr(model, "ir_version", needed - 1))


@pytest.mark.parametrize("version", [2, 99, "7", 7.0])
def test_a_version_that_does_not_exist_is_refused(refuses, version):
    model = small(8)
    refuses(model, "must be from 3", lambda: setattr(model, "ir_version", version))


@pytest.mark.parametrize(("opset", "version"), [(19, 9), (17, 8), (13, 7), (11, 6), (10, 5), (9, 4), (7, 3)])
def test_the_version_falls_with_the_opset(run, opset, version):
    model = small(23)
    call_a_function(model)
    model.convert_opset(opset)
    assert model.to_proto().ir_version == version
    assert bool(model.to_proto().functions) == ("local" in model.opsets) and (
        version >= 8 or model.find("Sin")
    )
    assert_array_equal(run(model, x=np.ones(2, np.float32))[0], [2, 3])


def test_a_function_is_inlined_only_if_nothing_else_is_in_the_way():
    model = small(15)
    call_a_function(model)
    pinned = model.copy()
    pinned.initializer(np.zeros(2, ml_dtypes.int4))
    for each in (model, pinned):
        each.convert_opset(13)
    assert (model.ir_version, len(model.to_proto().functions)) == (7, 0)
    assert (pinned.ir_version, len(pinned.to_proto().functions)) == (10, 1)


def test_a_loaded_model_keeps_its_version():
    model = me.load(small(13).to_proto())
    model.convert_opset(13)
    model.convert_opset(17)
    assert model.ir_version == 10
