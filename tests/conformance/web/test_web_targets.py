"""The browser targets, in real Chromium."""

import contextlib
import importlib.util
import os
import shutil
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx.parser
import psutil
import pytest

from modeleditor_conformance._cases.trial import Trial, Variation
from modeleditor_conformance._findings.examining import Subject, examine
from modeleditor_conformance._findings.findings import describe
from modeleditor_conformance._targets import open_target
from modeleditor_conformance._targets.backends.web.installation import PINNED_VERSION, prepare
from modeleditor_runtime.internal import find_browser

pytestmark = pytest.mark.skipif(
    not (importlib.util.find_spec("playwright") and find_browser() and shutil.which("npm")),
    reason="needs playwright, chromium and npm",
)

X = np.float32([[1, -2], [3, 4]])


def parse(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {graph}')


NEGATE = parse("(float[N,2] x) => (float[N,2] y) { y = Neg(x) }")


@pytest.fixture(scope="module")
def targets():
    with contextlib.ExitStack() as stack:
        opened = {}

        def get(spec):
            if spec not in opened:
                opened[spec] = stack.enter_context(open_target(spec))
            return opened[spec]

        yield get


@pytest.fixture(params=["web-wasm", "web-webgpu", "web-webgpu[build=native]"])
def target(request, targets):
    return targets(request.param)


@pytest.fixture(params=["web-webgpu", "web-webgpu[build=native]"])
def gpu(request, targets):
    return targets(request.param)


@pytest.fixture
def wasm(targets):
    return targets("web-wasm")


@pytest.mark.parametrize("storage", ["inline", "mounted", "fed"])
def test_computes_with_weights_wherever_they_live(target, storage):
    model = parse("(float[2,2] x) => (float[2,2] y, float[2,2] a) { a = MatMul(x, w) y = Relu(a) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([[1, 2], [3, 4]]), "w"))
    outcome = target.run(model, {"x": X}, Variation(storage=storage))
    assert (outcome.verdict, outcome.variation.storage) == (None, storage)
    assert [output.tolist() for output in outcome.outputs] == [[[0, 0], [15, 22]], [[-5, -6], [15, 22]]]


def test_each_build_uses_its_own_provider(targets):
    for spec, provider in [("web-webgpu", "Js"), ("web-webgpu[build=native]", "WebGpu")]:
        target = targets(spec)
        assert [node.provider for node in target.run(NEGATE, {"x": X}).placement] == [
            f"{provider}ExecutionProvider"
        ]
        assert target.arithmetic == "wgsl"
        assert target.info["adapter"]


@pytest.mark.parametrize(
    "array",
    [
        np.float32([np.nan, -np.inf, -0.0, 1e-45]),
        np.float16([np.nan, 65504, -0.0]),
        np.float64([1 + 2**-52]),
        np.int64([-(2**63), 2**53 + 1]),
        np.uint64([2**64 - 1]),
        np.array([[True], [False]]),
        np.array(7, np.int8),
        np.zeros((2, 0, 3), np.float32),
        np.array(["", "<b>é\U0001f600"], object),
    ],
    ids=lambda array: f"{array.dtype}{list(array.shape)}",
)
def test_values_cross_the_page_unchanged(wasm, array):
    element_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    model = parse("(uint8[1] odd, float x) => (uint8[1] odd, float x) {}")
    for values in (model.graph.input, model.graph.output):
        values[1].CopyFrom(onnx.helper.make_tensor_value_info("x", element_type, array.shape))
    outcome = wasm.run(model, {"odd": np.uint8([9]), "x": array})
    assert outcome.verdict is None, outcome.message
    assert onnx.numpy_helper.from_array(outcome.outputs[1]) == onnx.numpy_helper.from_array(array)


def test_four_bit_inputs_are_packed(wasm):
    model = parse("(int4[3] x) => (float[3] y) <float scale = {2}> { y = DequantizeLinear(x, scale) }")
    assert wasm.run(model, {"x": np.array([-8, 7, 3], ml_dtypes.int4)}).outputs[0].tolist() == [-16, 14, 6]


def test_cpu_fallback_is_no_pass(gpu):
    for body in ("y = Det(x)", "a = Neg(x) y = Det(a)"):
        outcome = gpu.run(parse(f"(float[2,2] x) => (float y) {{ {body} }}"), {"x": X})
        assert (outcome.verdict, outcome.message) == ("fell_back", "Det ran on CPUExecutionProvider")


def test_shape_arithmetic_is_no_fallback(gpu):
    model = parse("(float[N,2] x) => (float[N,2] y) { s = Shape(x) a = Neg(x) y = Reshape(a, s) }")
    assert gpu.run(model, {"x": X}, Variation(optimization="none")).verdict is None


def test_float16_is_computed_or_declined(gpu):
    """Without shader-f16, the JavaScript build returns zeros and throws nothing."""
    model = parse("(float16[2,2] x) => (float16[2,2] y) { y = Neg(x) }")
    feeds = {"x": X.astype(np.float16)}
    outcome = gpu.run(model, feeds)
    if gpu.info["shader-f16"] == "yes":
        assert outcome.outputs[0].tolist() == (-X).tolist()
    else:
        assert outcome.verdict in ("unsupported", "fell_back")
        # The second time, the shader comes from a cache and the browser no longer says why it is bad.
        again = gpu.run(model, feeds)
        assert (again.verdict, again.message) == (outcome.verdict, outcome.message)


def test_limits_are_unsupported(target):
    for graph, feed in [
        ("(int16[2,2] x) => (int16[2,2] y) { y = Relu(x) }", X.astype(np.int16)),
        ("(bfloat16[2,2] x) => (bfloat16[2,2] y) { y = Identity(x) }", X.astype(ml_dtypes.bfloat16)),
        ("(float[2,2] x) => (seq(float[2,2]) y) { y = SequenceConstruct(x) }", X),
    ]:
        outcome = target.run(parse(graph), {"x": feed})
        assert outcome.verdict == "unsupported", outcome.message


def test_the_page_outlives_an_error(target):
    starts = target.starts
    model = parse("(float[N,2] x) => (float[3,2] y) <float[3,2] w = {1,2,3,4,5,6}> { y = Add(x, w) }")
    assert target.run(model, {"x": X}).verdict == "error"
    assert target.run(NEGATE, {"x": X}).outputs[0].tolist() == (-X).tolist()
    assert target.starts == starts


@pytest.mark.parametrize("warmup", [False, True])
def test_an_error_that_breaks_the_library_is_not_blamed_on_later_cases(targets, warmup):
    """After throwing on this attribute, the JavaScript build fails every run until it is loaded again."""
    target = targets("web-webgpu")
    model = parse(
        "(float[1,1,2,2] x) => (float[1,1,1,1] y) { y = MaxPool<kernel_shape = [2,2], storage_order = 1>(x) }"
    )
    outcome = target.run(model, {"x": X[None, None]}, Variation(warmup=warmup))
    assert "column major" in outcome.message
    assert target.run(NEGATE, {"x": X}).verdict is None


@pytest.mark.parametrize(("spec", "storage"), [("web-wasm", "inline"), ("web-webgpu", "mounted")])
def test_a_reproducer_runs_in_the_browser_without_this_package(targets, tmp_path, spec, storage):
    model = parse("(float[2,2] x) => (float[2,2] y) { y = Sub(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2]), "w"))
    passed = examine(targets(spec), Subject(Trial(model, {"x": X}, Variation(storage=storage))))
    script = describe(targets(spec), passed, "Sub").script
    assert "import modeleditor" not in script

    def run(text):
        environment = os.environ | {"ORT_WEB_DIST": str(prepare(PINNED_VERSION, None))}
        (tmp_path / "reproduce.py").write_text(text)
        command = [sys.executable, "reproduce.py"]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120
        )

    # The script compares with the difference, so a model that adds shows what the browser computed.
    assert "is 2.0, not 0.0" in run(script.replace("= Sub", "= Add")).stderr


@pytest.mark.parametrize(("spec", "process_type"), [("web-wasm", "renderer"), ("web-webgpu", "gpu-process")])
def test_a_dead_page_or_device_is_a_crash_and_the_run_goes_on(targets, spec, process_type):
    target = targets(spec)
    descendants = psutil.Process(target._process.pid).children(recursive=True)
    for process in descendants:
        with contextlib.suppress(psutil.NoSuchProcess):
            if f"--type={process_type}" in " ".join(process.cmdline()):
                process.kill()
    outcome = target.run(NEGATE, {"x": X})
    assert outcome.verdict == "crash", outcome.message
    assert target.run(NEGATE, {"x": X}).outputs[0].tolist() == (-X).tolist()


@pytest.mark.slow
def test_a_hung_page_is_a_timeout_and_leaves_no_process():
    endless = parse(
        """(float[2,2] x) => (float[2,2] y) <bool yes = {1}> {
            y = Loop("", yes, x) <body = b (int64 i, bool c, float[2,2] v) => (bool d, float[2,2] w) {
                d = Identity(c) w = Neg(v) }> }"""
    )
    with open_target("web-wasm", timeout=3) as target:
        descendants = psutil.Process(target._process.pid).children(recursive=True)
        assert target.run(endless, {"x": X}).verdict == "timeout"
        _, alive = psutil.wait_procs(descendants, timeout=20)
        assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
        assert target.run(NEGATE, {"x": X}).verdict is None
