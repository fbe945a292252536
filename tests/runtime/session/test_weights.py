import gc
import weakref

import numpy as np
import onnx
import pytest
from small_models import WEIGHTS, X, linear

import modeleditor as me
import modeleditor_runtime as rt

GEMM_ROWS = [list(range(340, 481, 20)), list(range(596, 961, 52)), list(range(592, 929, 48))]


def gemm():
    model = me.Model(opset=18)
    weights = model.initializer(WEIGHTS.copy(), name="w")
    model.output(model.op.Gemm(model.input("x", np.float32, [3, 4]), weights, alpha=2.0), name="y")
    return model


def conv():
    model = me.Model(opset=18)
    weights = model.initializer(np.arange(54, dtype=np.float32).reshape(3, 2, 3, 3) - 20, name="w")
    model.output(model.op.Conv(model.input("x", np.float32, [1, 2, 5, 5]), weights), name="y")
    return model


def session_that_outlives_its_model(build, by_reference, open_session, provider):
    model = build()
    session = open_session(model.to_proto(by_reference=True) if by_reference else model, provider)
    del model
    gc.collect()
    litter = [np.full(size, np.nan, np.float32) for size in (32, 54) * 100]
    return session, litter


@pytest.mark.parametrize("by_reference", [False, True])
def test_gemm_with_weights_in_memory(open_session, provider, by_reference):
    session, _ = session_that_outlives_its_model(gemm, by_reference, open_session, provider)
    assert session.run(None, {"x": X})[0].tolist() == GEMM_ROWS


@pytest.mark.parametrize("by_reference", [False, True])
def test_conv_with_weights_in_memory(open_session, provider, by_reference):
    session, _ = session_that_outlives_its_model(conv, by_reference, open_session, provider)
    x = np.arange(50, dtype=np.float32).reshape(1, 2, 5, 5)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    expected = np.einsum("ncyxij,ocij->noyx", windows, np.arange(54).reshape(3, 2, 3, 3) - 20)
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], expected)


def test_markers_resolve_only_in_a_proto_with_a_live_buffer(tmp_path):
    model = gemm()
    proto = model.to_proto(by_reference=True)
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    for source in (proto.SerializeToString(), tmp_path / "m.onnx"):
        with pytest.raises(rt.Error, match="'w'"):
            rt.InferenceSession(source)
    for key in ("offset", "length"):
        forged = onnx.ModelProto.FromString(proto.SerializeToString())
        (entry,) = (entry for entry in forged.graph.initializer[0].external_data if entry.key == key)
        entry.value = str(int(entry.value) + 4)
        with pytest.raises(rt.Error, match="'w'"):
            rt.InferenceSession(forged)


def test_closing_lets_go_of_the_weights(open_session, provider):
    weights = WEIGHTS.copy()
    alive = weakref.ref(weights)
    with open_session(linear(weights), provider) as session:
        session.run(None, {"x": X})
    del weights
    gc.collect()
    assert alive() is None
    with pytest.raises(rt.Fail, match="closed"):
        session.run(None, {"x": X})


def test_update_initializer(open_session, provider):
    model = linear()
    session, other = open_session(model, provider), open_session(model, provider)
    session.update_initializer("w", 2 * WEIGHTS)
    with pytest.raises(rt.InvalidArgument, match="'w'"):
        session.update_initializer("w", WEIGHTS.astype(np.float64))
    with pytest.raises(rt.InvalidArgument, match="'v'"):
        session.update_initializer("v", WEIGHTS)
    np.testing.assert_array_equal(session.run(["y"], {"x": X})[0], 2 * X @ WEIGHTS)
    np.testing.assert_array_equal(other.run(["y"], {"x": X})[0], X @ WEIGHTS)


def test_overridable_initializer(open_session, provider):
    model = me.Model(opset=21)
    gain = model.input("gain", np.float32, [1], default=np.float32([2]))
    model.output(model.input("x", np.float32, [2]) * (gain + 1))
    session = open_session(model, provider)
    assert [
        [a.name for a in args] for args in (session.get_inputs(), session.get_overridable_initializers())
    ] == [["x"], ["gain"]]
    assert session.run(None, {"x": [1, 2], "gain": [4]})[0].tolist() == [5, 10]
    assert session.run(None, {"x": [1, 2]})[0].tolist() == [3, 6]


@pytest.mark.parametrize("way", ["buffer", "path", "files_in_memory", "initializers", "folder", "shared"])
def test_external_data_from_elsewhere(tmp_path, provider, way):
    weights = np.arange(4096, dtype=np.float32).reshape(4, 1024)
    linear(weights).save(tmp_path / "m.onnx", external_data="w.bin")
    data, options = (tmp_path / "w.bin").read_bytes(), rt.SessionOptions()
    if way == "buffer":
        options.mount_external_data("w.bin", data)
    elif way == "path":
        options.mount_external_data("w.bin", tmp_path / "w.bin")
    elif way == "files_in_memory":
        options.add_external_initializers_from_files_in_memory(["./w.bin"], [data], [len(data)])
    elif way == "initializers":
        options.add_external_initializers(["w"], [rt.OrtValue.ortvalue_from_numpy(weights)])
    else:
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(tmp_path)
        )
        if way == "shared":
            weights = weights + 1
            options.add_initializer("w", rt.OrtValue.ortvalue_from_numpy(weights))
    session = rt.InferenceSession((tmp_path / "m.onnx").read_bytes(), options, [provider])
    np.testing.assert_array_equal(session.run(["y"], {"x": X})[0], X @ weights)
