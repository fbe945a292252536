from pathlib import Path

import numpy as np
import onnx
import pytest

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_runtime._webgpu import context, payload
from modeleditor_runtime._webgpu.device import device
from modeleditor_runtime._webgpu.provider import WebGpuProvider

FILTERS = np.arange(32 * 4 * 3, dtype=np.float32).reshape(32, 4, 3) % 5 - 2
MATRIX = np.arange(32 * 32, dtype=np.float32).reshape(32, 32) % 7 - 3


def network():
    """Has every packed layout, a fused chain and shape arithmetic. frozen/ holds it compiled."""
    model = me.Model(opset=21)
    op, x, matrix = model.op, model.input("x", np.float32, ["batch", 4, 3]), model.initializer(MATRIX)
    features = op.Relu(op.Conv(x, model.initializer(FILTERS)))
    rows = op.Reshape(features, op.Concat(op.Shape(x, end=1), np.array([32]), axis=0))
    model.output(op.Gemm(rows @ matrix + 1, matrix, transB=1), name="y")
    return model


def assert_computes_the_network(session, batch):
    x = np.arange(batch * 12, dtype=np.float32).reshape(batch, 4, 3) % 3
    expected = (np.maximum(np.einsum("nck,mck->nm", x, FILTERS), 0) @ MATRIX + 1) @ MATRIX.T
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], expected)


@pytest.fixture
def compiled(open_session, tmp_path):
    def compile_network():
        config = {"enable": "1", "embed_mode": "1", "file_path": str(tmp_path / "network_ctx.onnx")}
        open_session(network(), "webgpu", {f"ep.context_{key}": value for key, value in config.items()})
        return tmp_path / "network_ctx.onnx"

    return compile_network


def embedded(path):
    return memoryview(onnx.helper.get_node_attr_value(onnx.load(path).graph.node[0], "ep_cache_context"))


def test_format_1_still_loads(open_session):
    session = open_session(Path(__file__).parent / "frozen" / "context_v1.onnx", "webgpu")
    for batch in (1, 3):
        assert_computes_the_network(session, batch)


def test_saved_shaders_are_used(open_session, compiled, monkeypatch):
    path = compiled()
    monkeypatch.setattr(device, "_ours", {})
    monkeypatch.setattr(device, "render", lambda key: pytest.fail(f"{key.template} was rendered again"))
    assert_computes_the_network(open_session(path, "webgpu"), 1)


def test_a_context_runs_on_another_family_and_on_core_limits(compiled):
    options = {"kernel_family": "hardware", "core_only": True}
    assert_computes_the_network(rt.InferenceSession(compiled(), providers=[("webgpu", options)]), 1)


@pytest.mark.parametrize(
    ("module", "name", "value", "message"),
    [
        (payload, "FORMAT_VERSION", 99, "format 99"),
        (context, "_REQUIRED_FEATURES", ["warp-drive"], "warp-drive"),
    ],
)
def test_a_later_releases_context(compiled, monkeypatch, module, name, value, message):
    with monkeypatch.context() as later:
        later.setattr(module, name, value)
        data = embedded(compiled())
    with pytest.raises(rt.IncompatibleContext, match=message):
        WebGpuProvider({}).load_context(data)


def test_damage_anywhere_is_noticed(compiled):
    data, provider = bytes(embedded(compiled())), WebGpuProvider({})
    flipped = [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in (0, 8, 20, 46, 99, len(data) - 1)]
    for damaged in (b"", data[:30], data[:-1], *flipped, payload.PayloadWriter().finish({"partitions": 3})):
        with pytest.raises(rt.CorruptContext):
            provider.load_context(memoryview(damaged))
