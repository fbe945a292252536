import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import modeleditor as me
from modeleditor.internal import snapshot
from modeleditor_conformance import ConformanceError, check
from modeleditor_conformance._check import hidden, specimen
from modeleditor_conformance._check.feeding.inputs import make_feeds
from modeleditor_conformance._cli import main
from modeleditor_reports import read_results

HERE = Path(__file__).parent


def network(epsilon=1e-5, dtype=np.float32, split_bias=False):
    """Five residual layers over an embedding. `epsilon` is that of the fourth."""
    random = np.random.default_rng(1)
    model = me.Model(opset=21)
    op = model.op

    def weight(*shape):
        return model.initializer((random.standard_normal(shape) / 4).astype(dtype))

    h = op.Gather(weight(50, 16), model.input("x", np.int64, ["batch", "length"]), name="embed")
    for layer in range(5):
        y, bias = op.MatMul(h, weight(16, 16), name=f"matmul{layer}"), weight(16)
        y = op.Add(y, bias, name=f"bias{layer}") if not split_bias else y + bias * 0.25 + bias * 0.75
        y = op.Add(op.Gelu(y, name=f"gelu{layer}"), h, name=f"residual{layer}")
        h = op.LayerNormalization(
            y, weight(16) + 1, epsilon=epsilon if layer == 3 else 1e-5, name=f"norm{layer}"
        )
    model.output(op.Tanh(h, name="last"), name="y")
    return model


def culprit(results):
    (report,) = results.checks
    return None if report.first_wrong is None else report.nodes[report.first_wrong].name


def test_a_sound_model_has_every_node_judged(provider):
    results = check(network(), provider)
    (report,) = results.checks
    assert (report.verdict, results.findings) == ("pass", [])
    assert {node.verdict for node in report.nodes} == {"pass"}
    assert 0 < max(node.ratio for node in report.nodes) <= 1
    assert any(node.provider for node in report.nodes)


def test_only_the_faulty_node_is_blamed_although_later_ones_differ(planted):
    results = check(network(), planted("slightly_off", "matmul2"), memory=3000)
    nodes = results.checks[0].nodes
    assert [node.name for node in nodes if node.verdict == "wrong"] == ["matmul2"] == [culprit(results)]
    assert nodes[-1].accumulated > 1
    (finding,) = results.findings
    assert [node.op_type for node in finding.graph.nodes] == ["MatMul"]
    assert sum(tensor.size for tensor in finding.inputs + finding.graph.initializers) <= 16


@pytest.mark.parametrize(
    ("fault", "verdict", "has_reproducer"),
    [
        ("off_while_hidden", "wrong", True),
        ("off_in_long_graphs", "wrong", False),
        ("raises", "error", True),
        pytest.param("dies", "crash", True, marks=pytest.mark.slow),
    ],
)
def test_faults_that_exposing_values_does_not_show(fault, verdict, has_reproducer, planted, monkeypatch):
    monkeypatch.setattr(hidden, "_GROUP_SIZES", (1, 2, 4, 8))
    results = check(network(), planted(fault, "gelu3"))
    assert (results.checks[0].verdict, culprit(results)) == (verdict, "gelu3")
    assert bool(results.findings[0].script) == has_reproducer


def test_a_fusion_that_recomputes_exposed_values_is_no_fault(planted):
    model = me.Model(opset=21)
    op = model.op
    x = op.Gather(
        np.random.default_rng(0).standard_normal((9, 384), np.float32), model.input("x", np.int64, [16])
    )
    centered = x - op.ReduceMean(x, [-1])
    model.output(centered / op.Sqrt(op.ReduceMean(centered**2, [-1]) + 1e-5), name="y")
    assert check(model, planted("raises", "absent")).checks[0].verdict == "pass"


def test_the_wide_bound_of_an_attention_mask_hides_no_fault(planted):
    model = me.Model(opset=21)
    scores, mask = model.input("x", np.float32, [4, 8]), model.input("mask", np.int64, [8])
    masked = scores + (1 - mask.astype(np.float32)) * np.finfo(np.float32).min
    model.output(model.op.Softmax(masked, name="softmax"), name="y")
    assert culprit(check(model, planted("slightly_off", "softmax"))) == "softmax"


def test_weights_too_big_for_one_message_travel_as_inputs(planted, monkeypatch, tmp_path):
    model = me.Model(opset=21)
    x = model.input("x", np.float32, [2, 64])
    model.output(model.op.MatMul(x, model.initializer(np.eye(64, dtype=np.float32)), name="norm3"), name="y")
    onnx.save(model.to_proto(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    monkeypatch.setattr(specimen, "MOST_EMBEDDED_BYTES", 0)
    assert culprit(check(tmp_path / "m.onnx", planted("slightly_off", "norm3"))) == "norm3"


def test_an_operator_that_the_oracle_lacks_is_passed_over(planted):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21, "example": 1]>
        g (float[4] x) => (float[4] y) { [twice] t = example.Twice(x) [exp] e = Exp(t) [neg] y = Neg(e) }""")
    results = check(model, planted("slightly_off", "exp"))
    assert [node.verdict for node in results.checks[0].nodes] == [None, "wrong", "pass"]


def test_control_flow_functions_and_random_draws_raise_no_alarm(planted):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21, "local": 1]>
        g (float[n] x, bool flag) => (float[n] y, float[n] noisy, float[n] x) {
            doubled = local.Double(x)
            y = If(flag) <then_branch = a () => (float[n] t) { t = Exp(doubled) },
                          else_branch = b () => (float[n] e) { e = Sin(doubled) }>
            noise = RandomNormalLike(x)
            noisy = Add(noise, y)
        }
        <domain: "local", opset_import: ["": 21]> Double (v) => (w) { w = Add(v, v) }""")
    results = check(model, planted("raises", "absent"), inputs={"flag": True})
    assert results.checks[0].verdict == "pass"
    verdicts = [node.verdict for node in results.checks[0].nodes]
    assert verdicts == ["pass", "pass", "pass", None, "unspecified", "pass"]


def test_a_classifier_that_gives_maps_is_checked(planted):
    model = me.Model(opset=21)
    chances = model.op.Softmax(model.input("x", np.float32, [2, 3]), name="chances")
    model.output(model.domain("ai.onnx.ml").ZipMap(chances, classlabels_strings=["a", "b", "c"]), "y")
    assert check(model, planted("raises", "absent")).checks[0].verdict == "pass"
    (report,) = check(model, planted("ruins", "chances")).checks
    assert (report.verdict, report.is_ruined) == ("wrong", True)


@pytest.mark.parametrize("edit", [{"split_bias": True}, {"dtype": np.float16}])
def test_against_accepts_an_edit_that_only_rounds_differently(edit):
    assert check(network(**edit), against=network()).checks[0].verdict == "pass"


def test_against_names_where_two_models_part():
    results = check(network(epsilon=1e-3), against=network())
    assert (results.checks[0].verdict, culprit(results)) == ("wrong", "norm3")


def feeds_for(inputs=None, **dims):
    return make_feeds(snapshot(network()).graph, inputs, dims, 0)


def test_made_up_indices_cover_their_table():
    indices = feeds_for(batch=30, length=40)["x"]
    assert (indices.shape, indices.min(), indices.max()) == ((30, 40), 0, 49)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed, lambda path, x: np.savez(path, x=x)])
def test_inputs_as_numpy_saves_them(save, tmp_path):
    save(tmp_path / "in.npz", np.array([[3, 4]], np.int32))
    fed = feeds_for(tmp_path / "in.npz")["x"]
    assert (fed.dtype, fed.tolist()) == (np.int64, [[3, 4]])


@pytest.mark.parametrize(
    ("inputs", "dims", "words"),
    [
        ({"z": 1}, {}, "no input 'z'"),
        ({"x": [1, 2]}, {}, "input 'x' has shape"),
        ({"x": [[1.5]]}, {}, "cannot hold"),
        ({"x": [[1, 2]]}, {"length": 3}, "length = 3"),
        (None, {"width": 3}, r"named dimensions are \['batch', 'length'\]"),
        ({"x": [[77]]}, {}, "Gather node 'embed'"),
        (HERE / "check_faults.py", {}, "check_faults.py"),
    ],
)
def test_bad_inputs_are_named(inputs, dims, words):
    with pytest.raises(ConformanceError, match=words):
        check(network(), inputs=inputs, dims=dims, against=network())


def run_command(tmp_path, *arguments):
    network().save(tmp_path / "m.onnx")
    return CliRunner().invoke(main, ["check", str(tmp_path / "m.onnx"), "--out", str(tmp_path), *arguments])


def test_the_command_writes_a_reproducer_that_fails(planted, tmp_path):
    result = run_command(tmp_path, "--target", planted("slightly_off", "norm3").name, "--dim", "length=3")
    assert result.exit_code == 1
    assert "LayerNormalization node 'norm3'" in result.output
    assert read_results(tmp_path / "results.json").checks[0].inputs[0].shape == [1, 3]
    (script,) = tmp_path.glob("findings/*/reproduce.py")
    rerun = subprocess.run([sys.executable, script], cwd=script.parent, capture_output=True, text=True)
    assert rerun.returncode == 1
    assert "expected" in (rerun.stdout + rerun.stderr).lower()


@pytest.mark.parametrize(
    ("arguments", "status"),
    [([], 0), (["--target", "check_faults:target"], 2), (["--dim", "length"], 2), (["--target", "?"], 2)],
)
def test_exit_status(arguments, status, planted, tmp_path):
    planted("declines", "norm3")
    assert run_command(tmp_path, *arguments).exit_code == status


def minilm(monkeypatch):
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def resnet50(monkeypatch):
    monkeypatch.syspath_prepend(HERE.parents[2] / "examples")
    from resnet50 import build_resnet50

    return build_resnet50()


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["slightly_off", "off_while_hidden"])
@pytest.mark.parametrize(
    ("build", "node"),
    [
        (minilm, "/encoder/layer.4/attention/self/Softmax"),
        (resnet50, "resnet.encoder.stages.2.layers.4.layer.1"),
    ],
)
def test_a_fault_deep_in_a_real_model(build, node, fault, planted, monkeypatch):
    results = check(build(monkeypatch), planted(fault, node))
    assert culprit(results) == node
    assert results.findings[0].graph.node_count <= 2


@pytest.mark.slow
@pytest.mark.parametrize("build", [minilm, resnet50])
def test_real_models_are_sound(build, provider, monkeypatch):
    results = check(build(monkeypatch), provider)
    assert results.checks[0].verdict == "pass"
    assert {node.verdict for node in results.checks[0].nodes} == {"pass"}
