"""Each of the suite's cases, moved up or down, gives the same values and a valid file, or is refused.

MODELEDITOR_TEST_CASES sets the number of cases, and MODELEDITOR_TEST_SEED chooses others.
"""

import collections
import os
import pickle
import random

import onnx

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor._graph.schemas import find_schema, latest_version
from modeleditor_conformance._generators import labels, sample
from modeleditor_conformance._oracle import expect, judge

CASES = int(os.environ.get("MODELEDITOR_TEST_CASES", 700))
SEED = int(os.environ.get("MODELEDITOR_TEST_SEED", 0))


def operators(graph):
    for node in graph.node:
        yield node.domain, node.op_type
        for attribute in node.attribute:
            yield from operators(attribute.g)


def draw_target(case, numbers):
    """Mostly an opset beside one in which an operator of the case changes."""
    domain = "ai.onnx.ml" if case.label.startswith("ai.onnx.ml") else ""
    source = next(entry.version for entry in case.model.opset_import if entry.domain == domain)
    versions = range(1 if domain else 7, latest_version(domain) + 1)
    names = {name for own, name in operators(case.model.graph) if own == domain}
    schemas = [find_schema(name, domain, version) for name in names for version in versions]
    changes = {schema.since_version for schema in schemas if schema}
    beside = [v for v in versions if v != source and v + (v < source) in changes]
    return domain, numbers.choice(
        beside if beside and numbers.random() < 0.7 else [v for v in versions if v != source]
    )


def results(proto, feeds):
    options = rt.SessionOptions(graph_optimization_level=rt.GraphOptimizationLevel.ORT_DISABLE_ALL)
    return rt.InferenceSession(proto.SerializeToString(), options, ["cpu"]).run(None, feeds)


def interface(model):
    return [(value.name, value.dtype) for value in model.inputs + model.outputs]


def is_converted(case, domain, target):
    model = me.load(case.model)
    before, names = model.to_proto(), interface(model)
    try:
        model.convert_opset(target, domain)
    except me.ModelError:
        assert model.to_proto() == before
        return False
    assert model.opsets[domain] == target and interface(model) == names
    converted = model.to_proto()
    if case.label != "SimplifiedLayerNormalization":  # which ONNX does not know
        onnx.checker.check_model(converted, full_check=True)
    for feeds in filter(None, (case.feeds, case.warmup_feeds)):
        found = results(converted, feeds)
        # Other nodes may round differently, but only as far as the original operator may.
        if pickle.dumps(found) != pickle.dumps(results(case.model, feeds)):
            judgement = judge(expect(case.model, feeds), found)
            assert judgement.verdict in ("pass", "unspecified"), judgement.message
    return True


def test_conversions_keep_the_values_or_are_refused():
    kinds = [*labels(), *["graph", "If", "Loop", "Scan", "fusion:function"] * 6]
    counts, failures = collections.Counter(), []
    for index in range(CASES):
        label, seed = kinds[index % len(kinds)], SEED * 10**6 + index
        case = sample(label, seed, large=False)
        domain, target = draw_target(case, random.Random(seed))
        try:
            counts["accepted" if is_converted(case, domain, target) else "refused"] += 1
        except Exception as error:
            failures.append(f"{case!r}, seed {seed}, to {target}: {type(error).__name__}: {error}"[:400])
    print(f"seed {SEED}: {dict(counts)}")
    assert not failures, "\n".join(failures)
    assert counts["accepted"] > 0.6 * CASES
