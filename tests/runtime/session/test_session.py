import asyncio
import json
import queue
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from small_models import WEIGHTS, X, linear, one_node

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_runtime import backend


def test_metadata_keeps_symbolic_dimensions():
    proto = linear().to_proto()
    onnx.helper.set_model_props(proto, {"licence": "MIT"})
    session = rt.InferenceSession(proto.SerializeToString())
    assert session.get_inputs() == [rt.NodeArg("x", "tensor(float)", ["batch", 4])]
    assert session.get_outputs()[1] == rt.NodeArg("z", "tensor(float)", ["batch", 8])
    assert session.get_modelmeta().custom_metadata_map == {"licence": "MIT"}


@pytest.mark.parametrize(
    ("names", "feeds", "error", "message"),
    [
        (None, {}, ValueError, r"\['x'\] are missing"),
        (None, {"x": X, "q": X}, rt.InvalidArgument, "no input 'q'"),
        (None, {"x": X.astype(np.float64)}, rt.InvalidArgument, "'x' must be float32, not float64"),
        (None, {"x": X.T}, rt.InvalidArgument, r"shape \[\?, 4\], not \[4, 3\]"),
        (None, {"x": [[1, 2], [3]]}, rt.InvalidArgument, "'x' is not a tensor"),
        (["product"], {"x": X}, rt.InvalidArgument, "no output 'product'"),
    ],
)
def test_bad_calls_name_their_cause(names, feeds, error, message):
    with pytest.raises(error, match=message):
        rt.InferenceSession(linear()).run(names, feeds)


def test_bad_models_name_their_cause(tmp_path):
    with pytest.raises(rt.NoSuchFile, match="absent"):
        rt.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(rt.InvalidProtobuf):
        rt.InferenceSession(b"not a model")
    header = '<ir_version: 10, opset_import: ["": 21, "mine": 1]> g (float[3] a, float[4] b) => (float[] y)'
    with pytest.raises(rt.InvalidGraph, match="Add"):
        rt.InferenceSession(onnx.parser.parse_model(header + "{ y = Add(a, b) }"))
    with pytest.raises(rt.Unsupported, match="Magic"):
        rt.InferenceSession(onnx.parser.parse_model(header + "{ y = mine.Magic(a, b) }"))


def test_lists_strides_and_repeated_names(open_session, provider):
    session = open_session(linear(), provider)
    for x in (X.tolist(), np.asfortranarray(X), rt.OrtValue.ortvalue_from_numpy(X)):
        np.testing.assert_array_equal(
            session.run(["z", "y", "z"], {"x": x}), [X @ WEIGHTS + i for i in (1, 0, 1)]
        )


def test_results_share_memory_with_nothing(open_session, provider):
    text = """<ir_version: 10, opset_import: ["": 21]> g (float[2] x) => (float[2] x, float[2] a, float[2] c)
        { a = Identity(x)  c = Constant<value_floats = [1.0, 2.0]>() }"""
    session, x = open_session(onnx.parser.parse_model(text), provider), np.float32([5, 6])
    for result in session.run(None, {"x": x}):
        result[:] = 0
    assert np.array(session.run(None, {"x": x})).tolist() == [[5, 6], [5, 6], [1, 2]]


def test_free_dimension_override_is_enforced():
    options = rt.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    session = rt.InferenceSession(linear(), options)
    assert session.get_outputs()[0].shape == [2, 8]
    with pytest.raises(rt.InvalidArgument, match=r"\[2, 4\]"):
        session.run(None, {"x": X})


def test_terminate_stops_an_endless_loop(open_session, provider):
    text = """<ir_version: 10, opset_import: ["": 21]> g (bool go, float[1] x) => (float[1] y) {
        y = Loop("", go, x) <body = b (int64 i, bool c, float[1] s) => (bool d, float[1] t) {
            d = Identity(c) t = Neg(s) }> }"""
    session, options = open_session(onnx.parser.parse_model(text), provider), rt.RunOptions()
    threading.Timer(0.1, setattr, (options, "terminate", True)).start()
    with pytest.raises(rt.Fail, match="terminate"):
        session.run(None, {"go": np.array(True), "x": [1]}, options)
    assert session.run(None, {"go": np.array(False), "x": [1]})[0].tolist() == [1]


def test_asynchronous_runs(open_session, provider):
    session, calls = open_session(linear(), provider), queue.Queue()
    session.run_async(["y"], {"x": X}, lambda *arguments: calls.put(arguments), "tag")
    outputs, tag, error = calls.get(timeout=60)
    assert (outputs[0].tolist(), tag, error) == ((X @ WEIGHTS).tolist(), "tag", "")
    session.run_async(["y"], {}, lambda *arguments: calls.put(arguments), None)
    assert "missing" in calls.get(timeout=60)[2]
    np.testing.assert_array_equal(asyncio.run(session.arun(["y"], {"x": X}))[0], X @ WEIGHTS)


def test_eight_threads_on_one_session(open_session, provider):
    session = open_session(linear(), provider)

    def work(seed):
        random = np.random.default_rng(seed)
        for _ in range(40):
            x = random.integers(0, 9, (random.integers(1, 6), 4)).astype(np.float32)
            np.testing.assert_array_equal(session.run(["z"], {"x": x})[0], x @ WEIGHTS + 1)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_profile_is_a_chrome_trace(open_session, provider, tmp_path):
    session = open_session(
        one_node("Exp"), provider, enable_profiling=True, profile_file_prefix=str(tmp_path / "p")
    )
    session.run(None, {"x": [1]})
    events = {event["name"]: event for event in json.loads(Path(session.end_profiling()).read_text())}
    assert {"session_initialization", "model_run"} <= events.keys()
    assert events["only_kernel_time"]["args"]["op_name"] == "Exp"
    assert session.end_profiling() == ""


def test_verbose_log_lists_the_placement(open_session, caplog):
    logger = rt._log._logger
    logger.addHandler(caplog.handler)
    try:
        open_session(one_node("Exp"))
        assert not caplog.text
        open_session(one_node("Exp"), log_severity_level=0)
        assert "Exp 'only' on cpu" in caplog.text
    finally:
        logger.removeHandler(caplog.handler)


def test_editing_a_model_leaves_its_session_alone():
    model = me.Model(opset=21)
    x = model.input("x", np.float32, [1])
    model.output(x + 1)
    session = rt.InferenceSession(model)
    model.output(x + 2)
    assert len(session.run(None, {"x": [1]})) == 1


@pytest.mark.parametrize("device", ["CPU", "WEBGPU"])
def test_onnx_backend(device):
    assert backend.supports_device(device) and not backend.supports_device("CUDA")
    assert (
        backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [X], device)["y"].tolist()
        == (-X).tolist()
    )
    assert backend.is_compatible(one_node("Exp", np.float64).to_proto(), device) == (device == "CPU")


def test_standing_in_for_onnxruntime(tmp_path):
    one_node("Neg").save(tmp_path / "m.onnx")
    program = """
import modeleditor_runtime as rt
rt.stand_in_for_onnxruntime("webgpu")
import onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
session = ort.InferenceSession("m.onnx", providers=["CPUExecutionProvider"])
print(session.placement()[0].provider, session.run(None, {"x": [2]})[0])
print(InvalidArgument is rt.InvalidArgument)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed.split() == ["webgpu", "[-2.]", "True"]


def test_functions_keep_their_attributes_for_every_program_of_a_session(open_session, provider):
    text = """<ir_version: 10, opset_import: ["": 21, "local": 1]>
        g (float[1] x, float[1] w) => (float[1] y) <float[1] w = {1}> { s = Add(x, w) y = local.Leak(s) }
        <domain: "local", opset_import: ["": 21]> Leak (a) => (b) { b = LeakyRelu <alpha = 0.5> (a) }"""
    session, x = open_session(onnx.parser.parse_model(text), provider), np.float32([-5])
    assert session.run(None, {"x": x})[0] == -2
    assert session.run(None, {"x": x, "w": np.float32([3])})[0] == -1
    session.update_initializer("w", np.float32([-1]))
    assert session.run(None, {"x": x})[0] == -3
