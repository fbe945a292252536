"""Outputs whose parts differ in scale."""

import numpy as np
import pytest

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_conformance import check, convert, repair


def detector(dtype, *, hidden=False, score=lambda op, x: op.Abs(x) / op.Sqrt(op.ReduceSum(x * x, [1]))):
    model = me.Model(opset=21)
    x = model.input("x", dtype, ["n", 32])
    joined = model.op.Concat(x, score(model.op, x), axis=1)
    model.output(model.op.Transpose(joined) if hidden else joined, "y")
    return model


def pixels(rows):
    """One row leaves no gap between the sizes of its pixels and those of its scores."""
    return {"x": np.random.default_rng(0).permuted(np.tile(np.geomspace(1, 640, 32), (rows, 1)), axis=1)}


@pytest.mark.parametrize(("hidden", "rows"), [(False, 1), (True, 16)])
def test_ruined_scores_beside_pixels_are_found_and_repaired(hidden, rows):
    model, given = detector(np.float16, hidden=hidden), pixels(rows)
    (report,) = check(model, "reference", inputs=given).checks
    assert (report.verdict, report.cause) == ("imprecise", "overflow")
    fixed = repair(model, "reference", inputs=given).model
    (y,) = rt.InferenceSession(fixed).run(None, {"x": given["x"].astype(np.float16)})
    scores = given["x"] / np.linalg.norm(given["x"], axis=1, keepdims=True)
    np.testing.assert_allclose((y.T if hidden else y)[:, 32:], scores, atol=0.002)


def test_convert_keeps_what_the_scores_need():
    model = detector(np.float32, score=lambda op, x: op.Sin(op.Add(x, 900, name="angle")))
    assert "angle" in convert(model, inputs=pixels(1)).kept


@pytest.mark.parametrize("tolerance", [None, 0.01])
def test_an_edit_of_the_scores_is_seen_beside_pixels(tolerance):
    edited, original = (
        detector(np.float16, score=lambda op, x, k=k: op.Mul(op.Tanh(x / 640), k, name="gain"))
        for k in (0.9, 1)
    )
    (report,) = check(edited, against=original, inputs=pixels(1), tolerance=tolerance).checks
    assert report.verdict == "wrong"


@pytest.mark.parametrize(
    "score",
    [
        lambda op, x: op.Sigmoid(x / 100 - 25),
        lambda op, x: op.Softmax(x / 100, axis=1),
        lambda op, x: op.Relu(x - 700),
        lambda op, x: op.Where(x > 100, x / 640, -60000),
        lambda op, x: (x - 300) / 30,
    ],
)
@pytest.mark.parametrize("hidden", [False, True])
def test_ordinary_parts_raise_no_alarm(score, hidden):
    (report,) = check(detector(np.float16, hidden=hidden, score=score), "reference", inputs=pixels(16)).checks
    assert (report.verdict, report.message) == ("pass", "")
