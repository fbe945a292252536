import numpy as np
import onnx
import pytest

from modeleditor_conformance import _generators
from modeleditor_conformance._oracle import expect, judge, reference, rulings
from modeleditor_runtime._cpu import kernels

SOFTMAX = """<ir_version: 8, opset_import: ["": {}]>
    g (float[2,2,2] x) => (float[2,2,2] y) {{ y = Softmax<axis=1>(x) }}"""
FEEDS = {"x": np.arange(8, dtype=np.float32).reshape(2, 2, 2)}


def softmax(opset):
    return expect(onnx.parser.parse_model(SOFTMAX.format(opset)), FEEDS)


def test_a_fault_in_our_kernel_makes_the_case_disputed(monkeypatch):
    evaluate = kernels.evaluate
    monkeypatch.setattr(kernels, "evaluate", lambda node, inputs: [evaluate(node, inputs)[0] * 1.01])
    expected = softmax(13)
    assert "onnx.reference" in expected.dispute
    assert judge(expected, expected.values).verdict == "disputed"


def test_a_ruling_settles_a_dispute(monkeypatch):
    assert softmax(11).dispute is None
    monkeypatch.setattr(rulings, "RULINGS", [])
    assert "Softmax" in softmax(11).dispute


def test_each_direction_of_an_rnn_has_its_own_activation():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 14]>
        g (float[1,1,1] x, float[2,1,1] w) => (float[1,2,1,1] y) {
            y = RNN<direction="bidirectional", hidden_size=1, activations=["Affine", "Affine"],
                    activation_alpha=[2.0, 3.0], activation_beta=[0.0, 1.0]>(x, w, w)
        }""")
    expected = expect(model, {"x": np.ones((1, 1, 1), np.float32), "w": np.ones((2, 1, 1), np.float32)})
    assert (expected.values[0].ravel().tolist(), expected.dispute) == ([2, 4], None)


def specification_of(operator):
    domain, _, name = operator.rpartition(".")
    for schema in onnx.defs.get_all_schemas_with_history():
        if (schema.domain, schema.name) == (domain, name):
            yield schema.doc or ""
            for part in (*schema.inputs, *schema.outputs, *schema.attributes.values()):
                yield part.description
            yield from (output.type_str for output in schema.outputs)


@pytest.mark.parametrize("ruling", rulings.RULINGS, ids=lambda ruling: ruling.operator)
def test_each_ruling_quotes_its_specification(ruling):
    assert ruling.specification in " ".join(" ".join(specification_of(ruling.operator)).split())


@pytest.mark.slow
@pytest.mark.parametrize("ruling", rulings.RULINGS, ids=lambda ruling: ruling.operator)
def test_each_ruling_is_still_needed(ruling, monkeypatch):
    """When the reference is mended, its ruling goes, and the second opinion covers those cases again."""
    settled = []

    def consult(site):
        settled.append(ruling.operator == site.operator and ruling.applies(site))
        return ruling

    monkeypatch.setattr(reference, "find_ruling", consult)
    monkeypatch.setattr(reference, "MOST_ELEMENTS_IN_LOOPS", 5000)
    for seed in range(3000):
        case = _generators.sample(ruling.operator, seed, large=False)
        expect(case.model, case.feeds)
        if any(settled):
            return
    pytest.fail("onnx.reference no longer disagrees under this condition")
