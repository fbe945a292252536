"""Runtimes that are reached through onnx.backend, a program, exported files or an extra."""

import dataclasses
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from modeleditor_conformance import open_target
from modeleditor_conformance._running.profiles import PROFILES
from modeleditor_reports import read_results

PROGRAM = f"command:{shlex.quote(sys.executable)} limited_runtime.py"
CASES = ("--op", "Abs,Neg", "--cases", 10, "--claims", "c.toml")
REPORT = Path("conformance-report")


def verdicts():
    tallies = read_results(REPORT).tallies
    return {
        (label, dtype, opset): tally.verdicts
        for label, by_target in tallies.items()
        for by_type in by_target.values()
        for dtype, by_opset in by_type.items()
        for opset, tally in by_opset.items()
    }


def require_scripts_to_fail():
    scripts = list(REPORT.glob("findings/*/reproduce.py"))
    for script in scripts:
        done = subprocess.run([sys.executable, script], capture_output=True, text=True)
        assert done.returncode and "NameError" not in done.stderr, done.stderr
    assert scripts


def test_an_onnx_backend_is_tested_and_shrunk(run):
    run(
        "conformance",
        "--target",
        "backend:limited_runtime[faults=same error]",
        "--op",
        "Neg",
        "--cases",
        40,
        status=1,
    )
    (finding,) = read_results(REPORT).findings
    assert finding.inputs[0].shape == [1, 1, 1]
    require_scripts_to_fail()
    assert "has no `prepare`" in run("conformance", "--target", "backend:os", status=2)


def test_a_program_gets_the_same_verdicts_live_and_offline(run, monkeypatch):
    # Each run starts Python, so there are few types and opsets to vary, and little shrinking.
    Path("c.toml").write_text("types = ['float32', 'int32']\nopsets = [13, 21]")
    monkeypatch.setitem(PROFILES, "quick", dataclasses.replace(PROFILES["quick"], effort=20))
    run("conformance", "--target", PROGRAM, *CASES, status=1)
    live, found = verdicts(), {finding.verdict: finding for finding in read_results(REPORT).findings}
    assert found.keys() == {"crash", "wrong"} and found["wrong"].inputs[0].size < 9
    require_scripts_to_fail()

    run("export", *CASES, "--out", "cases")
    assert "has an answer" in run("judge", "cases", status=2)
    subprocess.run([sys.executable, "limited_runtime.py", *Path("cases").glob("test_*")], check=True)
    run("judge", "cases", status=1)
    assert verdicts() == live
    run("judge", "cases", "--baseline", "known", "--update-baseline")
    run("judge", "cases", "--baseline", "known")
    assert {finding.status for finding in read_results(REPORT).findings} == {"known"}

    for answer in Path("cases").glob("test_*/*/actual_0.pb"):
        answer.write_bytes(b"\xff")
    assert "not a valid TensorProto" in run("judge", "cases", "--baseline", "known", status=1)


def test_an_export_is_a_set_of_onnx_backend_tests(run):
    run(
        "export", "--op", "Conv,SequenceInsert,DictVectorizer,ZipMap,Optional", "--cases", 50, "--out", "node"
    )
    folders = list(Path("node").glob("test_*"))
    assert len(folders) == 50
    for folder in folders:
        onnx.checker.check_model(model := onnx.load(folder / "model.onnx"))
        outputs = list(folder.glob("test_data_set_0/output_*.pb"))
        assert len(outputs) == len(model.graph.output)
        for path in outputs:
            shutil.copy(path, path.with_name(path.name.replace("output", "actual")))
    run("judge", "node")
    assert read_results(REPORT).totals()["offline"]["pass"] == 50

    assert "not empty" in run("export", "--out", "node", status=2)
    onnx.save_tensor(
        onnx.numpy_helper.from_array(np.ones(1)), "node/test_Conv_0000/test_data_set_0/input_0.pb"
    )
    assert "changed since the export" in run("judge", "node", status=2)


def test_the_node_example_runs_an_export(run, tmp_path):
    if not (shutil.which("npm") or os.environ.get("CI")):
        pytest.skip("needs Node.js")
    example = Path(__file__).parents[3] / "examples" / "node_runner"
    shutil.copytree(example, "runner", ignore=shutil.ignore_patterns("node_modules"))
    subprocess.run(["npm", "install", "--silent", "--ignore-scripts"], cwd="runner", check=True)
    cases = ("--op", "Relu,Where", "--cases", 6)
    run("export", *cases, "--out", "cases")
    subprocess.run(["node", "runner/runner.js", *Path("cases").glob("test_*")], check=True)
    run("judge", "cases")
    offline = verdicts()
    run("conformance", "--target", "command:node runner/runner.js", *cases)
    assert verdicts() == offline and any("pass" in counts for counts in offline.values())


@pytest.mark.parametrize(
    ("name", "module"), [("openvino", "openvino"), ("tract", "tract"), ("opencv", "cv2")]
)
def test_a_built_in_runtime_computes_in_float32_and_declines_in_its_own_words(name, module):
    if not (importlib.util.find_spec(module) or os.environ.get("CI")):
        pytest.skip(f"needs the {name} extra")

    def model(node):
        graph = f"g (float[2,64,64] x) => (float[2,64,64] y) {{ y = {node} }}"
        return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "org.example": 1]> {graph}')

    x = np.random.default_rng(0).standard_normal((2, 64, 64), np.float32)
    with open_target(name) as target:
        np.testing.assert_allclose(target.run(model("MatMul(x, x)"), {"x": x}).outputs[0], x @ x, atol=1e-4)
        assert target.run(model("org.example.Unknown(x)"), {"x": x}).verdict == "unsupported"


def test_openvino_is_loaded_without_its_telemetry(tmp_path):
    if not (importlib.util.find_spec("openvino") or os.environ.get("CI")):
        pytest.skip("needs the openvino extra")
    script = (
        "import sys; from modeleditor_conformance._targets.backends.engines import import_openvino;"
        "import_openvino().Core(); print([n for n, m in sys.modules.items() if m and 'telemetry' in n])"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"HOME": str(tmp_path)}, capture_output=True
    )
    assert done.stdout.strip() == b"[]" and not (tmp_path / "intel").exists(), done
