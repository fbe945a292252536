"""What is shown of a finding: its cause, its case and its bug report."""

import copy
import itertools
import zipfile
from xml.etree import ElementTree

import numpy as np
import onnx.parser
import pytest
from markdown_it import MarkdownIt

from modeleditor_reports import (
    Comparison,
    Graph,
    Node,
    Results,
    Sighting,
    Tensor,
    merge_results,
    render_report,
)
from modeleditor_reports._site.bug_report import bug_report
from modeleditor_reports._site.display import tensor_rows
from modeleditor_reports._summary.findings import other_opset, specifications
from modeleditor_reports._summary.overview import Overview
from modeleditor_reports._summary.paths import finding_folder

NESTED = """<ir_version: 10, opset_import: ["": 21]>
g (bool c, int64 n, float[2] x) => (float[2] y) {
    y = If(c) <then_branch = a () => (float[2] t) <float w = {7}> { t = Mul(x, w) },
               else_branch = b () => (float[2] e) {
        e = Loop(n, c, x) <body = l (int64 i, bool go, float[2] v) => (bool go, float[2] u) { u = Sub(v, x) }>
    }>
}"""


def open_finding(page, results, folder):
    render_report(results, folder)
    page.goto((folder / finding_folder(results.findings[0]) / "index.html").as_uri())


@pytest.fixture
def explained(results):
    finding = results.findings[0]
    finding.explanation, finding.exotic = "float64 is computed in float32", "it needs NaN"
    finding.needs, finding.needless = ["opsets 11 to 22"], ["broadcasting"]
    finding.also = [Sighting(key="sqrt", label="Sqrt", verdict="wrong", dtype="int16", message="y is off")]
    finding.occurrences, finding.environment = 3, {"python": "3.11.7"}
    return results


def test_every_operator_of_a_cause_leads_to_its_finding(page, explained, tmp_path):
    index = render_report(explained, tmp_path)
    page.goto(index.as_uri())
    page.locator("#matrix tr", has_text="Sqrt").get_by_role("link", name="finding").click()
    assert page.locator(".answer").inner_text() == "float64 is computed in float32"
    assert page.locator("#conditions dd").all_inner_texts() == [
        "opsets 11 to 22",
        "broadcasting",
        "it needs NaN",
    ]
    assert "y is off" in page.locator("#also").inner_text()
    page.locator("#also").get_by_role("link", name="Sqrt").click()
    page.locator(".findings").get_by_role("link", name="Add").click()
    page.wait_for_url(f"**/{finding_folder(explained.findings[0])}/index.html")
    page.goto(index.with_name("findings.html").as_uri() + "?q=sqrt+int16")
    (row,) = page.locator("#findings tbody tr:visible").all_inner_texts()
    assert all(
        text in row for text in ("also Sqrt", "computed in float32", "opsets 11 to 22", "it needs NaN")
    )


def test_ci_outputs_give_the_cause(explained, tmp_path):
    render_report(explained, tmp_path)
    failures = ElementTree.parse(tmp_path / "junit.xml").findall(".//testcase[failure]")
    assert [test.get("name") for test in failures] == ["Add", "Sqrt"]
    for text in (failures[1][0].text, (tmp_path / "summary.md").read_text("utf-8")):
        for part in (
            "Add, Sqrt",
            "computed in float32",
            "Needs: opsets",
            "not need: broad",
            "Rare: it needs",
        ):
            assert part in text


def test_findings_go_by_status_and_then_by_rank(make_finding, tmp_path):
    ordered = [
        make_finding(key=str(number), label=f"Op{9 - number}", message=f"fault {number}", **fields)
        for number, fields in enumerate(
            [
                {},
                {"verdict": "crash"},
                {"verdict": "error"},
                {"verdict": "unsupported"},
                {"exotic": "it needs NaN", "target": "other"},
                {"status": "known"},
                {"status": "fixed"},
            ]
        )
    ]
    render_report(Results(findings=ordered[::-1]), tmp_path)
    for name, count in [("findings.html", 7), ("index.html", 5), ("summary.md", 5)]:
        text = (tmp_path / name).read_text("utf-8")
        places = [text.index(f"fault {number}") for number in range(count)]
        assert places == sorted(places), name


def test_a_broken_claim_is_a_finding_but_describes_no_failure(page, make_finding, tmp_path):
    results = Results(findings=[make_finding(verdict="unsupported", outputs=[], status="known")])
    results.record_verdict("Add", "gpu", "unsupported")
    results.record_verdict("Sub", "gpu", "wrong")
    assert "no finding describes" in Overview(results).cautions[0]
    page.goto(render_report(results, tmp_path).with_name("findings.html").as_uri() + "?show=declined")
    page.get_by_role("link", name="Add").click()
    assert "expected to support it" in page.locator("main").inner_text()


def test_shards_join_findings_that_share_any_key(make_finding):
    def finding(key, *others, **fields):
        also = [Sighting(key=other, label=other, verdict="wrong") for other in others]
        return make_finding(key=key, label=key, also=also, occurrences=1 + len(also), **fields)

    parts = [
        Results(findings=[finding("A", "B", needs=["x"], exotic="it needs NaN"), finding("B", target="cpu")]),
        Results(findings=[finding("C", "D", needs=["y"], status="known"), finding("E")]),
        Results(findings=[finding("B", "C", explanation="why"), finding("D", status="fixed")]),
    ]
    before, merged = copy.deepcopy(parts), merge_results(parts).findings
    assert [(f.target, f.keys) for f in merged] == [("cpu", ["B"]), ("gpu", list("CABD")), ("gpu", ["E"])]
    assert (merged[1].status, merged[1].explanation, merged[1].exotic) == ("new", "why", "")
    assert [seen.occurrences for seen in merged[1].sightings] == [2, 1, 2, 1]
    assert all(merge_results(order).findings == merged for order in itertools.permutations(parts))
    assert parts == before


@pytest.mark.parametrize(
    ("shape", "compute", "wrong", "behind"),
    [
        ((40, 50), lambda x: -x, (30, 7), [(30, 7)]),
        ((200,), lambda x: x + np.ones((3, 1), x.dtype), (2, 150), [(150,)]),
        ((40, 50), lambda x: x.sum(1), (30,), [(30, 0), (30, 49)]),
        ((40, 50), lambda x: x.sum(0, keepdims=True), (0, 45), [(0, 45), (39, 45)]),
        ((40, 50), lambda x: x @ np.ones((50, 3), x.dtype), (30, 2), [(30, 0), (30, 49)]),
        ((40, 50), lambda x: x.T, (7, 30), [(30, 7)]),
        ((400,), lambda x: x[[3, 390, 5]], (1,), [(390,)]),
        ((2, 60, 60), lambda x: x[:, ::2, ::2] + x[:, 1::2, 1::2], (1, 25, 4), [(1, 50, 8), (1, 51, 9)]),
    ],
)
def test_an_input_is_previewed_where_the_wrong_element_comes_from(shape, compute, wrong, behind):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    expected = compute(x)
    actual = expected.copy()
    actual[wrong] += 1
    preview = Tensor.behind("x", x, [Comparison.of("y", expected, actual, 0, expected != actual)])
    assert len(preview.values) <= 96
    for place in behind:
        assert preview.values[int(np.ravel_multi_index(place, shape))] == str(x[place])


def test_rows_of_a_preview_hide_no_gap():
    tensor = Tensor.of("x", np.arange(300), [96, 97, 99, 200])
    assert tensor_rows(tensor) == [("[96]", ["96", "97"]), ("[99]", ["99"]), ("[200]", ["200"])]


def test_branches_and_bodies_are_drawn(page, results, tmp_path):
    results.findings[0].graph = Graph.of(onnx.parser.parse_model(NESTED))
    open_finding(page, results, tmp_path)
    drawings = page.locator("svg.graph").all()
    assert [d.locator(".node text:first-of-type").all_text_contents() for d in drawings] == [
        ["If"],
        ["Mul"],
        ["Loop"],
        ["Sub"],
    ]
    assert drawings[0].locator(".input text:first-of-type").all_text_contents() == ["c", "x", "n"]
    assert page.locator("h3").last.inner_text() == "body of e = Loop, in else_branch of y = If"
    assert "7.0" in page.locator(".tensor", has_text="of a subgraph").inner_text()


def test_a_finding_says_that_it_was_shrunk_to_another_opset(page, results, tmp_path):
    assert other_opset(results.findings[0], results) == ""
    results.findings[0].opset = 14
    open_finding(page, results, tmp_path)
    assert "as drawn, at opsets 13, 21" in page.get_by_text("shrunk to opset 14").inner_text()


@pytest.mark.parametrize(
    ("operator", "opsets", "end"),
    [
        ("Conv", {"": 21}, "onnx.ai/onnx/operators/onnx__Conv.html#l-onnx-op-conv-11"),
        ("Conv", {"": 22}, "onnx__Conv.html#l-onnx-op-conv-22"),
        ("ai.onnx.ml.Scaler", {"ai.onnx.ml": 3}, "onnx_aionnxml_Scaler.html#l-onnx-opai-onnx-ml-scaler-1"),
        ("com.microsoft.Gelu", {}, "/docs/ContribOperators.md#com.microsoft.Gelu"),
        ("Gelu", {"": 13}, None),
        ("my.Op", {"my": 1}, None),
        ("com.microsoft.A) [b](c", {}, None),
    ],
)
def test_the_specification_is_linked_at_the_operators_version(make_finding, operator, opsets, end):
    links = specifications(make_finding(graph=Graph(nodes=[Node(op_type=operator)], opsets=opsets)))
    assert [link.endswith(end) for link in links.values()] == ([True] if end else [])


def test_the_bug_report_is_a_file_and_a_button(page, explained, tmp_path):
    open_finding(page, explained, tmp_path)
    finding = explained.findings[0]
    text = (tmp_path / finding_folder(finding) / "bug-report.md").read_text("utf-8")
    assert text.startswith("# Add (float32) gives a wrong result on gpu: float64 is computed in float32\n")
    for part in (
        "| 20.0 | 20.5 | 0.5 | 1e-05 |",
        "## Needs\n\n- opsets 11 to 22",
        "## Does not need\n\n- broadcasting",
        "- adapter: Test Adapter\n- python: 3.11.7",
        "#l-onnx-op-add-14)",
        "The script reads model.onnx",
        f"```python\n{finding.script}```",
    ):
        assert part in text
    page.get_by_role("button", name="Copy the bug report").click()
    page.get_by_text("Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == text
    with zipfile.ZipFile(tmp_path / finding_folder(finding) / "reproducer.zip") as archive:
        assert archive.read(archive.namelist()[-1]).decode() == text


@pytest.mark.parametrize(
    "text",
    [
        "<b>x</b> *a* `b` [c](d) ![e](f) &amp; | ~~g~~ \\",
        "```\n# a\n````",
        "- a",
        "+ a",
        "1. a",
        "---",
        "> a",
        "a #",
    ],
)
def test_text_stays_text_in_a_bug_report(make_finding, text):
    def tokens(value):
        fields = dict.fromkeys(
            ("label", "target", "dtype", "message", "explanation", "exotic", "script"), value
        )
        finding = make_finding(
            **fields,
            needs=[value],
            variation={value: value},
            environment={value: value},
            agreement={value + "2": "pass"},
            also=[Sighting(key="k", label=value, verdict="wrong", message=value)],
        )
        finding.outputs[0].expected.name = finding.outputs[0].actual.values[5] = value
        blocks = (
            MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(bug_report(finding, Results()))
        )
        return [token for block in blocks for token in block.children or [block]]

    parsed = tokens(text)
    assert [token.type for token in parsed] == [token.type for token in tokens("plain")]
    assert [token.content for token in parsed if token.type == "fence"] == [text + "\n"] * 2
    assert [token.content for token in parsed if token.type == "text"].count(" ".join(text.split())) >= 4
