import copy
import json
from datetime import datetime

import ml_dtypes
import numpy as np
import onnx.parser
import pytest

from modeleditor_reports import (
    Comparison,
    Graph,
    Results,
    ResultsError,
    Run,
    Tensor,
    merge_results,
    read_results,
    write_results,
)


def test_results_survive_a_round_trip(results, tmp_path):
    results.runs.append(Run(seed=2**100, started=datetime(2026, 1, 1)))
    write_results(results, tmp_path / "results.json")
    assert read_results(tmp_path / "results.json") == results
    assert read_results(tmp_path) == results


def test_the_file_is_strict_json_whatever_the_values(check_results, tmp_path):
    check = check_results.checks[0]
    check.nodes[0].max_error = np.float32("nan")
    check.message = "log \udc80"
    check.inputs = [
        Tensor.of("i", np.int64([2**63 - 1])),
        Tensor.of("f", np.float32([np.nan, -np.inf, -0.0, 0.1])),
    ]
    write_results(check_results, tmp_path / "r.json")
    json.loads((tmp_path / "r.json").read_text("utf-8"), parse_constant=pytest.fail)
    read = read_results(tmp_path / "r.json").checks[0]
    assert [list(t.values.values()) for t in read.inputs] == [
        ["9223372036854775807"],
        ["nan", "-inf", "-0.0", "0.1"],
    ]
    assert read.nodes[25].ratio > 1e300


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_again_by_an_editor_reads_the_same(results, tmp_path, encoding):
    path = tmp_path / "r.json"
    write_results(results, path)
    path.write_text(json.dumps(json.loads(path.read_bytes()), indent=2), encoding, newline="\r\n")
    assert read_results(path) == results


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:100], "not valid JSON"),
        (lambda text: "[" * 100_000, "not valid JSON"),
        (lambda text: "[]", "not a results file"),
        (lambda text: text.replace('"version":1,', '"version":2,'), "version 2.*Upgrade"),
        (lambda text: text.replace('"status":"new"', '"status":"<b>"'), r"findings\[0\]\.status"),
        (lambda text: text.replace('"pass":1', '"pass":-1'), "damaged.*tallies"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(results, tmp_path, damage, message):
    path = tmp_path / "shard.json"
    write_results(results, path)
    path.write_text(damage(path.read_text("utf-8")), "utf-8")
    with pytest.raises(ResultsError, match=rf"shard\.json.*{message}"):
        read_results(path)


def test_a_failed_write_keeps_the_old_file(results, tmp_path):
    write_results(results, tmp_path / "results.json")
    with pytest.raises(ResultsError, match="object"):
        write_results(Results(labels=[object()]), tmp_path / "results.json")
    assert read_results(tmp_path) == results
    assert len(list(tmp_path.iterdir())) == 1


def test_more_cases_take_no_more_room():
    results = Results()
    for index in range(1000):
        results.record_verdict("Add", "cpu", "error", reason=f"at address {index}", ratio=index / 999)
    tally = results.tallies["Add"]["cpu"][""][0]
    assert len(tally.reasons["error"]) == 5
    assert tally.ratios == {0: 1, 2: 9, 3: 20, 4: 70, 5: 200, 6: 700}
    assert (tally.verdicts, tally.worst_ratio) == ({"error": 1000}, 1)


def test_merging_adds_up_and_keeps_the_smallest_case(make_results):
    first, second = make_results(), make_results()
    second.findings[0].graph.nodes.pop()
    second.targets["gpu"]["adapter"] = "Other Adapter"
    before = copy.deepcopy([first, second])
    merged = merge_results([first, second])
    assert [first, second] == before
    assert merged.totals()["gpu"]["wrong"] == 4
    assert merged.coverage["Add"].features == {"rank:2": 2, "nan": 2, "rank:0": 4}
    assert merged.targets == {"cpu": {"version": "1.0"}, "gpu": {"adapter": "Test Adapter | Other Adapter"}}
    (add,) = (finding for finding in merged.findings if finding.label == "Add")
    assert (len(add.graph.nodes), add.occurrences) == (2, 2)
    assert merge_results([second, first]).findings == merged.findings


def test_a_fault_seen_by_any_shard_is_not_fixed(make_finding):
    parts = [Results(findings=[make_finding(status=status)]) for status in ("fixed", "known")]
    assert [finding.status for finding in merge_results(parts).findings] == ["known"]


def test_a_shard_is_never_counted_twice(results):
    with pytest.raises(ResultsError, match="twice"):
        merge_results([merge_results([results]), results])


def test_a_big_output_is_previewed_around_its_wrong_elements():
    expected = np.zeros((1000, 1000), ml_dtypes.bfloat16)
    actual = expected.copy()
    actual[700, 3:] = 2
    comparison = Comparison.of("y", expected, actual, 0.5, expected != actual)
    assert comparison.offending_count == 997
    assert len(comparison.actual.values) == 96
    assert (min(comparison.actual.values), comparison.offending[0]) == (700_002, 700_003)
    assert (comparison.errors[700_003], comparison.bounds[700_003]) == ("2", "0.5")


@pytest.mark.parametrize(
    ("value", "dtype", "values"),
    [
        (None, "empty optional", []),
        ([np.int64([1, 2]), np.int64([])], "sequence of 2", ["[1, 2]", "[]"]),
        ({1: 0.5}, "map", ["{1: 0.5}"]),
        (np.array(["a b", ""], object), "string", ["'a b'", "''"]),
        (np.array(-3, ml_dtypes.int4), "int4", ["-3"]),
        (np.zeros((0, 2), bool), "bool", []),
    ],
)
def test_every_kind_of_value_has_a_preview(value, dtype, values):
    tensor = Comparison.of("y", value, value).expected
    assert (tensor.dtype, list(tensor.values.values())) == (dtype, values)


def test_a_graph_preview_has_attributes_types_and_weights():
    graph = Graph.of(
        onnx.parser.parse_model(
            """<ir_version: 10, opset_import: ["": 21]>
            g (float[N,2] x) => (seq(float[2]) y) <int64[1] w = {4}> {
                c = Constant<value = float[2] {1, 0.1}>()
                y = my.Op<mode = "edge", pads = [1, 2], alpha = 0.1>(x, w, c) }"""
        )
    )
    assert graph.nodes[0].attributes == {"value": "float32[2] 1.0 0.1"}
    assert graph.nodes[1].op_type == "my.Op"
    assert graph.nodes[1].attributes == {"mode": "'edge'", "pads": "[1, 2]", "alpha": "0.1"}
    assert graph.types == {"x": "float32[N,2]", "w": "int64[1]", "y": "sequence(float32[2])"}
