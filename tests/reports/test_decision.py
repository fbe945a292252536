"""What keeps results from passing, and what the pages say of cases that were not judged."""

import re
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from modeleditor_reports import Comparison, Finding, Results, ResultsError, Run, merge_results, render_report
from modeleditor_reports._summary.coverage import drawn
from modeleditor_reports._summary.overview import Overview


def passing(**run):
    results = Results(runs=[Run(**{"seed": 1, "planned": ["Add"], **run})], targets={"t": {}})
    results.record_case("Add", ["rank:2"])
    results.record_verdict("Add", "t", "pass", dtype="float32", opset=14)
    return results


@pytest.mark.parametrize(
    ("run", "words"),
    [
        ({"interrupted": True}, "interrupted"),
        ({"planned": ["Add", "Sub"]}, "before it had any case of Sub"),
        ({"problems": ["Traceback (most recent call last):\n  ...\nKeyError: 3\n"]}, "KeyError: 3"),
        ({"shard": "1/2"}, "only 1 of 2 shards"),
    ],
)
def test_what_is_incomplete_has_status_2(run, words):
    assert Overview(passing()).exit_status == 0
    overview = Overview(passing(**run))
    assert overview.exit_status == 2 and words in " ".join(overview.cautions)


def test_a_dispute_fails_the_run():
    results = passing()
    results.record_verdict("Sub", "t", "disputed")
    assert Overview(results).exit_status == 2 and "Sub" in Overview(results).cautions[0]


@pytest.mark.parametrize(
    "other", [{"seed": 2}, {"profile": "ci"}, {"plan": {"cases": "9"}}, {"shard": "2/3"}]
)
def test_shards_of_different_runs_are_no_whole(other):
    first = replace(passing(shard="1/2"), is_one_shard=True)
    assert (
        Overview(first).exit_status == Overview(merge_results([first, passing(shard="2/2")])).exit_status == 0
    )
    assert Overview(merge_results([first, passing(**{"shard": "2/2", **other})])).exit_status == 2


def test_a_run_that_is_repeated_counts_again_only_on_another_machine():
    first, again = passing(plan={"cases": "1"}), passing(plan={"cases": "1"})
    with pytest.raises(ResultsError, match="counted twice"):
        merge_results([first, again])
    again.targets["t"] = {"adapter": "another"}
    assert merge_results([first, again]).totals()["t"]["pass"] == 2


def test_an_incomplete_night_is_no_fix(tmp_path):
    nights = [passing(started=datetime(2026, 1, day, tzinfo=UTC), interrupted=day == 2) for day in (1, 2, 3)]
    nights[0].findings = nights[2].findings = [Finding(key="k", target="t", label="Add", verdict="wrong")]
    render_report(nights[1], tmp_path, history=nights[:1])
    assert "0 not seen again" in (tmp_path / "summary.md").read_text()
    render_report(nights[2], tmp_path, history=[tmp_path])
    assert "0 findings appeared" in (tmp_path / "summary.md").read_text()
    assert 'aria-label="Open findings: 1, 1"' in (tmp_path / "trends.html").read_text("utf-8")


def test_coverage_counts_judged_cases_and_shows_the_rest():
    results = passing()
    results.record_verdict("Add", "t", "fell_back", dtype="float64", opset=7)
    results.record_verdict("Add", "u", "unsupported", dtype="float32", opset=14)
    results.coverage["Add"].possible = {
        "type": ["int8", "float32"],
        "opset": ["7-12", "13-21"],
        "rank": ["1", "2"],
    }
    shown = drawn(results, "Add")
    assert (shown.groups["type"], shown.not_on) == ({"float32": 1}, {"u": ["float32"]})
    assert shown.never == {"type": ["float64", "int8"], "opset": ["7-12"], "rank": ["1"]}


def test_a_finding_from_a_graph_can_be_the_only_one_that_fails():
    results = passing()
    results.record_verdict("Add", "u", "pass")
    results.findings = [
        Finding(key="k", target="t", label="Mul", verdict="wrong", agreement={"t": "wrong", "u": "pass"})
    ]
    assert {"alone", "differ"} <= next(row for row in Overview(results).rows if row.label == "Mul").tags("t")


def test_an_error_is_measured_from_the_exact_value():
    exact = np.float64([1 + 2.0**-24 * 0.9])
    actual = np.nextafter(np.float32([1]), 0)
    bound = float(exact[0] - actual[0]) * 0.9999
    shown = Comparison.of("y", exact.astype(np.float32), actual, bound, True, exact)
    assert float(shown.errors[0]) > float(shown.bounds[0]) and shown.expected.values[0].startswith(
        "1.00000005"
    )


def test_the_replay_command_names_its_target_as_one_word(tmp_path):
    results = passing()
    results.findings = [
        Finding(key="k", target="a:b[c=$(d)]", label="Add", verdict="wrong", files={"f": b""})
    ]
    render_report(results, tmp_path)
    page = next(tmp_path.glob("findings/*/index.html")).read_text("utf-8")
    assert re.search(r"replay findings/\S+ --target &#39;a:b\[c=\$\(d\)\]&#39;", page)
