"""`check --against` on what onnxruntime's quantiser writes."""

import numpy as np
import onnx
import pytest

import modeleditor as me
from modeleditor_conformance import check

quantization = pytest.importorskip("onnxruntime.quantization")

FEEDS = {"x": np.random.default_rng(1).standard_normal((4, 32), np.float32)}


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.sets = iter([FEEDS])

    def get_next(self):
        return next(self.sets, None)


def layers(outlier):
    """The outlier meets only zeros, so it costs nothing until it sets a weight's scale."""
    model, random = me.Model(opset=18), np.random.default_rng(0)
    x = model.input("x", np.float32, [4, 32])
    for index in range(3):
        weight = random.standard_normal((32, 32), np.float32) / 5
        weight[:, 0] *= index + 1 != outlier
        weight[0, 0] += 30 * (index == outlier)
        x = model.op.MatMul(x, model.initializer(weight, f"w{index}"), name=f"layer{index}")
        x = model.op.Relu(x, name=f"relu{index}") if index < 2 else x
    model.output(x, "y")
    return model


@pytest.mark.parametrize("outlier", [1, 2])
@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
def test_the_layer_with_an_outlier_is_first_whether_it_passes_or_not(form, outlier, tmp_path):
    original, copy = tmp_path / "original.onnx", tmp_path / "copy.onnx"
    layers(outlier).save(original)
    if form == "dynamic":
        quantization.quantize_dynamic(original, copy)
    else:
        quantization.quantize_static(original, copy, Calibration(), quantization.QuantFormat[form])
    for tolerance, verdict in ((None, "wrong"), (0.9, "pass")):
        (report,) = check(copy, against=original, inputs=FEEDS, tolerance=tolerance).checks
        first, second, *_ = sorted(report.nodes, key=lambda node: -(node.added or 0))
        assert report.verdict == verdict and first.name.startswith(f"layer{outlier}")
        assert first.added == pytest.approx(report.error, 0.2) and second.added < first.added / 5
        assert report.message.startswith(f"Most error is added at {first.op_type} node {first.name!r}")
        assert report.first_wrong == (report.nodes.index(first) if verdict == "wrong" else None)


def test_a_large_error_that_hardly_reaches_the_outputs_is_not_first():
    def model(body):
        head = "g (float[4,32] x) => (float[4,32] y)"
        head += " <float coarse = {1}, float fine = {0.05}, float k = {0.001}>"
        text = f"{head} {{ {body} c = Mul(a, k) y = Add(b, c) }}"
        return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')

    copy = model(
        "[loud] p = Abs(x) q = QuantizeLinear(p, coarse) a = DequantizeLinear(q, coarse)"
        " [felt] r = Relu(x) s = QuantizeLinear(r, fine) b = DequantizeLinear(s, fine)"
    )
    (report,) = check(copy, against=model("[loud] a = Abs(x) [felt] b = Relu(x)"), inputs=FEEDS).checks
    assert report.nodes[report.first_wrong].name == "felt"
