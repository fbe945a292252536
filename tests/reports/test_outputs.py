"""The files of a report, and the command that makes them."""

import random
import re
import subprocess
import sys
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import onnx
import pytest
from click.testing import CliRunner

from modeleditor_conformance._cli import main
from modeleditor_reports import Graph, Node, Results, Run, read_results, render_report, write_results
from modeleditor_reports._site.drawing import draw
from modeleditor_reports._summary.paths import finding_folder


def junit_outcomes(folder):
    tests = ElementTree.parse(folder / "junit.xml").iter("testcase")
    return {
        (test.get("classname"), test.get("name")): next(
            (c.tag for c in test if c.tag != "system-out"), "passed"
        )
        for test in tests
    }


def badge_text(folder):
    return ElementTree.parse(folder / "badge.svg").getroot()[0].text.removeprefix("conformance: ")


def test_junit_fails_only_on_new_findings_and_passes_only_what_passed(results, tmp_path):
    results.findings[0].message = "<&>\x00\x1b[31m"
    render_report(results, tmp_path)
    outcomes = junit_outcomes(tmp_path)
    assert {label: outcome for (target, label), outcome in outcomes.items() if target == "gpu"} == {
        "Add": "failure",
        "Conv": "skipped",
        "Det": "skipped",
        "TopK": "skipped",
        "Relu": "passed",
    }
    root = ElementTree.parse(tmp_path / "junit.xml").getroot()
    assert (root.get("tests"), root.get("failures"), root.get("skipped")) == ("11", "1", "4")


def test_junit_covers_checks(check_results, tmp_path):
    render_report(check_results, tmp_path)
    assert junit_outcomes(tmp_path) == {("gpu", "net.onnx"): "failure"}


def test_the_summary_keeps_messages_as_text(results, tmp_path):
    results.findings[0].message = "<img src=x> | [a](b) @team"
    render_report(results, tmp_path)
    summary = (tmp_path / "summary.md").read_text("utf-8")
    assert summary.startswith("## 1 new finding on gpu\n")
    assert r"| gpu | Add | wrong | \<img src=x\> \| \[a\](b) \@team |" in summary


@pytest.mark.parametrize(
    ("run", "verdict", "badge"),
    [
        (Run(), "pass", "passing"),
        (Run(), None, "incomplete"),
        (Run(), "unsupported", "incomplete"),
        (Run(), "fell_back", "incomplete"),
        (Run(), "wrong", "incomplete"),
        (Run(interrupted=True), "pass", "incomplete"),
        (Run(shard="1/2"), "pass", "incomplete"),
        (Run(shard="1/1"), "pass", "passing"),
    ],
)
def test_only_a_whole_clean_run_is_passing(tmp_path, run, verdict, badge):
    results = Results(runs=[run], targets={"cpu": {}})
    if verdict:
        results.record_verdict("Add", "cpu", verdict)
    render_report(results, tmp_path)
    assert badge_text(tmp_path) == badge


def test_every_link_leads_to_a_file(make_results, check_results, tmp_path):
    results = make_results()
    results.checks = check_results.checks
    render_report(results, tmp_path / "changes", against=make_results(day=1))
    for name, content in [("run", results), ("check", check_results), ("empty", Results())]:
        render_report(content, tmp_path / name, history=[make_results(day=1)])
    links = [
        page.parent / link
        for page in tmp_path.rglob("*.html")
        for link in re.findall(r'(?:href|src)="(?!data:|https:)([^"#?]+)', page.read_text("utf-8"))
    ]
    assert len(links) > 100
    assert [link for link in links if not link.is_file()] == []


def test_results_cannot_write_outside_the_folder_or_add_a_page(make_finding, tmp_path):
    names = [
        "../../../a.onnx",
        str(tmp_path / "b.onnx"),
        "..\\..\\c",
        "index.html",
        "x.svg",
        "X.SVG",
        "",
        "d",
        "d/e",
    ]
    finding = make_finding(key="../..", label="../../x", target="/t", files={n: n.encode() for n in names})
    results = Results(findings=[finding])
    results.record_verdict("../../x", "/t", "wrong")
    out = tmp_path / "deep" / "out"
    render_report(results, out)
    assert all(path.is_relative_to(out) for path in tmp_path.rglob("*") if path.is_file())
    written = [path for path in (out / finding_folder(finding)).rglob("*") if path.is_file()]
    assert [path.name for path in written if path.suffix.lower() in (".html", ".svg")] == ["index.html"]
    assert {name.encode() for name in names} <= {path.read_bytes() for path in written}


def test_a_second_report_removes_the_firsts_pages_and_nothing_else(results, tmp_path):
    out = tmp_path / "out"
    render_report(results, out)
    mine = [out / finding_folder(results.findings[0]) / "notes.txt", tmp_path / "outside.txt"]
    for path in mine:
        path.write_text("mine")
    with (out / ".report-files").open("a") as manifest:
        manifest.write("\n../outside.txt")
    render_report(Results(), out)
    assert list((out / "findings").rglob("*")) == [mine[0].parent, mine[0]]
    assert mine[1].exists()


def test_history_carries_over_from_report_to_report(make_results, tmp_path):
    for day in (1, 2, 3):
        results = make_results(day)
        results.findings[0].key = f"seen on day {day}"
        render_report(results, tmp_path, history=[tmp_path] if day > 1 else [])
    render_report(results, tmp_path, history=[tmp_path, tmp_path / "results.json"])
    assert "3 runs" in (tmp_path / "trends.html").read_text("utf-8")
    assert "2026-03-02: 1 finding appeared, 1 not seen again" in (tmp_path / "summary.md").read_text("utf-8")


def test_a_finding_whose_operator_was_not_run_is_not_gone(make_results, tmp_path):
    results = Results(runs=[Run()])
    results.record_verdict("Relu", "gpu", "pass")
    render_report(results, tmp_path, history=[make_results()])
    assert "0 not seen again" in (tmp_path / "summary.md").read_text("utf-8")


def test_the_command_merges_shards_and_exits_by_what_it_found(make_results, tmp_path):
    shards = [make_results(), make_results()]
    for index, shard in enumerate(shards):
        write_results(shard, tmp_path / f"{index}.json")
    shards[0].findings[0].status = "known"
    write_results(shards[0], tmp_path / "known.json")

    def run(*names):
        return CliRunner().invoke(
            main, ["report", *(str(tmp_path / name) for name in names), "--out", str(tmp_path / "out")]
        )

    assert run("0.json", "1.json").exit_code == 1
    assert read_results(tmp_path / "out").totals()["cpu"]["pass"] == 30
    assert run("known.json").exit_code == 0
    assert badge_text(tmp_path / "out") == "3 known findings"
    missing = run("absent.json")
    assert (missing.exit_code, "absent.json" in missing.output) == (2, True)


@pytest.mark.parametrize("seed", range(20))
def test_boxes_of_a_drawing_stay_inside_it_and_apart(seed):
    rng = random.Random(seed)
    names, nodes = ["a", "b", "a rather long name" * 3, ""], []
    for index in range(rng.randint(1, 20)):
        nodes.append(
            Node(op_type="Op", inputs=rng.choices(names, k=rng.randint(0, 3)), outputs=[f"v{index}"])
        )
        names.append(f"v{index}")
    drawing = draw(Graph(nodes=nodes, outputs=[names[-1], "a"]))
    assert len(drawing.edges) == 2 + sum(bool(name) for node in nodes for name in node.inputs)
    for box in drawing.boxes:
        assert box.width / 2 <= box.x <= drawing.width - box.width / 2
        assert 0 <= box.y <= drawing.height - box.height
    for one, other in combinations(drawing.boxes, 2):
        assert one.y != other.y or abs(one.x - other.x) > (one.width + other.width) / 2


def test_the_package_imports_none_of_the_others():
    code = "import sys, modeleditor_reports.cli; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert set(re.findall(r"(?<!\S)modeleditor\w*", modules)) == {"modeleditor_reports"}


def test_the_overview_names_every_broken_target(make_finding, tmp_path):
    crashes = [make_finding(key=str(index), verdict="crash") for index in range(20)]
    quiet = make_finding(target="other", verdict="error", message="the only fault of this target")
    assert quiet.message in render_report(Results(findings=[*crashes, quiet]), tmp_path).read_text("utf-8")


def test_files_of_format_version_1_still_open(tmp_path):
    stored = Path(__file__).parent / "version_1"
    results = read_results(stored / "results.json")
    assert results.totals()["gpu"]["wrong"] == 2
    assert results.findings[0].outputs[0].actual.values[5] == "20.5"
    assert onnx.load_from_string(results.findings[0].files["model.onnx"]).graph.node[0].op_type == "Mul"
    assert results.checks[0].nodes[1].fell_back
    render_report(results, tmp_path, history=[stored / "history.json"])
    assert "2026-03-01: 1 finding appeared" in (tmp_path / "summary.md").read_text("utf-8")
