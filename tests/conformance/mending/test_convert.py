import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from hazards import HARMLESS, HAZARDS, Hazard, feeds

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_conformance import (
    ConformanceError,
    ResultsChanged,
    _generators,
    check,
    convert,
    open_target,
    repair,
)
from modeleditor_conformance._cli import main

pytest.importorskip("onnxruntime")


@pytest.fixture(scope="module")
def gpu():
    with open_target("ort-webgpu") as target:
        yield target


def error_on(target, converted, original, inputs):
    (expected,) = rt.InferenceSession(original).run(None, inputs)
    (actual,) = target.run(converted.to_proto(), inputs).outputs
    assert actual.dtype == expected.dtype
    return np.abs(actual - expected).max() / np.ptp(expected)


@pytest.mark.parametrize("name", HAZARDS)
def test_a_hazard_is_right_on_new_inputs_at_about_half_the_size(name, gpu):
    original = HAZARDS[name].build()
    before = original.to_proto()
    done = convert(original, inputs=feeds())
    onnx.checker.check_model(done.model.to_proto(), full_check=True)
    assert original.to_proto() == before and done.model.to_proto().ByteSize() < 0.55 * before.ByteSize()
    assert HAZARDS[name].node in done.kept and not {"first", "last"} & done.kept.keys()
    assert error_on(gpu, done.model, original, feeds(1, 1.5)) < 0.01


@pytest.mark.parametrize(("to", "tolerance"), [(np.float16, None), ("bfloat16", 0.03)])
def test_a_harmless_model_is_converted_whole(to, tolerance):
    done = convert(HARMLESS.build(), to, inputs=feeds(), tolerance=tolerance)
    assert (done.kept, done.kept_weights, done.converted) == ({}, {}, 5)
    assert [node.op_type for node in done.model.nodes].count("Cast") == 2


@pytest.mark.parametrize(
    ("core", "unseen"),
    [
        (lambda op, x: op.Tanh(op.Mul(x * 50, x * 50, name="risk") / 4000), feeds(1, 2.5)),
        (lambda op, x: op.Tanh(op.Exp(x * 1.8, name="risk") / 1000 - op.Exp(x * 1.8) / 1100), feeds(1, 2)),
        (lambda op, x: x / op.Sqrt(op.Add(op.ReduceMean(x * x, [-1]), 1e-12, name="risk")), None),
    ],
)
def test_there_is_headroom_for_inputs_that_were_not_given(core, unseen, gpu):
    original = Hazard("", "", core).build()
    assert check(Hazard("", "", core).build(np.float16), gpu, inputs=feeds()).checks[0].verdict == "pass"
    done = convert(original, inputs=feeds())
    unseen = unseen or {"x": feeds(1)["x"] * (np.arange(16) < 9)[:, None]}
    assert "risk" in done.kept and error_on(gpu, done.model, original, unseen) < 0.01


def test_positions_stay_exact_at_lengths_that_were_not_given(gpu):
    def rotated(op, x):
        places = op.Unsqueeze(op.Range(0, op.Squeeze(op.Shape(x, end=1)), 1), [1]).astype(np.float32)
        return x * op.Cos(places * op.Unsqueeze(np.float32(1.02 ** -np.arange(128)), [0]))

    original = Hazard("", "", rotated).build()
    long = {"x": np.tile(feeds()["x"], (200, 1))}
    assert error_on(gpu, convert(original, inputs={"x": long["x"][:4]}).model, original, long) < 0.01


def test_a_weight_is_kept_only_if_it_must_be():
    model, random = me.Model(opset=21), np.random.default_rng(0)
    x = model.input("x", np.float32, [4, 64])
    sizes = {"huge": 1e6, "tiny": 1e-8, "plain": 1}
    for name, size in sizes.items():
        weight = model.initializer(random.standard_normal((64, 64), np.float32) * np.float32(size), name)
        model.output(x @ weight / size, f"by_{name}")
    done = convert(model, inputs={})
    assert set(done.kept_weights) == {"huge", "tiny"} and done.model.value("plain").dtype == np.float16


BROKEN = """
import onnx, modeleditor_runtime as rt

def make(model):
    typed = onnx.shape_inference.infer_shapes(model).graph.value_info
    types = {value.name: value.type.tensor_type.elem_type for value in typed}
    for node in model.graph.node:
        if node.op_type == "Gelu" and types.get(node.output[0]) in %s:
            node.op_type = "Relu"
    return rt.InferenceSession(model)
"""


def test_what_a_target_gets_wrong_in_float16_is_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "halves.py").write_text(BROKEN % "[10]")
    (tmp_path / "always.py").write_text(BROKEN % "[1, 10]")
    done = convert(HARMLESS.build(), inputs=feeds(), targets="halves:make")
    assert [(done.model.node(name).op_type, why) for name, why in done.kept.items()] == [
        ("Gelu", "halves:make needs it")
    ]
    with pytest.raises(ResultsChanged, match="on always:make, even with every node in float32"):
        convert(HARMLESS.build(), inputs=feeds(), targets="always:make")


LABELS = [label for label in _generators.labels() if not label.startswith("rewrite:")]


@pytest.mark.parametrize("seeds", [1, pytest.param(12, marks=pytest.mark.slow)])
def test_any_drawn_model_converts_to_a_valid_one_with_its_interface(seeds):
    def interface(model):
        return [(value.name, value.type) for value in (*model.inputs, *model.outputs)]

    converted = 0
    for label in LABELS:
        drawn = (_generators.sample(label, seed, large=False) for seed in range(3 * seeds))
        for case in [case for case in drawn if case.dtype == "float32"][:seeds]:
            try:
                done = convert(case.model, inputs=case.feeds)
            except ConformanceError as refusal:
                assert "no node in float32" in str(refusal) or "can be verified" in str(refusal), label
                continue
            done.model.check()
            assert interface(done.model) == interface(me.load(case.model)), label
            converted += done.converted > 0
    assert converted > 60 * seeds


def run(folder, *arguments):
    HAZARDS["root mean square"].build().save(folder / "m.onnx")
    np.savez(folder / "in.npz", **feeds())
    start = ["convert", str(folder / "m.onnx"), "--to", "float16", "--inputs", str(folder / "in.npz")]
    return CliRunner().invoke(main, [*start, *map(str, arguments)])


def test_the_command_prints_the_size_the_error_and_each_reason(tmp_path):
    result = run(tmp_path, "--out", tmp_path / "half.onnx", "--target", "cpu")
    assert result.exit_code == 0, result.output
    for words in ("Mul node 'square': overflow: its result reaches 2,06", "bytes (0.51)", "% on cpu"):
        assert words in result.output
    assert check(tmp_path / "half.onnx", inputs=feeds(1)).checks[0].verdict == "pass"


def test_the_command_never_writes_over_the_model(tmp_path):
    result = run(tmp_path, "--out", tmp_path / "m.onnx")
    assert result.exit_code == 2 and me.load(tmp_path / "m.onnx").value("first.weight").dtype == np.float32


@pytest.mark.parametrize("name", HAZARDS)
def test_repair_mends_a_plainly_converted_hazard(name, gpu):
    plain = HAZARDS[name].build(np.float16)
    before = plain.to_proto()
    done = repair(plain, gpu, inputs=feeds())
    onnx.checker.check_model(done.model.to_proto(), full_check=True)
    assert plain.to_proto() == before and done.model.to_proto().ByteSize() < 1.05 * before.ByteSize()
    assert HAZARDS[name].node in [change.node for change in done.changes]
    assert error_on(gpu, done.model, HAZARDS[name].build(), feeds(1, 1.5)) < 0.01


def test_repair_raises_float32_to_float64():
    model = me.Model()
    x = model.input("x", np.float32, [4])
    model.output(model.op.Add(x, 1e8, name="sum") - 1e8, "y")
    given = {"x": np.float32([1, 2, 3, 5])}
    done = repair(model, "reference", inputs=given)
    assert (done.changes[0].node, done.changes[0].description) == ("sum", "in float64")
    np.testing.assert_array_equal(
        rt.InferenceSession(done.model).run(None, given)[0], given["x"], strict=True
    )
