"""ONNX's own node cases. Each miss is listed, with its reason, in node_case_misses/."""

import tomllib
from pathlib import Path

import pytest
from node_cases import load_cases, run_case

import modeleditor_runtime as rt

LEAST_PASSING = {"cpu": 2190, "webgpu": 1700}
SHARDS = 4


def listed_misses(provider):
    return tomllib.loads((Path(__file__).parent / "node_case_misses" / f"{provider}.toml").read_text())


@pytest.fixture(scope="module")
def cases():
    return load_cases()


@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_case_passes_or_is_listed(cases, provider, shard):
    listed = listed_misses(provider)
    errors = {case[0]: run_case(case, provider) for case in cases[shard::SHARDS]}
    assert {name: str(error) for name, error in errors.items() if error and name not in listed} == {}
    # Rounding differs between machines, so a listed case may pass. None may fail in another way.
    assert {
        n: repr(e) for n, e in errors.items() if e and not isinstance(e, rt.Unsupported | AssertionError)
    } == {}


def test_enough_cases_pass(cases, provider):
    names, listed = {case[0] for case in cases}, listed_misses(provider)
    assert listed.keys() <= names
    assert len(names - listed.keys()) >= LEAST_PASSING[provider]
