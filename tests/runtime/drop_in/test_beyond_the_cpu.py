"""The parts of onnxruntime's interface that its CPU package cannot show: devices, compiling and bad input."""

import gc
import json
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from small_models import WEIGHTS, X, linear, one_node, with_float64_middle

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_runtime import _environment
from modeleditor_runtime._interface import seeding

GPU, HOST = "WebGpuExecutionProvider", rt.OrtDevice.make("cpu", 0)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def on_gpu():
    options = rt.SessionOptions()
    options.add_provider_for_devices([d for d in rt.get_ep_devices() if d.ep_name == GPU], {})
    return options


def test_a_device_gives_its_provider_and_its_memory(on_gpu):
    session = rt.InferenceSession(linear(), on_gpu)
    (device,), (info,) = session.get_input_epdevices(), session.get_input_memory_infos()
    assert device.ep_name == GPU and info == device.memory_info(rt.OrtDeviceMemoryType.DEFAULT)
    x = rt.OrtValue.ortvalue_from_shape_and_type(X.shape, np.float32, memory_info=info)
    rt.copy_tensors([rt.OrtValue.ortvalue_from_numpy(X)], [x])
    assert x.location == "gpu-buffer"
    np.testing.assert_array_equal(session.run(["y"], {"x": x})[0], X @ WEIGHTS)
    with pytest.warns(rt.FallbackWarning):
        parts = rt.InferenceSession(with_float64_middle(), on_gpu).get_provider_graph_assignment_info()
    assert [part.ep_name for part in parts] == [GPU, "CPUExecutionProvider", GPU]
    assert "root" in [node.name for node in parts[1].get_nodes()]


def test_compiling_to_a_file_to_bytes_and_through_functions(on_gpu):
    linear().save("m.onnx")
    rt.ModelCompiler(on_gpu, "m.onnx").compile_to_file()
    assert sorted(path.name for path in Path().iterdir()) == ["m.onnx", "m_ctx.onnx", "m_ctx_webgpu.bin"]
    sessions = [rt.InferenceSession("m_ctx.onnx", on_gpu)]
    sessions.append(rt.InferenceSession(rt.ModelCompiler(on_gpu, "m.onnx", True).compile_to_bytes(), on_gpu))
    compiler, store = rt.ModelCompiler(on_gpu, "m.onnx"), {}
    with pytest.raises(rt.InvalidArgument, match="nowhere to go"):
        compiler.compile_to_bytes()
    compiler.set_ep_context_binary_information(".", "named.onnx")
    compiler.compile_to_bytes()
    assert Path("named_webgpu.bin").exists()
    compiler.set_ep_context_data_write_func(lambda name, data: store.update({name: data.read()}))
    model = compiler.compile_to_bytes()

    def read(name, buffer):
        buffer.allocate(len(store[name]))
        buffer.write(store[name])

    on_gpu.set_ep_context_data_read_func(read, 1 << 24)
    for session in [*sessions, rt.InferenceSession(model, on_gpu)]:
        assert [entry.op_type for entry in session.placement()] == ["EPContext"]
        np.testing.assert_array_equal(session.run(["y"], {"x": X})[0], X @ WEIGHTS)
    on_gpu.set_ep_context_data_read_func(read, 10)
    with pytest.raises(rt.InvalidArgument, match="at most 10"):
        rt.InferenceSession(model, on_gpu)


def test_a_compiled_models_initializers_go_where_they_are_asked():
    def locate(name, value, _):
        if name == "w":
            Path("mine.bin").write_bytes(b"skip" + value.numpy().tobytes())
            return rt.OrtExternalInitializerInfo("mine.bin", 4, value.tensor_size_in_bytes())

    ways = {
        "w.bin": {"external_initializers_file_path": "w.bin", "external_initializers_size_threshold": 64},
        "mine.bin": {"get_initializer_location_func": locate},
    }
    for file, keywords in ways.items():
        rt.ModelCompiler(rt.SessionOptions(), linear(), **keywords).compile_to_file("out.onnx")
        tensors = onnx.load("out.onnx", load_external_data=False).graph.initializer
        assert {t.name: t.external_data[0].value for t in tensors if t.external_data} == {"w": file}
        np.testing.assert_array_equal(rt.InferenceSession("out.onnx").run(["y"], {"x": X})[0], X @ WEIGHTS)


@pytest.mark.parametrize(
    ("output", "data"),
    [
        ("m.onnx", None),
        ("w.bin", None),
        ("out.onnx", "w.bin"),
        ("out.onnx", "out.onnx"),
        ("out.onnx", "../w"),
    ],
)
def test_compiling_destroys_nothing(output, data):
    linear(np.ones((4, 256), np.float32)).save("m.onnx", external_data="w.bin")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(rt.InvalidArgument, match=r"input model|of its own"):
        rt.ModelCompiler(rt.SessionOptions(), "m.onnx", False, data).compile_to_file(output)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_sparse_tensors_are_fed(open_session, provider):
    session, values = open_session(one_node("Neg", shape=[2, 3]), provider), np.float32([1, 2])
    coo, csr = rt.SparseTensor.sparse_coo_from_numpy, rt.SparseTensor.sparse_csr_from_numpy
    for tensor in (
        coo([2, 3], values, [1, 5], HOST),
        rt.OrtValue.ort_value_from_sparse_tensor(coo([2, 3], values, [[0, 1], [1, 2]], HOST)),
        csr([2, 3], values, [1, 2], [0, 1, 2], HOST),
    ):
        assert session.run(None, {"x": tensor})[0].tolist() == [[0, -1, 0], [0, 0, -2]]
    for make, *indices in [
        (coo, [1, 6]),
        (coo, [-1, 2]),
        (coo, [1]),
        (coo, [0.5, 1]),
        (csr, [1, 2], [0, 2, 1]),
    ]:
        with pytest.raises(rt.InvalidArgument, match="indices"):
            make([2, 3], values, *indices, HOST)


def test_an_adapter_keeps_its_types_and_a_cut_file_is_named():
    arrays = {"half": X.astype(ml_dtypes.bfloat16).T, "none": X[:0], "one": np.array(7)}
    adapter, path = rt.AdapterFormat(), Path("a.onnx_adapter")
    adapter.set_parameters({name: rt.OrtValue.ortvalue_from_numpy(array) for name, array in arrays.items()})
    adapter.export_adapter(path)
    read = rt.AdapterFormat.read_adapter(path).get_parameters()
    for name, array in arrays.items():
        np.testing.assert_array_equal(read[name].numpy(), array, strict=True)
    whole = path.read_bytes()
    for length in range(len(whole) - 8):
        path.write_bytes(whole[:length])
        with pytest.raises(rt.InvalidArgument, match=r"a\.onnx_adapter"):
            rt.LoraAdapter().Load(path)


def test_a_seed_repeats_the_draws(open_session, provider, monkeypatch):
    monkeypatch.setattr(seeding, "_seeds", None)
    model = me.Model()
    for name in "ab":
        model.output(model.op.RandomUniform(shape=[4]), name)
    draws = []
    for seed in (1, 1, 2):
        rt.set_seed(seed)
        draws.append([x.tolist() for x in open_session(model, provider).run(None, {})])
    assert draws[0] == draws[1] != draws[2] and draws[0][0] != draws[0][1]


def test_global_threads_and_the_log_callback(monkeypatch):
    monkeypatch.setattr(_environment, "_global_threads", 0)
    rt.set_global_thread_pool_sizes(3)
    lines, options = [], rt.SessionOptions(use_per_session_threads=False, log_severity_level=1, logid="mine")
    rt.set_default_logger_callback(lambda *line: lines.append(line))
    try:
        assert rt.InferenceSession(one_node("Neg"), options).describe_providers()["cpu"]["threads"] == "3"
    finally:
        rt.set_default_logger_callback(None)
    assert lines == [(1, "modeleditor_runtime", "mine", "", "1 nodes in 1 steps")]


def test_a_profile_is_written_when_its_session_ends():
    rt.InferenceSession(one_node("Neg"), rt.SessionOptions(enable_profiling=True)).run(None, {"x": [1]})
    gc.collect()
    (path,) = Path().iterdir()
    assert "model_run" in [event["name"] for event in json.loads(path.read_bytes())]
