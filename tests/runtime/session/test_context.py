import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from small_models import WEIGHTS, X, linear, with_float64_middle

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_conformance._cli import main
from modeleditor_runtime._webgpu.provider import WebGpuProvider

pytestmark = pytest.mark.filterwarnings("ignore::modeleditor_runtime.FallbackWarning")


def compile_in(folder, model, **config):
    model.save(folder / "m.onnx")
    options = rt.SessionOptions()
    for key, value in {"enable": "1", **config}.items():
        options.add_session_config_entry(f"ep.context_{key}", value)
    rt.InferenceSession(folder / "m.onnx", options, ["webgpu"])
    (folder / "m.onnx").unlink()
    return folder / "m_ctx.onnx"


def with_attribute(path, node, name, value):
    proto = onnx.load(path)
    context = [node for node in proto.graph.node if node.op_type == "EPContext"][node]
    kept = [attribute for attribute in context.attribute if attribute.name != name]
    context.ClearField("attribute")
    context.attribute.extend([*kept, onnx.helper.make_attribute(name, value)])
    onnx.save(proto, path)
    return path


@pytest.mark.parametrize(("embed", "files"), [("0", 2), ("1", 1)])
def test_round_trip_keeps_dynamic_shapes(open_session, tmp_path, embed, files):
    path = compile_in(tmp_path, linear(), embed_mode=embed)
    assert len(list(tmp_path.iterdir())) == files
    onnx.checker.check_model(path)
    assert [node.op_type for node in onnx.load(path).graph.node] == ["EPContext"]
    session = open_session(path, "webgpu")
    assert session.get_outputs()[0] == rt.NodeArg("y", "tensor(float)", ["batch", 8])
    for x in (X, X[:1]):
        np.testing.assert_array_equal(session.run(["z"], {"x": x})[0], x @ WEIGHTS + 1)


def test_nothing_is_written_unless_asked(tmp_path):
    compile_in(tmp_path, linear(), enable="0")
    assert not list(tmp_path.iterdir())


def test_partitions_share_one_payload_which_loads_once(tmp_path, monkeypatch):
    path = compile_in(tmp_path, with_float64_middle())
    assert [node.op_type for node in onnx.load(path).graph.node] == ["EPContext", "Sqrt", "EPContext"]
    loads, load = [], WebGpuProvider.load_context
    monkeypatch.setattr(
        WebGpuProvider, "load_context", lambda *arguments: loads.append(1) or load(*arguments)
    )
    assert rt.InferenceSession(path, providers=["webgpu"]).run(None, {"x": [-4]})[0].tolist() == [-2]
    with_attribute(with_attribute(path, 1, "main_context", 1), 1, "ep_cache_context", "m_ctx_webgpu.bin")
    rt.InferenceSession(path, providers=["webgpu"])
    assert len(loads) == 2
    with_attribute(path, 0, "main_context", 0)
    assert rt.InferenceSession(path, providers=["webgpu"]).run(None, {"x": [-9]})[0].tolist() == [-3]


def test_overridable_initializers_stay_inputs(open_session, tmp_path):
    model = me.Model(opset=21)
    model.output(
        model.input("x", np.float32, [1]) * model.input("gain", np.float32, [1], default=np.float32([2]))
    )
    session = open_session(compile_in(tmp_path, model), "webgpu")
    assert [session.run(None, {"x": [3], **gain})[0].item() for gain in ({}, {"gain": [5]})] == [6, 15]


def test_control_flow_stays_onnx(open_session, tmp_path):
    text = """<ir_version: 10, opset_import: ["": 21]> g (bool c, float[2] x) => (float[2] y)
        <float[2] k = {3, 4}> {
        a = Neg(x)
        y = If(c) <then_branch = t () => (float[2] p) { m = Mul(a, k) p = Relu(m) },
            else_branch = e () => (float[2] q) { q = Neg(k) }> }"""
    config = {"ep.context_enable": "1", "ep.context_file_path": tmp_path / "c.onnx"}
    open_session(onnx.parser.parse_model(text), "webgpu", config)
    onnx.checker.check_model(tmp_path / "c.onnx")
    session = open_session(tmp_path / "c.onnx", "webgpu")
    assert [session.run(None, {"c": np.array(c), "x": [-1, 1]})[0].tolist() for c in (True, False)] == [
        [3, 0],
        [-3, -4],
    ]


@pytest.mark.parametrize("in_body", [False, True])
def test_a_node_that_a_pass_added_keeps_its_own_opset(tmp_path, in_body):
    calls = "s = SequenceConstruct(a) y, z = f.Twice(s)"
    if in_body:
        branch = f"b () => (seq(float[1]) y, seq(float[1]) z) {{ {calls} }}"
        calls = f"p, q = If(c) <then_branch = {branch}, else_branch = {branch}>"
    outputs = ", ".join(f"seq(float[1]) {name}" for name in ("pq" if in_body else "yz"))
    proto = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 13, "f": 1]>
        g (bool c, float[1] x) => ({outputs}) {{ a = Neg(x) {calls} }}
        <domain: "f", opset_import: ["": 13]> Twice (a) => (a, a) {{ }}""")
    path = compile_in(tmp_path, me.load(proto))
    session = rt.InferenceSession(path, providers=["webgpu"])
    assert session.run(None, {"c": np.array(True), "x": [3]}) == [[[-3]], [[-3]]]

    damaged = me.load(path)
    damaged.find("Identity")[0].metadata["modeleditor.opset"] = "new"
    with pytest.raises(rt.InvalidGraph, match=r"Identity.* is not a version: 'new'"):
        rt.InferenceSession(damaged, providers=["webgpu"])


@pytest.mark.parametrize(
    ("node", "name", "value", "error"),
    [
        (0, "source", "someone else", rt.UnclaimedContext),
        (1, "partition_name", "nowhere", rt.DanglingContext),
        (0, "main_context", 0, rt.DanglingContext),
        (0, "ep_cache_context", "absent.bin", rt.MissingContext),
        (0, "ep_cache_context", "../m_ctx_webgpu.bin", rt.UnsafeContextPath),
        (0, "ep_cache_context", "/m_ctx_webgpu.bin", rt.UnsafeContextPath),
        (0, "embed_mode", 1, rt.CorruptContext),
    ],
)
def test_each_fault_has_its_own_error(tmp_path, node, name, value, error):
    path = with_attribute(compile_in(tmp_path, with_float64_middle()), node, name, value)
    with pytest.raises(error, match="EPContext node 'webgpu_"):
        rt.InferenceSession(path, providers=["webgpu"])


def test_a_damaged_payload(tmp_path):
    path, payload = compile_in(tmp_path, linear()), tmp_path / "m_ctx_webgpu.bin"
    whole = payload.read_bytes()
    for damaged in (b"", whole[:-1], whole[:-1] + bytes([whole[-1] ^ 1])):
        payload.write_bytes(damaged)
        with pytest.raises(rt.CorruptContext):
            rt.InferenceSession(path, providers=["webgpu"])


def test_two_providers_with_one_source(tmp_path):
    with pytest.raises(rt.AmbiguousContextSource):
        rt.InferenceSession(compile_in(tmp_path, linear()), providers=["webgpu", WebGpuProvider({})])


def test_from_bytes_the_payload_needs_a_path(open_session, tmp_path):
    path = compile_in(tmp_path, linear())
    with pytest.raises(rt.MissingContext, match=r"ep\.context_file_path"):
        open_session(path.read_bytes(), "webgpu")
    assert open_session(path.read_bytes(), "webgpu", {"ep.context_file_path": path}).run(None, {"x": X})[
        0
    ].shape == (3, 8)


def test_compile_command(tmp_path):
    linear().save(tmp_path / "m.onnx")

    def run(*arguments):
        result = CliRunner().invoke(main, ["compile", str(tmp_path / "m.onnx"), *arguments])
        return result.exit_code, result.output

    assert run("--provider", "cpu") == (2, "Error: provider 'cpu' cannot save a compiled context\n")
    assert run() == run("--force") == (0, f"{tmp_path / 'm_ctx.onnx'}\n")
    assert run()[0] == run("--force", "--out", str(tmp_path / "m.onnx"))[0] == 2


def test_a_context_model_runs_only_its_own_payload(tmp_path):
    first = compile_in(tmp_path, linear()).rename(tmp_path / "first.onnx")
    second = compile_in(tmp_path, linear(2 * WEIGHTS))
    for path, factor in ((first, 1), (second, 2)):
        (y,) = rt.InferenceSession(path, providers=["webgpu"]).run(["y"], {"x": X})
        np.testing.assert_array_equal(y, factor * X @ WEIGHTS)
    (tmp_path / "m_ctx_webgpu.1.bin").replace(tmp_path / "m_ctx_webgpu.bin")
    with pytest.raises(rt.CorruptContext, match="not the payload that this model was compiled with"):
        rt.InferenceSession(first, providers=["webgpu"])


def test_compiling_again_replaces_the_model_with_its_payload(tmp_path):
    compile_in(tmp_path, linear())
    path = compile_in(tmp_path, linear(2 * WEIGHTS), overwrite="1")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m_ctx.onnx", "m_ctx_webgpu.bin"]
    (y,) = rt.InferenceSession(path, providers=["webgpu"]).run(["y"], {"x": X})
    np.testing.assert_array_equal(y, 2 * X @ WEIGHTS)


def test_a_context_model_that_records_no_digest_runs(tmp_path):
    path = with_attribute(compile_in(tmp_path, linear()), 0, "notes", "")
    (y,) = rt.InferenceSession(path, providers=["webgpu"]).run(["y"], {"x": X})
    np.testing.assert_array_equal(y, X @ WEIGHTS)
