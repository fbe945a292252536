import numpy as np
import onnx
import pytest
from small_models import WEIGHTS, X, linear, one_node, with_float64_middle

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_runtime import providers


class Copying(providers.Executable):
    def run(self, inputs, keep_on_device, context):
        return [np.array(providers.on_host(inputs[0]))]


@providers.register_provider
class Careless(providers.Provider):
    """Claims Abs, and forgets about negative numbers."""

    name, onnxruntime_name = "careless", "CarelessExecutionProvider"

    def __init__(self, options):
        super().__init__(options)
        if options.get("unplugged"):
            raise rt.ProviderUnavailable("it is unplugged")

    def decline(self, node):
        return None if node.op_type == "Abs" else "only Abs"

    def compile(self, partition):
        return Copying()


def test_the_default_is_the_environment_or_the_cpu(monkeypatch):
    monkeypatch.delenv("MODELEDITOR_PROVIDER", raising=False)
    assert rt.InferenceSession(linear()).get_providers() == ["CPUExecutionProvider"]
    monkeypatch.setenv("MODELEDITOR_PROVIDER", "webgpu")
    assert rt.InferenceSession(linear()).get_providers() == [
        "WebGpuExecutionProvider",
        "CPUExecutionProvider",
    ]


def test_auto_takes_only_a_hardware_adapter():
    session = rt.InferenceSession(linear(), providers=["auto"])
    assert session.placement()[0].provider == {"GPU": "webgpu", "CPU": "cpu"}[rt.get_device()]


def test_fallback_is_told_once_or_refused(open_session):
    with pytest.warns(rt.FallbackWarning, match="'root'") as caught:
        session = rt.InferenceSession(with_float64_middle(), providers=["webgpu"])
    assert len(caught) == 1
    placed = {entry.node: entry for entry in session.placement()}
    assert (placed["before"].provider, placed["root"].provider, placed["root"].fell_back) == (
        "webgpu",
        "cpu",
        True,
    )
    assert "float64" in placed["root"].reason
    assert session.run(None, {"x": [-4, -9]})[0].tolist() == [-2, -3]
    with pytest.raises(rt.FallbackDisabled, match="'root'"):
        open_session(with_float64_middle(), "webgpu")


def test_shape_arithmetic_is_no_fallback(open_session):
    text = """<ir_version: 10, opset_import: ["": 21]>
    g (float[n, m] x, double[k] other) => (float[] y, int64[1] count) {
        size = Size(x)  axes = Constant<value_ints = [0]>()  flat = Unsqueeze(size, axes)
        y = Reshape(x, flat)  count = Shape(other) }"""
    session = open_session(onnx.parser.parse_model(text), "webgpu")
    assert {entry.op_type for entry in session.placement() if entry.provider == "cpu"} == {
        "Size",
        "Unsqueeze",
        "Shape",
    }
    for x in (X, X[:2]):
        y, count = session.run(None, {"x": x, "other": np.zeros(len(x))})
        assert (y.tolist(), count.tolist()) == (x.ravel().tolist(), [len(x)])


def test_a_declined_operator_whose_body_has_unused_outputs_falls_back():
    model = me.Model(opset=21)
    model.output(model.op.LayerNormalization(model.input("x", np.float64, [2]), np.ones(2), epsilon=0.0))
    with pytest.warns(rt.FallbackWarning, match="LayerNormalization"):
        session = rt.InferenceSession(model, providers=["webgpu"])
    assert session.run(None, {"x": [1, 3]})[0].tolist() == [-1, 1]


def test_nodes_forced_to_the_cpu(open_session):
    session = open_session(linear(), ("webgpu", {"force_cpu_nodes": ["relu"]}))
    assert [entry.provider for entry in session.placement()] == ["webgpu", "cpu", "webgpu"]
    np.testing.assert_array_equal(session.run(["z"], {"x": X})[0], X @ WEIGHTS + 1)
    with pytest.raises(rt.InvalidArgument, match="rleu"):
        open_session(linear(), ("webgpu", {"forceCpuNodeNames": "rleu"}))


@pytest.mark.parametrize("request_", ["CUDAExecutionProvider", ("careless", {"unplugged": True})])
def test_a_provider_that_cannot_start(open_session, request_):
    with pytest.warns(rt.FallbackWarning, match="CUDA|unplugged"):
        assert rt.InferenceSession(linear(), providers=[request_]).get_providers() == ["CPUExecutionProvider"]
    with pytest.raises(rt.ProviderUnavailable):
        open_session(linear(), request_)


def test_verify_catches_a_wrong_provider(open_session):
    session = open_session(one_node("Abs"), "careless", verify=True)
    with pytest.raises(rt.VerificationFailed, match=r"'y'.*1 of 2 elements"):
        session.run(None, {"x": [1, -1]})
    assert open_session(linear(), "webgpu", verify=True).run(None, {"x": X})[0].shape == (3, 8)


def test_a_provider_gets_only_nodes_that_it_claimed(open_session):
    text = """<ir_version: 10, opset_import: ["": 21]> g (float[n] x) => (float[n] y, int64[1] size)
        { y = Abs(x)  size = Shape(y) }"""
    y, size = open_session(onnx.parser.parse_model(text), "careless").run(None, {"x": [1, 2]})
    assert (y.tolist(), size.tolist()) == ([1, 2], [2])


def test_a_provider_that_cannot_save(open_session, tmp_path):
    config = {"ep.context_enable": "1", "ep.context_file_path": tmp_path / "c.onnx"}
    with pytest.raises(rt.ContextNotSupported, match="careless"):
        open_session(one_node("Abs"), "careless", config)
    assert not list(tmp_path.iterdir())
