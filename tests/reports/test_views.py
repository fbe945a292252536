"""Filtered, ranked and narrow views of the tables, in real Chromium."""

import pytest

from modeleditor_reports import Results, Run, render_report

expect = pytest.importorskip("playwright.sync_api").expect

PHONE = {"width": 360, "height": 740}


def names(page, table):
    return page.locator(f"#{table} tbody tr:visible th")


def choose(page, name):
    page.get_by_role("radiogroup").get_by_text(name, exact=True).click()


@pytest.fixture
def site(results, tmp_path):
    return render_report(results, tmp_path).parent.as_uri()


@pytest.mark.parametrize("viewport", [PHONE, {"width": 1200, "height": 500}])
@pytest.mark.parametrize(
    ("link", "table"),
    [
        ("index.html?show=new", "matrix"),
        ("accuracy.html?q=add", "accuracy"),
        ("compare.html?q=conv", "support"),
    ],
)
def test_a_link_to_a_filtered_view_shows_its_result(page, site, link, table, viewport):
    page.set_viewport_size(viewport)
    page.goto(f"{site}/{link}")
    expect(names(page, table).first).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("searchbox")).to_be_in_viewport()
    page.goto(f"{site}/{link.partition('?')[0]}")
    assert page.evaluate("scrollY") == 0


def test_back_and_forward_keep_the_table_and_the_url_alike(page, site):
    page.goto(f"{site}/index.html")
    page.get_by_role("link", name="seed 7").click()
    choose(page, "New")
    assert page.url.endswith("index.html?show=new")
    page.go_back()
    assert page.url.endswith("index.html")
    expect(names(page, "matrix")).to_have_count(6)
    page.go_forward()
    expect(names(page, "matrix")).to_have_text(["Add"])


@pytest.mark.parametrize("count", [3, 7])
def test_a_phone_shows_every_target_whole(page, tmp_path, count):
    results, earlier = Results(runs=[Run()]), Results(runs=[Run()])
    for number in range(count):
        for run in (results, earlier):
            run.record_verdict(
                "SoftmaxCrossEntropyLoss", f"ort-webgpu{number}", "wrong", dtype="int8", ratio=9
            )
            run.record_verdict("Det", f"ort-webgpu{number}", "unsupported", dtype="int8")
    render_report(results, tmp_path, history=[earlier])
    page.set_viewport_size(PHONE)
    pages = [tmp_path / f"{name}.html" for name in ("index", "accuracy", "compare", "trends")]
    for path in [*pages, *tmp_path.glob("operators/Det*")]:
        page.goto(path.as_uri())
        cells = page.locator(".matrix :is(td, .target)").evaluate_all(
            "all => all.map(c => [c.getBoundingClientRect().right, c.clientWidth, c.scrollWidth])"
        )
        assert len(cells) >= 2 * count
        assert all(right <= 360 and 70 < width == needed for right, width, needed in cells), path


def test_accuracy_is_ranked_by_the_chosen_target(page, tmp_path):
    results = Results()
    for label, on_a, on_b in [("Abs", 0.9, None), ("Cos", 0.5, 1e-9), ("Exp", 0.1, 0.7), ("Log", 0.0, 0.0)]:
        results.record_verdict(label, "a", "pass", ratio=on_a)
        results.record_verdict(label, "b", "pass", ratio=on_b)
    page.goto(render_report(results, tmp_path).with_name("accuracy.html").as_uri() + "?target=b")
    expect(names(page, "accuracy")).to_have_text(["Exp", "Cos", "Log", "Abs"])
    for target, order in [("a", "Abs Cos Exp Log"), ("", "Abs Exp Cos Log")]:
        page.get_by_label("Target", exact=True).select_option(target)
        expect(names(page, "accuracy")).to_have_text(order.split())


def test_a_search_for_a_type_or_an_opset_finds_no_other(page, tmp_path):
    results = Results()
    for label, dtype, opset in [
        ("Abs", "int8", 1),
        ("Abs", "float16", 13),
        ("QLinearConv", "uint8", 16),
        ("Col2Im", "bfloat16", 18),
        ("Cast", "float8_e4m3fn", 19),
        ("Cast", "float8_e4m3fnuz", 19),
    ]:
        results.record_verdict(label, "t", "pass", dtype=dtype, opset=opset)
    render_report(results, tmp_path)
    for name, table, searches in [
        (
            "coverage.html",
            "coverage",
            {"int8": ["Abs"], "Float16": ["Abs"], "conv uint": ["QLinearConv"], "2im": ["Col2Im"], "(": []},
        ),
        ("compare.html", "support", {"int8": ["Abs int8"], "float8_e4m3fn": ["Cast float8_e4m3fn"]}),
        ("operators/Abs*", "types", {"opset 1": ["int8 opset 1"], "opset 16": []}),
    ]:
        page.goto(next(tmp_path.glob(name)).as_uri())
        for query, found in searches.items():
            page.get_by_role("searchbox").fill(query)
            assert names(page, table).all_inner_texts() == found, query


def test_a_verdict_filter_leaves_out_fixed_findings(page, site):
    page.goto(f"{site}/findings.html?show=wrong")
    assert page.locator("#findings tbody tr:visible a").all_inner_texts() == ["Add"]
    choose(page, "Fixed")
    assert page.locator("#findings tbody tr:visible a").all_inner_texts() == ["Relu"]


def test_a_declined_operator_is_not_tested(page, results, make_finding, tmp_path):
    results.record_verdict("Scan", "cpu", "unsupported")
    results.record_verdict("Scan", "gpu", "fell_back")
    results.findings.append(make_finding(key="claim", label="Scan", verdict="fell_back"))
    page.goto(render_report(results, tmp_path).as_uri())
    assert "6 of 7 operators tested" in page.locator(".headline").inner_text()
    assert page.locator("#totals tbody td:nth-last-child(2)").all_inner_texts() == ["6", "3"]
    page.get_by_role("link", name="1 declined").click()
    expect(names(page, "coverage")).to_have_text(["Scan"])


def test_targets_are_compared_by_type_and_operator(page, site):
    page.goto(f"{site}/compare.html")
    cpu, gpu = page.locator("#by-type tr", has_text="float32").locator("td").all_inner_texts()
    assert " ".join(cpu.split()) == "5 right 1 failing"
    assert " ".join(gpu.split()) == "1 right 2 failing 2 declined"
    page.locator("#by-type").get_by_role("link", name="float16").click()
    page.wait_for_url("**?q=float16")
    choose(page, "Targets differ")
    expect(names(page, "support")).to_have_text(["Det float16", "TopK float16"])
    choose(page, "Right")
    page.get_by_label("Target", exact=True).select_option("gpu")
    expect(names(page, "support")).to_have_text(["Add float16", "Relu float16"])
    page.locator("#support").get_by_role("link", name="Add").first.click()
    expect(names(page, "types")).to_have_text(["float16 opset 21"])
