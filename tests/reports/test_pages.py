"""The site as a maintainer uses it, in real Chromium."""

import dataclasses
import functools
import http.server
import threading
import zipfile

import pytest

from modeleditor_reports import Sighting, render_report

MARKUP = "</script></pre></title>\"'><img id=planted src=x onerror=alert(1)>{{ 7*7 }}"


def operators(page):
    return page.locator("#matrix tbody tr:visible th").all_inner_texts()


def choose(page, name):
    page.get_by_role("radiogroup").get_by_text(name, exact=True).click()


@pytest.fixture
def site(results, tmp_path):
    return render_report(results, tmp_path).as_uri()


def test_the_first_screen_says_what_broke(page, site):
    page.goto(site)
    assert "1 new finding on gpu" in page.locator("h1").inner_text()
    assert page.get_by_text("y[1,2] is 20.5").bounding_box()["y"] < 400


def test_filters_and_search_narrow_the_matrix(page, site):
    page.goto(site)
    assert operators(page) == ["Add", "Conv", "Det", "Relu", "Sqrt", "TopK"]
    for name, shown in [
        ("New", ["Add"]),
        ("Failing", ["Add", "Conv"]),
        ("Targets differ", ["Add", "Det", "TopK"]),
        ("Only one fails", ["Add"]),
        ("Declined", ["Det", "TopK"]),
        ("Untested", ["Sqrt", "Scan"]),
    ]:
        choose(page, name)
        assert operators(page) == shown
    choose(page, "Tried")
    page.get_by_role("searchbox").fill(" S ")
    assert operators(page) == ["Sqrt", "Scan"]
    page.get_by_role("searchbox").fill("no such")
    assert page.get_by_text("Nothing matches").is_visible()


def test_filters_live_in_the_url(page, site):
    page.goto(site)
    choose(page, "Failing")
    page.get_by_label("Target", exact=True).select_option("cpu")
    page.get_by_role("searchbox").fill("co")
    assert page.evaluate("location.search") == "?q=co&target=cpu&show=failing"
    page.locator("#matrix").get_by_role("link", name="Conv").click()
    page.go_back()
    assert operators(page) == ["Conv"]
    page.goto(f"{site}?target=cpu&show=failing")
    assert operators(page) == ["Conv"]
    assert page.locator("#matrix thead th:visible").all_inner_texts() == ["Operator", "cpu"]
    page.goto(f"{site}?target=gone&show=unknown")
    assert len(operators(page)) == 6


def test_totals_link_to_the_filtered_findings(page, site):
    page.goto(site)
    page.locator("#totals tr", has_text="gpu").get_by_role("link", name="1 known").click()
    rows = page.locator("#findings tbody tr:visible")
    page.wait_for_load_state()
    assert ["segfault" in text for text in rows.all_inner_texts()] == [True]


def test_states_differ_in_words_not_only_in_colour(page, site):
    page.goto(site)
    cells = page.locator("#matrix tbody tr:visible td:last-child").all_inner_texts()
    assert cells == [
        "✕ 2 of 3 fail new",
        "✕ 3 of 3 fail",
        "⊘ unsupported",
        "✓ 3/3",
        "\N{EN DASH} untested",
        "↩ fell back",
    ]


def test_an_operator_drills_down_by_type_and_opset(page, site):
    page.goto(site)
    page.locator("#matrix").get_by_role("link", name="Add").click()
    assert "✓ 1/1" in page.locator("#types tr", has_text="float16 opset 21").locator("td").last.inner_text()
    assert "1 of 1 fail" in page.locator("#types tr", has_text="float32 opset 13").inner_text()


@pytest.fixture(params=["file", "http"])
def served_site(request, site, tmp_path):
    if request.param == "file":
        yield site
        return
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{tmp_path.name}/"
        server.shutdown()


def test_one_click_opens_a_finding_with_its_reproducer(page, served_site, results):
    finding = results.findings[0]
    page.goto(served_site)
    page.get_by_role("link", name="2 of 3 fail").click()
    assert page.locator("tr.offending").inner_text().split() == ["✕", "[1,2]", "20.0", "20.5", "0.5", "1e-05"]
    assert page.locator(".graph .node text:first-of-type").all_text_contents() == ["Mul", "LeakyRelu", "Add"]
    page.get_by_label("Copy the script").click()
    page.get_by_text("Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == finding.script
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the reproducer").click()
    with zipfile.ZipFile(download.value.path()) as archive:
        files = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    assert files.pop("bug-report.md").startswith(b"# Add")
    assert files == {"reproduce.py": finding.script.encode(), **finding.files}


def test_the_keyboard_alone_filters_and_opens(page, site):
    page.goto(site)
    for key in ["/", "c", "Tab", "Tab", "ArrowRight", "ArrowRight"]:
        page.keyboard.press(key)
    assert operators(page) == ["Conv"]
    for key in ["Tab", "Tab", "Enter"]:
        page.keyboard.press(key)
    page.wait_for_url("**/operators/Conv-*")


def with_markup(value, name=""):
    """The same results with markup added to every free text and every key."""
    if name in ("verdict", "verdicts", "status", "id"):
        return value
    if dataclasses.is_dataclass(value):
        return type(value)(**{field: with_markup(item, field) for field, item in vars(value).items()})
    if isinstance(value, dict):
        return {
            key if name == "reasons" else with_markup(key): item if name == "agreement" else with_markup(item)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [with_markup(item) for item in value]
    return value + MARKUP if isinstance(value, str) else value


@pytest.mark.parametrize("hostile", [False, True])
def test_every_page_fits_a_phone_and_shows_markup_as_text(
    page, make_results, check_results, tmp_path, hostile
):
    results, earlier = make_results(), make_results(day=1)
    results.checks = check_results.checks
    results.findings[0].graph.metadata = {"author": "someone"}
    earlier.findings[0].key = "other"
    earlier.record_verdict("Relu", "gpu", "wrong", dtype="float32", opset=13)
    finding = results.findings[0]
    finding.explanation, finding.exotic, finding.needs, finding.needless = "why", "rare", ["a"], ["b"]
    finding.also, finding.environment = [Sighting(key="k", label="Relu", verdict="wrong")], {"python": "3"}
    finding.graph.subgraphs = {"body": dataclasses.replace(finding.graph, subgraphs={})}
    if hostile:
        results, earlier = with_markup(results), with_markup(earlier)
    render_report(results, tmp_path, history=[earlier], against=earlier)
    page.set_viewport_size({"width": 360, "height": 740})
    pages = [*tmp_path.glob("*.html"), *tmp_path.glob("*/Add*.html"), *tmp_path.glob("*/*Add*/*.html")]
    pages += tmp_path.glob("checks/*.html")
    assert len(pages) == 10
    for path in pages:
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
        assert page.locator("img").count() == 0, path
        assert (MARKUP in page.locator("main").text_content()) == hostile, path


def test_the_colours_follow_the_system(page, site):
    page.goto(site)
    backgrounds = []
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert backgrounds == ["rgb(255, 255, 255)", "rgb(18, 21, 26)"]
