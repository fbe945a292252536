"""One run against an earlier one."""

import pytest
from click.testing import CliRunner

from modeleditor_conformance._cli import main
from modeleditor_reports import Results, ResultsError, Run, Sighting, render_report, write_results
from modeleditor_reports._summary.changes import Changes
from modeleditor_reports._summary.overview import Overview


def run_of(target="t", seed=1, **verdicts):
    results = Results(runs=[Run(seed=seed)], targets={target: {}})
    for label, names in verdicts.items():
        for verdict in names.split():
            results.record_verdict(label, target, verdict, dtype="int8", opset=21)
    return results


def report(*arguments):
    return CliRunner().invoke(main, ["report", *map(str, arguments)])


@pytest.mark.parametrize(
    ("before", "after", "same_seed", "other_seed"),
    [
        ("pass pass", "pass wrong", "newly wrong", "newly wrong"),
        ("unsupported", "crash", "newly wrong", "newly wrong"),
        ("pass wrong", "wrong wrong", "newly wrong", ""),
        ("wrong pass", "pass pass", "fixed", "fixed"),
        ("wrong wrong", "wrong pass", "", ""),
        ("wrong pass", "unsupported pass", "no longer supported", "no longer supported"),
        ("pass", "fell_back", "no longer supported", "no longer supported"),
        ("pass pass", "pass unsupported", "no longer supported", ""),
        ("unsupported", "pass", "newly supported", "newly supported"),
        ("unsupported pass", "pass pass", "newly supported", ""),
        ("wrong", "unspecified", "", ""),
        ("wrong", "", "", ""),
        ("", "wrong", "", ""),
    ],
)
def test_each_change_has_its_kind(before, after, same_seed, other_seed):
    for seed, kind in [(1, same_seed), (2, other_seed)]:
        changes = Changes(Overview(run_of(Abs=after, Neg="pass")), run_of(seed=seed, Abs=before, Neg="pass"))
        assert "".join(change.kind for change in changes.entries) == kind
        remarks = " ".join(changes.remarks)
        assert ("differ in seed" in remarks, "Not compared" in remarks) == (seed == 2, not (before and after))


def test_a_fault_that_a_replay_still_shows_is_not_fixed(make_finding):
    new = run_of(Abs="pass")
    new.findings = [make_finding(target="t", label="Abs", dtype="int8", status="known")]
    assert Changes(Overview(new), run_of(seed=2, Abs="wrong")).entries == []
    assert Changes(Overview(run_of(seed=2, Abs="wrong")), new).entries == []


def test_targets_pair_by_name_or_else_one_with_one(results):
    assert Changes(Overview(run_of("v2", Abs="pass")), run_of("v1", Abs="pass")).pairs == {"v2": "v1"}
    assert Changes(Overview(results), run_of("gpu", Abs="pass")).pairs == {"gpu": "gpu"}
    with pytest.raises(ResultsError, match=r"no target in common.*cpu, gpu.*v1"):
        Changes(Overview(results), run_of("v1", Abs="pass"))
    with pytest.raises(ResultsError, match="earlier results hold no cases"):
        Changes(Overview(results), Results())


def test_a_cause_under_another_key_neither_appears_nor_goes(make_results, tmp_path):
    old, new = make_results(day=1), make_results()
    old.findings[0].key = "led by another"
    old.findings[0].also = [Sighting(key=new.findings[0].key, label="Add", verdict="wrong")]
    changes = Changes(Overview(new), old)
    assert changes.appeared == changes.gone == []
    render_report(old, tmp_path)
    render_report(new, tmp_path, history=[tmp_path])
    assert "0 findings appeared, 0 not seen again" in (tmp_path / "summary.md").read_text("utf-8")


def test_the_command_shows_what_changed(page, make_finding, tmp_path):
    old = run_of(Abs="pass", Cos="wrong", Det="unsupported", Exp="pass", Neg="pass")
    new = run_of(Abs="wrong", Cos="pass", Det="pass", Exp="unsupported", Neg="pass")
    old.findings = [make_finding(key="cos", target="t", label="Cos", message="the old fault")]
    new.findings = [make_finding(key="abs", target="t", label="Abs", dtype="int8")]
    write_results(old, tmp_path / "old.json")
    write_results(new, tmp_path / "new.json")
    done = report(tmp_path / "new.json", "--against", tmp_path / "old.json", "--out", out := tmp_path / "out")
    counts = "1 newly wrong, 1 no longer supported, 1 fixed, 1 newly supported"
    assert done.exit_code == 1 and counts in done.output
    assert "| fixed | t | Cos | int8 | 1 wrong | 1 pass |" in (out / "summary.md").read_text("utf-8")
    page.goto((out / "index.html").as_uri())
    page.get_by_role("link", name=counts).click()
    page.get_by_text("the old fault").wait_for()
    assert page.locator("#appeared a").all_inner_texts() == ["Abs"]
    for kind, label in [
        ("Fixed", "Cos"),
        ("Newly supported", "Det"),
        ("No longer supported", "Exp"),
        ("Newly wrong", "Abs"),
    ]:
        page.get_by_role("radiogroup").get_by_text(kind).click()
        assert page.locator("#changes tbody tr:visible th a").all_inner_texts() == [label]
    page.get_by_role("link", name="1 of 1 fail").first.click()
    page.wait_for_url("**/findings/t-Abs-*/index.html")


@pytest.mark.parametrize("history", ["site", "site/history.json", "empty"])
def test_the_first_night_has_no_history_yet(tmp_path, history):
    (tmp_path / "empty").mkdir()
    write_results(run_of(Abs="pass"), tmp_path / "night.json")
    done = report(tmp_path / "night.json", "--history", tmp_path / history, "--out", tmp_path / "site")
    assert done.exit_code == 0 and f"no history at {tmp_path / history} yet" in done.output


def test_a_damaged_history_is_an_error_and_is_kept(tmp_path):
    write_results(run_of(Abs="pass"), tmp_path / "night.json")
    (tmp_path / "history.json").write_text("{")
    done = report(tmp_path / "night.json", "--history", tmp_path, "--out", tmp_path)
    assert (done.exit_code, (tmp_path / "history.json").read_text()) == (2, "{")
