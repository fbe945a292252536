"""onnx.reference agrees with the definitions, except where a ruling records its fault."""

import numpy as np
import onnx
import pytest

from modeleditor_conformance import _generators
from modeleditor_conformance._oracle import expect, opinions, rulings, walk
from modeleditor_conformance._oracle.evaluators import by_reference


@pytest.fixture
def objections(monkeypatch):
    """For a case, the nodes on which onnx.reference has another result, each with the difference."""

    def collect(case, most_elements):
        found = []

        def consult(site, estimates, kernel):
            size = sum(np.size(x) for x in (*site.values, *site.results) if not isinstance(x, list))
            if size <= most_elements and not site.shape_open and not site.undefined:
                theirs = opinions.opinion_of(by_reference, site)
                if difference := theirs and opinions.difference(site, estimates, site.results, theirs):
                    found.append((site, difference))

        monkeypatch.setattr(walk, "find_dispute", consult)
        assert expect(case.model, case.feeds).dispute is None
        return found

    return collect


@pytest.mark.parametrize("seeds", [2, pytest.param(30, marks=pytest.mark.slow)])
def test_the_reference_agrees_with_the_definitions_where_no_ruling_applies(seeds, objections):
    labels = [label for label in _generators.labels() if ":" not in label and "microsoft" not in label]
    unsettled = [
        (label, seed, difference)
        for label in labels
        for seed in range(seeds)
        for site, difference in objections(_generators.sample(label, seed, large=False), 400)
        if not rulings.find_ruling(site)
    ]
    assert unsettled == []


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
def test_each_ruling_is_still_needed(ruling, objections):
    """When the reference is mended, its ruling goes, and it has a vote on those cases again."""
    cases = (_generators.sample(ruling.operator, seed, large=False) for seed in range(3000))
    sites = (site for case in cases for site, _ in objections(case, 5000))
    assert any(site.operator == ruling.operator and ruling.applies(site) for site in sites)


@pytest.mark.parametrize("shape", [(0, 2), (2, 0)])
def test_a_ruling_can_be_asked_about_empty_operands(shape, monkeypatch):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (float[n,c] x, float[c] s) => (uint8[n,c] y, float[n,c] z) {
            y = QuantizeLinear(x, s)
            z = GroupNormalization<num_groups=1>(x, s, s)
        }""")
    asked = []
    monkeypatch.setattr(walk, "find_dispute", lambda site, *_: asked.append(rulings.find_ruling(site)))
    feeds = {"x": np.ones(shape, np.float32), "s": np.ones(shape[1], np.float32)}
    assert (expect(model, feeds).dispute, asked) == (None, [None, None])
