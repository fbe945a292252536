import dataclasses
import json
import math
import shutil
from pathlib import Path

import pytest

from modeleditor_conformance import ConformanceError, labels
from modeleditor_conformance._findings.baselines import Baseline
from modeleditor_conformance._findings.passes import mark_of
from modeleditor_conformance._generators.drawing import Origin, draw
from modeleditor_conformance._running.plan import Plan, searches, select_labels
from modeleditor_conformance._running.suite import Suite
from modeleditor_reports import ResultsError, merge_results
from modeleditor_reports._summary.cautions import cautions, remarks

PLAN = Plan(targets=("faulty_targets:from_environment",), patterns=("Neg",), cases=40)


@pytest.fixture
def run(monkeypatch):
    monkeypatch.chdir(Path(__file__).parent)

    def run(fault, **changes):
        monkeypatch.setenv("PLANTED_FAULT", fault)
        suite = Suite(dataclasses.replace(PLAN, **changes))
        suite.run()
        assert not suite.record.problems
        results = suite.results()
        if suite.plan.update_baseline:
            suite.update_baselines(results)
        return results

    return run


def cases_of(plan):
    return [
        (job.label, index) for job in searches(plan, select_labels(plan.patterns)) for index in job.indices
    ]


def test_shards_share_out_exactly_the_cases_asked_for():
    plan = Plan(targets=(), cases=12_345)
    shards = [cases_of(dataclasses.replace(plan, shard=(number, 3))) for number in (1, 2, 3)]
    assert sorted(case for shard in shards for case in shard) == sorted(set(cases_of(plan)))
    assert sum(map(len, shards)) == 12_345
    assert max(map(len, shards)) < 1.1 * min(map(len, shards))


def test_operators_are_selected_as_users_type_them():
    assert select_labels(["conv", "ZipMap", "ReduceL?"]) == [
        "Conv",
        "ReduceL1",
        "ReduceL2",
        "ai.onnx.ml.ZipMap",
    ]
    assert select_labels([]) == labels()
    with pytest.raises(ConformanceError, match="Did you mean Softmax"):
        select_labels(["Sofmax"])


def test_a_baseline_tells_known_from_new_and_fixed(run, tmp_path):
    found = run("raise", baseline=tmp_path, update_baseline=True).findings
    assert [(finding.status, finding.verdict) for finding in found] == [("known", "error")]
    (path,) = tmp_path.iterdir()
    path.write_text(path.read_text().replace('"note": ""', '"note": "reported", "issue": 123'))
    path.write_text(path.read_text().replace('"target"', '"owner": "us", "target"'))

    def stored():
        return {name: content for name, content in json.loads(path.read_bytes()).items() if name != "passed"}

    before = stored()
    # One case of another seed need not meet the fault, but the stored case does.
    (known,) = run("raise", baseline=tmp_path, update_baseline=True, seed=5, cases=1).findings
    assert (known.status, known.note, known.key) == ("known", "reported", found[0].key)
    assert run("none", baseline=tmp_path, update_baseline=True, patterns=("Abs",), cases=1).findings == []
    assert stored() == before

    run("fallback", baseline=tmp_path, update_baseline=True, cases=1)
    assert stored() == before
    (fixed,) = run("none", baseline=tmp_path, update_baseline=True, cases=1).findings
    assert fixed.status == "fixed" and stored() == before | {"findings": []}


def test_a_pass_that_was_recorded_of_another_case_proves_nothing(run, tmp_path):
    run("none", baseline=tmp_path, update_baseline=True, cases=4)
    assert [finding.key for finding in run("fallback", baseline=tmp_path, cases=4).findings] == [
        "Neg:fell_back:regression"
    ]
    (path,) = tmp_path.iterdir()
    document = json.loads(path.read_bytes())
    marks = document["passed"]["quick at seed 0"]
    # The first keeps its mark, as a redrawn case may by chance.
    marks["Neg"] = marks["Neg"][0] + "".join("0" if mark != "0" else "1" for mark in marks["Neg"][1:])
    path.write_text(json.dumps(document))
    assert run("fallback", baseline=tmp_path, cases=4).findings == []


def test_a_second_fault_with_a_known_key_shows_at_another_seed(run, tmp_path):
    run("vectors", baseline=tmp_path, update_baseline=True, cases=100)
    assert {f.status for f in run("vectors", baseline=tmp_path, seed=1, cases=100).findings} == {"known"}
    findings = run("vectors and long", baseline=tmp_path, seed=1, cases=100).findings
    assert "Neg:wrong:value:float:regression" in {f.key for f in findings if f.status == "new"}


def test_a_recheck_does_not_blame_the_other_draw_of_a_case_that_has_its_mark(run, tmp_path):
    def twins():
        for index in range(5000):
            small = draw(Origin(0, "Neg", index, False))
            if small.case.dtype == "float32" and [x.ndim for x in small.trial.feeds.values()] == [1]:
                large = draw(Origin(0, "Neg", index, True)).trial
                if mark_of(large) == mark_of(small.trial) and [x.ndim > 1 for x in large.feeds.values()] == [
                    True
                ]:
                    yield index, mark_of(large)

    index, mark = next(twins())
    run("vectors", baseline=tmp_path, update_baseline=True, seed=1, cases=100)
    (path,) = tmp_path.iterdir()
    document = json.loads(path.read_bytes())
    document["passed"] = {"quick at seed 0": {"Neg": "-" * index + mark}}
    path.write_text(json.dumps(document))
    assert {f.status for f in run("vectors", baseline=tmp_path, seed=1, cases=100).findings} == {"known"}


def test_one_listed_crash_that_does_not_repeat_stands_for_the_next(run, tmp_path):
    folder = tmp_path / "baselines"
    run(f"crash while there is no {tmp_path / 'first'}", baseline=folder, update_baseline=True)
    (path,) = folder.iterdir()
    document = json.loads(path.read_bytes())
    document["findings"][0] |= {"key": "Abs:crash:died", "aliases": []}
    path.write_text(json.dumps(document))
    findings = run(f"crash while there is no {tmp_path / 'second'}", baseline=folder, seed=1).findings
    assert [(finding.key, finding.status) for finding in findings] == [("Abs:crash:died", "known")]


def test_an_entry_without_a_case_excuses_only_what_comes_and_goes(run, tmp_path):
    run("none", baseline=tmp_path, update_baseline=True)
    (path,) = tmp_path.iterdir()
    entry = {"key": "Neg:wrong:value:float", "label": "Neg", "verdict": "wrong"}
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"findings": [entry]}))

    def regresses(fault):
        return f"{entry['key']}:regression" in {f.key for f in run(fault, baseline=tmp_path).findings}

    assert (regresses("flaky"), regresses("vectors and long")) == (False, True)


def test_a_run_that_judges_nothing_keeps_the_record_of_passes(run, tmp_path):
    run("none", baseline=tmp_path, update_baseline=True, cases=4)
    (path,) = tmp_path.iterdir()
    before = path.read_bytes()
    (lost,) = run("fallback", baseline=tmp_path, update_baseline=True, cases=4).findings
    assert (lost.status, path.read_bytes()) == ("new", before)


def test_errors_under_one_heading_have_their_own_keys_except_in_version_1(run, tmp_path):
    (first,) = run("heading one", baseline=tmp_path, update_baseline=True).findings
    assert first.message.partition("\n")[0].endswith("core.cpp:107: heading one")
    assert "new" in {f.status for f in run("heading other", baseline=tmp_path).findings}
    (path,) = tmp_path.iterdir()
    document = json.loads(path.read_bytes())
    heading = {"key": first.key.rpartition("-")[0], "message": "ValueError: Exception from core.cpp:107:"}
    path.write_text(json.dumps(document | {"version": 1, "findings": [document["findings"][0] | heading]}))
    assert [f.status for f in run("heading one", baseline=tmp_path).findings] == ["known"]


def test_shards_belong_together_only_with_one_baseline_and_never_with_their_whole(run, tmp_path):
    known, empty = tmp_path / "known", tmp_path / "empty"
    empty.mkdir()
    both = {"patterns": ("Abs", "Neg"), "cases": 4}
    run("none", baseline=known, update_baseline=True, **both)
    first, second = (run("none", baseline=known, shard=(number, 2), **both) for number in (1, 2))
    assert not cautions(merge_results([first, second]))
    assert cautions(merge_results([first, run("none", baseline=empty, shard=(2, 2), **both)]))
    with pytest.raises(ResultsError, match="whole and in shards"):
        merge_results([first, second, run("none", baseline=known, **both)])


def test_every_selected_label_gets_a_case():
    assert sorted(cases_of(Plan(targets=(), patterns=("Abs", "Neg"), cases=1))) == [("Abs", 0), ("Neg", 0)]


def test_a_budget_that_cuts_the_search_short_is_mentioned(run):
    assert remarks(run("none", seconds=1e-9)) == ["The budget ended the search after 0 of 40 cases."]
    assert remarks(run("none", seconds=600)) == []


def test_a_slow_case_is_no_regression_beside_known_hangs(run, tmp_path, monkeypatch):
    from modeleditor_conformance._targets import Outcome, Target

    attempt, waits = Target.attempt, []

    def slowly(target, trial, seconds):
        outcome = attempt(target, trial, seconds)
        waits.append(seconds)
        takes = math.inf if outcome.verdict == "error" else slowness
        return Outcome(verdict="timeout", message="no answer") if takes > seconds else outcome

    monkeypatch.setattr(Target, "attempt", slowly)
    slowness = 0
    run("raise", baseline=tmp_path, update_baseline=True)
    slowness = 20
    assert {f.status for f in run("raise", baseline=tmp_path).findings} == {"known"}
    assert min(waits) < slowness


def test_one_fault_has_one_key_for_a_family_of_types_at_any_seed(run, monkeypatch):
    monkeypatch.setattr(Suite, "_shrinks", lambda suite: [])
    for seed in (1, 2):
        keys = {finding.key for finding in run("tail", seed=seed, cases=80).findings}
        assert {key for key in keys if ":value:" in key} == {
            "Neg:wrong:value:float",
            "Neg:wrong:value:integer",
        }


def test_faults_of_single_types_have_their_own_keys(run):
    found = {
        finding.key: finding.dtype for finding in run("two types").findings if finding.symptom == "value"
    }
    assert found == {"Neg:wrong:value:float16": "float16", "Neg:wrong:value:float64": "float64"}


def test_shrinking_keeps_a_gross_error_gross(run):
    (finding,) = (f for f in run("slight or gross").findings if f.symptom == "value")
    assert finding.inputs[0].size == 5


def test_a_version_1_entry_covers_its_family_also_after_an_update(run, tmp_path):
    shutil.copy(Path(__file__).parent / "version_1/faulty_targets_from_environment.json", tmp_path)
    run("tail", baseline=tmp_path, update_baseline=True, cases=1)
    baseline = Baseline.read(tmp_path, PLAN.targets[0])
    assert baseline.find("Neg:wrong:value:float16").note == "The tail is not written."
    assert baseline.find("Neg:wrong:value:int64") is None


def test_a_narrow_selection_gets_the_cases_of_the_rest():
    whole = len(cases_of(Plan(targets=())))
    assert len(cases_of(Plan(targets=(), patterns=("Add",)))) == 1000
    assert 0.95 * whole < len(cases_of(Plan(targets=(), patterns=("Reduce*",)))) <= whole


@pytest.mark.slow
def test_a_fault_that_needs_a_history_gets_one_in_its_reproducer(run):
    findings = run("history").findings
    assert findings
    for finding in findings:
        (earlier,) = json.loads(finding.files["case.json"])["earlier"]
        assert "Neg" in "".join(earlier["model"])
        assert "alive.append(session)" in finding.script


@pytest.mark.slow
def test_crashes_are_counted_and_shrunk(run):
    results = run("segfault", cases=6)
    (finding,) = results.findings
    assert (finding.verdict, finding.inputs[0].shape) == ("crash", [1, 1])
    assert sum(results.totals()[PLAN.targets[0]].values()) == 6


def test_deep_draws_new_cases_until_its_budget_is_spent(run, monkeypatch):
    from modeleditor_conformance._running import bench, jobs, suite

    clock = iter(range(10**6))
    ticking = type("Clock", (), {"monotonic": staticmethod(lambda: next(clock))})
    monkeypatch.setattr(bench, "time", ticking)
    monkeypatch.setattr(suite, "time", ticking)
    monkeypatch.setitem(jobs.PROFILES, "deep", dataclasses.replace(jobs.PROFILES["deep"], cases=10, large=0))
    drawn, draw = [], jobs.draw
    monkeypatch.setattr(jobs, "draw", lambda origin: drawn.append(origin.index) or draw(origin))
    run("none", profile="deep", cases=None, seconds=60)
    assert 20 < len(drawn) < 60
    assert drawn == sorted(set(drawn))


def test_findings_that_the_budget_does_not_reach_are_reported_unshrunk(run, monkeypatch):
    from modeleditor_conformance._running import jobs

    carry_out = Suite._carry_out

    def run_out_of_time(self, stage, work, seconds):
        carry_out(self, stage, work, 1e-9 if stage == "Shrinking" else seconds)

    monkeypatch.setattr(Suite, "_carry_out", run_out_of_time)
    monkeypatch.setattr(jobs.Shrink, "_smallest", lambda *arguments: pytest.fail("there is no time for this"))
    (finding,) = run("raise", cases=10, seconds=600).findings
    assert (finding.status, finding.verdict) == ("new", "error")
    assert "not shrunk" in finding.variation
    assert "case.json" in finding.files


def test_one_finding_does_not_take_the_time_of_the_others(monkeypatch):
    suite = Suite(dataclasses.replace(PLAN, gateways=("popen", "popen")))
    monkeypatch.setattr(suite, "_unexplained", lambda: list("abcd"))
    assert [job.share for job in suite._shrinks()] == [1 / 2, 2 / 3, 1, 1]


def test_a_broken_generator_is_reported_and_never_passed_over(monkeypatch):
    from modeleditor_conformance._running import jobs

    monkeypatch.chdir(Path(__file__).parent)
    monkeypatch.setattr(jobs, "draw", lambda origin: 1 / 0)
    suite = Suite(dataclasses.replace(PLAN, cases=2))
    suite.run()
    assert [problem.partition(" (")[0] for problem in suite.record.problems] == [
        f"case {index} of Neg: ZeroDivisionError: division by zero" for index in (0, 1)
    ]
