from pathlib import Path

import pytest
from hypothesis import Phase, given, settings, strategies

import modeleditor_conformance as conformance


@pytest.fixture(autouse=True)
def beside_the_faulty_targets(monkeypatch):
    monkeypatch.chdir(Path(__file__).parent)


def test_every_public_name_loads():
    assert all(callable(getattr(conformance, name)) for name in conformance.__all__)


def test_a_users_own_property_passes_and_fails_as_it_should():
    @settings(max_examples=30, phases=[Phase.generate], report_multiple_bugs=False)
    @given(strategies.data())
    def conforms(target, label, data):
        case = data.draw(conformance.cases(label, large=False))
        conformance.assert_conforms(
            target, case, data.draw(conformance.variations(case)), require_support=True
        )

    with conformance.open_target("faulty_targets:Session[fault=raise]") as target:
        conforms(target, "Abs")
        with pytest.raises(AssertionError, match=r"error on <Case Neg.*too deep"):
            conforms(target, "Neg")
        with pytest.raises(AssertionError, match=r"unsupported on <Case Relu"):
            conforms(target, "Relu")
