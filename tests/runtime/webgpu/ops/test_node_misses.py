"""A listed node case is refused, or else its result lies within the oracle's bounds for WGSL."""

import tomllib
from pathlib import Path

import pytest
from node_cases import load_cases, plain, run_case

import modeleditor_runtime as rt
from modeleditor_conformance._oracle import expect, judge
from modeleditor_runtime import backend

LISTED = tomllib.loads((Path(__file__).parents[2] / "node_case_misses" / "webgpu.toml").read_text())


@pytest.fixture(scope="module")
def cases():
    return {case[0]: case for case in load_cases()}


def test_cases_listed_as_refused_are_refused(cases):
    refused = [name for name, reason in LISTED.items() if reason.startswith("Refused")]
    assert [name for name in refused if not isinstance(run_case(cases[name], "webgpu"), rt.Unsupported)] == []


@pytest.mark.parametrize(
    "name",
    [name for name, reason in LISTED.items() if not reason.startswith("Refused") and "random" not in reason],
)
def test_other_misses_are_within_wgsl_allowance(cases, name):
    _, model, [(inputs, _)], *_ = cases[name]
    inputs = plain(list(inputs))
    feeds = {value.name: array for value, array in zip(model.graph.input, inputs, strict=True)}
    outputs = list(backend.prepare(model, "webgpu").run(inputs))
    judgement = judge(expect(model, feeds), outputs, arithmetic="wgsl")
    assert judgement.verdict == "pass", judgement.message
