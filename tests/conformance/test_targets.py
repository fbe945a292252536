import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx.parser
import psutil
import pytest
from onnx import numpy_helper

from modeleditor_conformance import TargetUnavailable, Variation, open_target
from modeleditor_conformance._cases.trial import Trial
from modeleditor_conformance._findings.examining import Examination, Subject, examine
from modeleditor_conformance._findings.findings import describe
from modeleditor_conformance._oracle import judge
from modeleditor_conformance._targets.catalogue import parse_spec

W = np.arange(40, dtype=np.float32).reshape(4, 10)
X = np.linspace(-1, 1, 40, dtype=np.float32).reshape(4, 10)
HEADER = '<ir_version: 10, opset_import: ["": 21]>'


@pytest.fixture(autouse=True)
def beside_the_faulty_targets(monkeypatch):
    monkeypatch.chdir(Path(__file__).parent)


def negation(x):
    dims = ",".join(map(str, x.shape))
    return onnx.parser.parse_model(f"{HEADER} g (float[{dims}] x) => (float[{dims}] y) {{ y = Neg(x) }}"), {
        "x": x
    }


def chain():
    text = f"{HEADER} g (float[n,10] x) => (float[4,10] y) {{ a = Abs(x) b = Mul(a, w) y = Neg(b) }}"
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(numpy_helper.from_array(W, "w"))
    return model


@pytest.mark.parametrize(
    ("fault", "verdict", "words"),
    [("segfault", "crash", "SIGSEGV"), ("hang", "timeout", "misbehave"), ("raise", "error", "too deep")],
)
def test_a_failure_is_a_verdict_and_the_next_run_works(fault, verdict, words):
    with open_target(f"faulty_targets:Session[fault={fault}]") as target:
        outcome = target.attempt(Trial(*negation(X)), timeout=1 if fault == "hang" else None)
        assert (outcome.verdict, outcome.outputs) == (verdict, None)
        assert words in outcome.message
        np.testing.assert_array_equal(target.run(*negation(X[0])).outputs[0], -X[0])
        assert target.starts == (1 if verdict == "error" else 2)


def test_one_worker_serves_many_runs_whatever_it_prints_and_ends_with_the_target():
    with open_target("faulty_targets:Session[fault=noisy]") as target:
        worker = psutil.Process(target._process.pid)
        assert [target.run(*negation(X)).verdict for _ in range(3)] == [None] * 3
        relu = onnx.parser.parse_model(f"{HEADER} g (float[1] x) => (float[1] y) {{ y = Relu(x) }}")
        assert target.run(relu, {"x": X[0, :1]}).verdict == "unsupported"
        assert target.starts == 1
    assert not worker.is_running()


@pytest.mark.parametrize(
    ("fault", "verdict", "symptom"),
    [
        ("fallback", "fell_back", ""),
        ("in-place", "wrong", "input-changed"),
        ("reused-output", "wrong", "output-changed"),
    ],
)
def test_right_values_are_not_enough(fault, verdict, symptom):
    with open_target(f"faulty_targets:Session[fault={fault}]") as target:
        outcome = target.run(*negation(X), Variation(warmup=True))
    np.testing.assert_array_equal(outcome.outputs[0], -X)
    assert (outcome.verdict, outcome.symptom) == (verdict, symptom)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("webgpus", "there is no target 'webgpus'"),
        ("cpu[threads]", "not option=value"),
        ("cpu[threads=1", "cannot read"),
        ("no_such_module:f", "No module named"),
        ("faulty_targets:not_callable", "cannot be called"),
        ("cpu[threads=many]", "'threads'"),
        ("runtime:abacus", "no provider named 'abacus'"),
    ],
)
def test_a_bad_target_says_what_is_wrong(spec, words):
    with pytest.raises(TargetUnavailable, match=words):
        open_target(spec)


def test_spellings_of_one_target_share_a_name():
    assert str(parse_spec(" webgpu[ kernel_family = hardware, core_only=1, ] ")) == (
        "webgpu[core_only=1,kernel_family=hardware]"
    )


def test_an_entry_point_names_a_target(tmp_path, monkeypatch):
    package = tmp_path / "plugin-1.0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[modeleditor.targets]\nplugged = faulty_targets:Session\n")
    monkeypatch.syspath_prepend(tmp_path)
    with open_target("plugged[fault=tail]") as target:
        assert target.run(*negation(X[0])).outputs[0][-1] == 7


STORAGES = [Variation(storage=storage) for storage in ("memory", "external", "mounted", "fed")]
EVERYWHERE = [*STORAGES, Variation(optimization="none", warmup=True, neighbour=True)]
OURS = [*EVERYWHERE, Variation(storage="reference", reload=True)]
APPLIED = {
    "cpu": [*OURS, Variation(compiled_kernels="always")],
    "webgpu": [
        *OURS,
        Variation(cpu_nodes=(1,), context="embedded", kernel_family="hardware"),
        Variation(location="device", warmup=True),
        Variation(location="captured", context="file", storage="external"),
    ],
    "ort-cpu": [*EVERYWHERE, Variation(reload=True)],
    "ort-webgpu": [*EVERYWHERE, Variation(cpu_nodes=(1,))],
    "reference": [Variation(storage="fed", warmup=True, neighbour=True)],
}


def opened(name):
    if name.startswith("ort"):
        pytest.importorskip("onnxruntime_ep_webgpu")
    return open_target(name, threads=1)


@pytest.mark.parametrize("name", APPLIED)
def test_each_property_is_applied_and_changes_nothing(name):
    with opened(name) as target:
        for variation in APPLIED[name]:
            outcome = target.attempt(Trial(chain(), {"x": X}, variation, {"x": X[:1]}))
            assert (outcome.verdict, outcome.message, outcome.variation) == (None, "", variation)
            np.testing.assert_array_equal(outcome.outputs[0], -abs(X) * W)
            if variation.cpu_nodes:
                assert [p.op_type for p in outcome.placement if p.provider.lower().startswith("cpu")] == [
                    "Mul"
                ]
        if "webgpu" in name:
            text = f"{HEADER} g (string[1] x) => (string[2] y) {{ y = StringConcat(x, x) }}"
            model = onnx.parser.parse_model(text.replace("[2]", "[1]"))
            assert target.run(model, {"x": np.array(["a"], object)}).verdict == "fell_back"


@pytest.mark.slow
@pytest.mark.parametrize("name", APPLIED)
def test_the_script_of_every_property_runs_and_checks_the_values(name, tmp_path):
    with opened(name) as target:
        for variation in APPLIED[name]:
            passed = examine(target, Subject(Trial(chain(), {"x": X}, variation, {"x": X[:1]})))
            judgement = judge(passed.subject.expectation, [X])
            pretended = Examination(passed.subject, passed.outcome, "wrong", "", "value", judgement)
            script = describe(target, pretended, "graph").script
            assert "modeleditor_conformance" not in script
            (tmp_path / "reproduce.py").write_text(script)
            run = subprocess.run([sys.executable, tmp_path / "reproduce.py"], capture_output=True, text=True)
            assert run.returncode == 0, run.stderr


def test_onnxruntime_gets_the_types_that_numpy_lacks():
    import ml_dtypes

    text = f"{HEADER} g (int4[3] x) => (bfloat16[3] y) {{ y = Cast<to = 16>(x) }}"
    with opened("ort-cpu") as target:
        (y,) = target.run(onnx.parser.parse_model(text), {"x": np.array([-8, 3, 7], ml_dtypes.int4)}).outputs
    assert (y.dtype, y.tolist()) == (ml_dtypes.bfloat16, [-8, 3, 7])


def test_nothing_that_is_preloaded_brings_in_a_driver():
    program = """
import importlib, pkgutil, sys, threading
from modeleditor_conformance._targets.workers.forking import _OURS, safe_to_preload

modules = [m for p in _OURS for m in pkgutil.walk_packages(importlib.import_module(p).__path__, p + ".")]
for name in safe_to_preload(m.name for m in modules if not m.name.endswith("__main__")):
    importlib.import_module(name)
    assert not {"wgpu", "onnxruntime", "playwright", "llvmlite"} & sys.modules.keys(), name
    assert threading.active_count() == 1, name
assert "modeleditor_runtime._webgpu.provider" in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
