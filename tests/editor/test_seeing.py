import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import modeleditor as me
from modeleditor_conformance._cli import main


def test_reprs(layer):
    assert repr(layer).splitlines() == [
        "Model('main', ai.onnx 21)",
        "  inputs:  x: float32[batch, 4]",
        "  outputs: y: float32[batch, 8]",
        "  nodes:   3 (1 MatMul, 1 Add, 1 Relu)",
        "  weights: 132 bytes",
    ]
    assert repr(layer.node("relu")) == "Node('relu': Relu(biased) -> y: float32[batch, 8])"


def test_diff_lists_each_change_once(layer, w):
    edited = layer.copy()
    assert me.diff(layer, edited) == []
    edited.set_initializer("w", np.where(w == 1, 1.5, w))
    edited.replace("relu", lambda v: edited.op.Elu(v, name="elu"))
    edited.rewire("add", 1, "product")
    edited.fix_dimension("batch", 2)
    edited.metadata["note"] = "new"
    assert me.diff(layer, edited) == [
        "+ metadata note: 'new'",
        "~ input x: float32[batch, 4] -> float32[2, 4]",
        "~ output y: float32[batch, 8] -> float32[2, 8]",
        "~ weight w: 1 of 32 elements differ, by at most 0.5",
        "~ node add inputs: product, bias -> product, product",
        "- node relu: y = Relu(biased)",
        "+ node elu: y = Elu(biased)",
    ]


def test_diff_sees_into_subgraphs_and_tensor_attributes():
    def build(alpha, number):
        model = me.Model()
        x = model.input("x", np.float32, [2])
        constant = model.op.Constant(value=np.float32([number, np.nan]), name="c")
        model.op.If(
            True,
            then_branch=lambda: model.op.Elu(x, alpha=alpha, name="elu"),
            else_branch=lambda: constant,
            name="if",
        )
        return model

    assert me.diff(build(1, 0.0), build(1, 0.0)) == []
    assert me.diff(build(1, 0.0), build(0.1, -0.0)) == [
        "~ node c attribute value: 1 of 2 elements differ",
        "~ if.then_branch: node elu attribute alpha: 1.0 -> 0.1",
    ]


def test_commands(layer, tmp_path):
    a, b, cut = (str(tmp_path / name) for name in ("a.onnx", "b.onnx", "cut.onnx"))
    layer.save(a)
    layer.rename("x", "[red]x\x1b[2J")
    layer.save(b)
    Path(cut).write_bytes(Path(a).read_bytes()[:50])
    runner = CliRunner()
    shown = runner.invoke(main, ["inspect", b]).output
    assert all(text in shown for text in ("[red]x\\x1b[2J", "float32[batch, 8]", "MatMul", "128 bytes"))
    results = [runner.invoke(main, ["diff", a, other]) for other in (a, b, cut)]
    assert [result.exit_code for result in results] == [0, 1, 2]
    assert "- input x" in results[1].output and "truncated" in results[2].output


def test_the_stub_is_up_to_date():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/generate_stubs.py"))
    stub = script["STUB"].read_text(encoding="utf-8")
    if f"onnx {onnx.__version__}." not in stub:
        pytest.skip("The stub was generated from another version of onnx")
    assert stub == script["render"]()


@pytest.mark.slow
def test_mypy_sees_the_operators(tmp_path, monkeypatch):
    program = (
        "import modeleditor as me\n"
        "m = me.Model(); x = m.input('x', 'float32', [2])\n"
        "y: me.Value = m.op.Gemm(x, x, alpha=2.0) + m.domain('com.microsoft').FastGelu(x)\n"
        "m.op.Gemm(x, x, alfa=2.0)\n"
        "m.op.Rellu(x)\n"
    )
    (tmp_path / "program.py").write_text(program)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MYPYPATH", str(Path(__file__).parents[2]))
    report = pytest.importorskip("mypy.api").run(["--follow-imports=silent", "program.py"])[0]
    assert [line.split(":")[1] for line in report.splitlines() if ": error:" in line] == ["4", "5"]
