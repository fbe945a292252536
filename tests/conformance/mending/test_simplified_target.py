"""Every rule of the simplifier has generated cases, and keeps their results and their files right."""

from collections import Counter

import numpy as np
import onnx
import pytest

import modeleditor as me
import modeleditor_runtime.internal
from modeleditor_conformance import TargetUnavailable
from modeleditor_conformance._cases.trial import Variation
from modeleditor_conformance._generators import labels, sample
from modeleditor_conformance._oracle import expect, judge
from modeleditor_conformance._targets.backends.simplified import (
    SimplifiedBackend,
    require_same_kind_of_file,
    simplified_session,
    with_sizes,
)
from modeleditor_runtime.internal import SIMPLIFY_RULES, simplified

PATTERNS = [label for label in labels() if label.startswith(("rewrite:", "fusion:"))]
SIZES = ("declared", "declared", "named", "alike")


def assert_keeps_results(label, seeds):
    for seed in seeds:
        case = sample(label, seed, large=False)
        with simplified_session(with_sizes(case.model, SIZES[seed % len(SIZES)])) as session:
            for feeds in filter(None, (case.feeds, case.warmup_feeds)):
                judgement = judge(expect(case.model, feeds), session.run(None, feeds))
                assert judgement.verdict in ("pass", "unspecified"), (seed, judgement.message)


@pytest.mark.parametrize("label", PATTERNS)
def test_simplifying_keeps_results(label):
    assert_keeps_results(label, range(8))


@pytest.mark.slow
@pytest.mark.parametrize("label", [*PATTERNS, "graph"])
def test_simplifying_keeps_many_results(label):
    assert_keeps_results(label, range(8, 120))


def test_every_rule_fires_on_generated_cases():
    fired = Counter()
    for seed in range(60):
        for label in PATTERNS:
            fired.update(simplified(me.load(sample(label, seed, large=False).model))[1])
        if all(fired[rule] for rule in SIMPLIFY_RULES):
            break
    assert [rule for rule in SIMPLIFY_RULES if not fired[rule]] == []


def parse(graph, opset=21):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]> {graph}'
    )


@pytest.mark.parametrize(
    "draw", ["RandomUniformLike(w)", "RandomNormal<shape=[64]>()", "Bernoulli(w)", "Dropout(w, half, yes)"]
)
def test_random_nodes_are_neither_folded_nor_merged(draw):
    model = parse(
        f"""g () => (float[64] y) <float half = {{0.5}}, bool yes = {{1}}, int64[1] size = {{64}}> {{
            w = Expand(half, size)  a = {draw}  b = {draw}  y = Sub(a, b) }}"""
    )
    with simplified_session(model) as session:
        first, second = (session.run(None, {})[0] for _ in range(2))
    assert first.any()
    assert not np.array_equal(first, second)


RELU = "g (float[2] x) => (float[2] y) { y = Relu(x) }"


@pytest.mark.parametrize(
    ("result", "complaint"),
    [
        (parse(RELU, 20), "another opset"),
        (parse(RELU.replace("Relu", "com.microsoft.Gelu")), "not standard"),
        (parse(RELU.replace("y", "z")), "interface changed"),
        (parse(RELU.replace("float[2] x", "float[n] x")), "interface changed"),
        (parse(RELU.replace("float[2] y", "float[3] y")), "not valid"),
    ],
)
def test_the_target_refuses_another_kind_of_file(result, complaint):
    require_same_kind_of_file(parse(RELU), parse(RELU))
    with pytest.raises(RuntimeError, match=complaint):
        require_same_kind_of_file(parse(RELU), result)


def test_the_target_runs_what_the_simplifier_gives(monkeypatch, tmp_path):
    wrong = me.load(parse(RELU.replace("Relu", "Neg")))
    monkeypatch.setattr(modeleditor_runtime.internal, "simplified", lambda model: (wrong, Counter()))
    session = SimplifiedBackend("", {}).open(parse(RELU), Variation(), tmp_path)
    assert session.run(None, {"x": np.ones(2, np.float32)})[0].tolist() == [-1, -1]


def test_an_unknown_option_is_refused():
    with pytest.raises(TargetUnavailable, match="named"):
        SimplifiedBackend("", {"sizes": "open"})
