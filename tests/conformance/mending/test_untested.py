"""What the given inputs do not reach, and the files that they are in."""

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from hazards import HARMLESS, feeds

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_conformance import NotRepairable, check, convert, repair
from modeleditor_conformance._check.ideal import Run, as_declared
from modeleditor_conformance._check.specimen import Specimen
from modeleditor_conformance._cli import main

X = np.random.default_rng(0).standard_normal((4, 32), np.float32)


def parsed(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
    return model


def in_own_types(model, given):
    return Run(Specimen(model).given(given), as_declared).outputs()[0].value


def guarded(kind):
    work = "[up] e = Mul(far, k) [down] a = Div(e, k)"
    control = {
        "If": f"If(c) <then_branch = t () => (float[4,32] a) {{ {work} }},"
        " else_branch = f () => (float[4,32] z) { z = Neg(h) }>",
        "Loop": "Loop(n, c, h) <body = b (int64 i, bool go, float[4,32] s) => (bool on, float[4,32] a)"
        f" {{ on = Identity(go) {work} }}>",
    }[kind]
    return parsed(
        "g (float[4,32] x, bool c) => (float[4,32] y) <int64 n = {2}>"
        f" {{ h = Tanh(x) [before] far = Exp(x) [choose] y = {control} }}",
        k=np.float32([2e6]),
    )


@pytest.mark.parametrize("kind", ["If", "Loop"])
def test_what_never_ran_stays_in_float32(kind):
    done = convert(guarded(kind), inputs={"x": X, "c": False})
    assert all("never ran" in done.kept[name] for name in ("up", "down", "before")) and done.converted
    assert "node 'choose', which never ran" in done.untested[0]
    np.testing.assert_allclose(in_own_types(done.model, {"x": X, "c": np.array(True)}), np.exp(X), 1e-5)


def merged_decoder():
    branch = "{0} () => (float[1,n,128] {0}_y) {{ {0}_h = MatMul(e, w) {0}_y = Tanh({0}_h) }}"
    random = np.random.default_rng(0)
    return parsed(
        "g (int64[1,n] input_ids, float[1,1,p,128] past_0, bool[1] use_cache_branch)"
        " => (float[1,n,128] logits, float[1,1,t,128] present_0) <int64[1] one = {1}> {"
        " e = Gather(table, input_ids) k = Unsqueeze(e, one) present_0 = Concat<axis = 2>(past_0, k)"
        f" logits = If(use_cache_branch) <then_branch = {branch.format('a')},"
        f" else_branch = {branch.format('b')}> }}",
        table=random.standard_normal((128, 128), np.float32),
        w=random.standard_normal((128, 128), np.float32) / 12,
    )


def test_weights_that_branches_share_are_halved_once_both_have_run():
    model, given = merged_decoder(), {"input_ids": [[1, 2, 3]]}
    done = convert(model, inputs=given)
    assert done.model.to_proto().ByteSize() < 0.52 * model.ByteSize() and not done.kept
    assert "never ran" in convert(model, inputs=given, steps=0).kept_weights["w"]


@pytest.mark.parametrize("fill", [-1e9, np.finfo(np.float32).min])
@pytest.mark.parametrize(
    "masking",
    [
        lambda op, x, keep, fill: x + op.Where(keep > 0, np.float32(0), fill),
        lambda op, x, keep, fill: x + (1 - keep.astype(np.float32)) * fill,
        lambda op, x, keep, fill: op.Where(op.Equal(keep, 0), fill, x) / 2,
    ],
)
def test_a_mask_that_was_never_applied_still_works_on_a_whole_row(masking, fill):
    model = me.Model(opset=21)
    x, keep = model.input("x", np.float32, [4, 32]), model.input("keep", np.int64, [4, 32])
    chances = model.op.Softmax(masking(model.op, model.op.Tanh(x), keep, np.float32(fill)), axis=1)
    model.output(model.op.Sqrt(chances, name="after"), "y")
    done = convert(model, inputs={"x": X, "keep": np.ones((4, 32), np.int64)})
    padded = {"x": X, "keep": np.int64(np.arange(32) < [[32], [9], [1], [0]])}
    (expected,) = rt.InferenceSession(model).run(None, padded)
    np.testing.assert_allclose(in_own_types(done.model, padded), expected, atol=0.002)
    assert "after" not in done.kept


def test_every_verdict_names_the_branches_that_never_ran_and_the_inputs_made_up():
    model, given = guarded("If"), {"c": False}
    gaps = [
        "then_branch of If node 'choose', which never ran on these inputs",
        "real values of 'x', which were made up",
    ]
    for report in check(model, "reference", against=model, inputs=given).checks:
        assert report.message.splitlines() == [f"NOT checked: {gap}" for gap in gaps]
    assert convert(model, inputs=given).untested == gaps
    assert repair(model, "reference", inputs=given).unverified == gaps
    both = [{"x": X, "c": flag} for flag in (True, False)]
    assert [report.message for report in check(model, "reference", against=model, inputs=both).checks] == [
        ""
    ] * 2


def test_repair_blames_an_output_that_is_declared_too_narrow():
    model = parsed("g (float16[4,32] x) => (float16[4,32] y) { y = Mul(x, x) }")
    with pytest.raises(NotRepairable, match="output 'y' is declared float16") as raised:
        repair(model, "reference", inputs={"x": X * 400})
    assert "Cast" not in str(raised.value)


def test_repair_passes_on_that_a_less_precise_target_will_fail():
    pytest.importorskip("onnxruntime")
    model = parsed("g (float16[4,32] x) => (float16[4,32] y) { s = Mul(x, x) y = Sqrt(s) }")
    done = repair(model, "ort-cpu", inputs=[{"x": X * 400}, {"x": X * 1e-2}])
    assert not done.changes and "One that does not will fail" in done.cautions[0]


@pytest.mark.parametrize("command", [["convert"], ["repair", "--target", "reference"], ["simplify"]])
@pytest.mark.parametrize(
    ("file", "inputs", "out"),
    [
        ("in.npz", "in.npz", "in.npz"),
        ("sets/a.npz", "sets", "sets/../sets/a.npz"),
        ("sets/test_data_set_0/input_0.pb", "sets", "sets/test_data_set_0/input_0.pb"),
        ("out.onnx.data", "out.onnx.data", "out.onnx"),
    ],
)
def test_no_command_writes_over_its_inputs(command, file, inputs, out, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    HARMLESS.build().save("m.onnx")
    (path := tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as stream:
        if path.suffix == ".pb":
            onnx.save_tensor(onnx.numpy_helper.from_array(feeds()["x"]), stream)
        else:
            np.savez(stream, **feeds())
    before = path.read_bytes()
    result = CliRunner().invoke(main, [*command, "m.onnx", "--inputs", inputs, "--out", out])
    assert result.exit_code == 2 and "holds inputs" in result.output and path.read_bytes() == before
