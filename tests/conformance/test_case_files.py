import json

import ml_dtypes
import numpy as np
import pytest

from modeleditor_conformance import ConformanceError, labels
from modeleditor_conformance._cases.case_files import CASE_FORMAT, canonical, document_bytes, encode_trial
from modeleditor_conformance._cases.trial import Trial
from modeleditor_conformance._cases.variants import identical
from modeleditor_conformance._findings.baselines import Baseline
from modeleditor_conformance._findings.findings import read_case
from modeleditor_conformance._generators.drawing import Origin, draw


def stored(trial):
    return document_bytes(CASE_FORMAT, {"target": "cpu"} | encode_trial(trial))


def reread(data, folder):
    (folder / "case.json").write_bytes(data)
    return read_case(folder)[2]


def test_every_kind_of_case_survives_exactly(tmp_path):
    for label in labels():
        trial = draw(Origin(0, label, 0, False)).trial
        again = reread(stored(trial), tmp_path)
        assert canonical(again.model) == canonical(trial.model), label
        assert identical(again.feeds, trial.feeds), label
        assert identical(again.warmup_feeds, trial.warmup_feeds or None), label
        assert again.variation == trial.variation, label


def test_awkward_values_survive_in_strict_json(tmp_path):
    feeds = {
        "floats": np.array([np.nan, -np.inf, -0.0, 1e-45, 0.1], np.float32),
        "payload": np.array([0xFFC00001], np.uint32).view(np.float32),
        "shape": np.array([2**64 - 1], np.uint64),
        "nibbles": np.array([-8, 7, 1], ml_dtypes.int4),
        "text": np.array([["", "é\n"]], object),
        "big": np.arange(5000, dtype=np.float16),
        "nested": [np.zeros((0, 2), bool)],
        "absent": None,
    }
    data = stored(Trial(draw(Origin(0, "Neg", 0, False)).case.model, feeds))
    json.loads(data, parse_constant=pytest.fail)
    assert identical(reread(data, tmp_path).feeds, feeds)


@pytest.fixture
def case_text():
    return stored(draw(Origin(0, "Neg", 1, False)).trial).decode()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(case_text, encoding, tmp_path):
    trial = reread(case_text.replace("\n", "\r\n").encode(encoding), tmp_path)
    assert stored(trial).decode() == case_text


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"version": 1', '"version": 2', "format version 2"),
        ("modeleditor-case", "other", "not a modeleditor-case file"),
        ('"inputs"', '"input"', "lacks the field 'inputs'"),
        ("Neg (", "Neg ((", "is damaged"),
        ('"model"', "<<<<<<< HEAD", "is damaged: .* line"),
    ],
)
def test_a_damaged_file_is_named(case_text, old, new, words, tmp_path):
    with pytest.raises(ConformanceError, match=f"case.json .*{words}"):
        reread(case_text.replace(old, new).encode(), tmp_path)


def test_a_baseline_of_another_target_is_refused(tmp_path):
    Baseline.read(tmp_path, "cpu").update([], {}, {})
    (tmp_path / "cpu.json").rename(tmp_path / "webgpu.json")
    with pytest.raises(ConformanceError, match="baseline of cpu, not webgpu"):
        Baseline.read(tmp_path, "webgpu")
