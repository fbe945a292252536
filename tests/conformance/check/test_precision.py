"""Models that cannot work in their own types, and targets that compute more precisely than asked."""

import numpy as np
import pytest
from click.testing import CliRunner
from hazards import HARMLESS, HAZARDS, Hazard, feeds

import modeleditor as me
from modeleditor_conformance import ConformanceError, check, open_target
from modeleditor_conformance._cli import main

pytest.importorskip("onnxruntime")


@pytest.fixture(scope="module")
def targets():
    with open_target("ort-webgpu") as narrow, open_target("ort-cpu") as wide:
        yield narrow, wide


@pytest.mark.parametrize("name", HAZARDS)
def test_each_hazard_is_named_where_it_bites(name, targets):
    hazard, model = HAZARDS[name], HAZARDS[name].build(np.float16)
    results = check(model, targets, inputs=feeds())
    narrow, wide = results.checks
    assert (narrow.verdict, narrow.cause) == ("imprecise", hazard.cause)
    assert (narrow.nodes[narrow.first_wrong].name, results.findings) == (hazard.node, [])

    (exact,) = targets[1].run(hazard.build().to_proto(), feeds()).outputs
    for report, target in zip(results.checks, targets, strict=True):
        (output,) = target.run(model.to_proto(), feeds()).outputs
        is_right = bool(np.abs(output - exact).max() < 0.02 * np.ptp(exact))
        assert (report.verdict == "pass", report.is_ruined) == (is_right, not is_right)
    assert wide.verdict == "imprecise" or "more precisely than the model declares" in wide.message


def test_an_overflow_gives_the_value_reached_and_counts_every_wrong_element(targets):
    (report,) = check(HAZARDS["root mean square"].build(np.float16), targets[0], inputs=feeds()).checks
    square = report.nodes[report.first_wrong]
    assert square.high == pytest.approx(2.06e6, 0.01) and "reaches 2,06" in report.message
    assert report.outputs[0].offending_count > 0.9 * report.outputs[0].expected.size


def masked(op, x):
    """The mask overflows to minus infinity, which Softmax takes well."""
    scores = x + op.Where(np.arange(128) < 100, x * 0, -60000) * 2
    return op.Softmax(scores, axis=-1) * 20


@pytest.mark.parametrize("core", [HARMLESS.core, masked])
def test_a_sound_half_model_passes_with_no_element_marked(core, targets):
    for report in check(Hazard("", "", core).build(np.float16), targets, inputs=feeds()).checks:
        assert (report.verdict, report.message, report.outputs[0].offending_count) == ("pass", "", 0)


def test_a_harmless_overflow_is_not_blamed_for_a_later_cancellation(targets):
    hazard = Hazard("", "", lambda op, x: HAZARDS["a large offset"].core(op, masked(op, x)))
    (report,) = check(hazard.build(np.float16), targets[0], inputs=feeds()).checks
    assert (report.cause, report.nodes[report.first_wrong].name) == ("cancellation", "difference")


def test_near_ties_and_small_probabilities_ruin_nothing(targets):
    model, random = me.Model(opset=21), np.random.default_rng(0)
    logits = model.input("x", np.float16, [2000, 16]) @ random.standard_normal((16, 8)).astype(np.float16)
    model.output(model.op.ArgMax(model.op.Tanh(logits / 4), axis=1), "label")
    model.output(model.op.Softmax(logits, axis=1), "chances")
    assert [report.verdict for report in check(model, [*targets, "cpu"]).checks] == ["pass"] * 3


def test_an_index_that_loses_its_last_digit_is_no_tie(targets):
    model = me.Model(opset=21)
    index = (model.input("x", np.int64, [4]).astype(np.float16) + 1).astype(np.int64)
    model.output(model.op.Gather(np.cos(np.arange(5000, dtype=np.float32)), index), "y")
    (report,) = check(model, targets[0], inputs={"x": [4096, 4097, 4098, 4100]}).checks
    assert (report.verdict, report.cause) == ("imprecise", "lost digits")


def test_a_size_that_float32_rounds_is_the_size(targets):
    model = me.Model(opset=21)
    x = model.input("x", np.float32, [10])
    count = model.op.Floor(model.op.Shape(x).astype(np.float32) * 0.7).astype(np.int64)
    model.output(model.op.Slice(x, [0], count) + np.ones(7, np.float32), "y")
    assert check(model, targets[1]).checks[0].verdict == "pass"


def test_float32_can_fail_too(targets):
    hazard = Hazard("", "", lambda op, x: op.Sub(op.Abs(x + 1e7), 1e7, name="difference"))
    (report,) = check(hazard.build(), targets[1], inputs=feeds()).checks
    assert (report.verdict, report.cause) == ("imprecise", "cancellation")


def test_the_tolerance_decides_and_must_be_a_share(targets):
    model = HARMLESS.build(np.float16)
    assert check(model, targets[0], inputs=feeds(), tolerance=1e-4).checks[0].verdict == "imprecise"
    with pytest.raises(ConformanceError, match="between 0 and 1"):
        check(model, tolerance=5)


def test_the_command_opens_with_the_answer_and_exits_with_1(tmp_path):
    HAZARDS["root mean square"].build(np.float16).save(tmp_path / "m.onnx")
    arguments = ["check", str(tmp_path / "m.onnx"), "--tolerance", "2%", "--out", str(tmp_path / "out")]
    result = CliRunner().invoke(main, arguments)
    sentence = "The outputs are wrong on cpu, because the model cannot work in its own types: overflow at Mul"
    assert result.exit_code == 1 and result.stdout.startswith(f"imprecise: {sentence}")
    for page in ("index.html", "checks/1.html", "summary.md", "junit.xml"):
        assert sentence in (tmp_path / "out" / page).read_text("utf-8"), page
