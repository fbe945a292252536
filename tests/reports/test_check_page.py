"""A checked model's page, in real Chromium."""

import copy

import pytest

from modeleditor_reports import Run, merge_results, render_report


def open_check(page, results, folder):
    page.goto((render_report(results, folder).parent / "checks" / "1.html").as_uri())


def test_a_check_marks_the_first_wrong_node_and_the_fallback(page, check_results, tmp_path):
    open_check(page, check_results, tmp_path)
    assert "Add node 'layer25' wrongly. Go to node 26 of 40" in page.locator(".headline").inner_text()
    assert page.locator("text.culprit").text_content() == "✕ layer25"
    dot, line = (page.locator(f".plot {mark}").bounding_box() for mark in ("circle.over", "line.culprit"))
    assert dot["x"] < line["x"] < dot["x"] + dot["width"]
    page.get_by_role("radiogroup").get_by_text("Fell back").click()
    (row,) = page.locator("#nodes tbody tr:visible").all_inner_texts()
    assert "no float64" in row


@pytest.mark.parametrize("device", ["mouse", "touch", "keyboard"])
def test_the_plot_leads_to_a_node_that_a_filter_hid(page, check_results, tmp_path, device):
    page.set_viewport_size({"width": 1200 if device == "mouse" else 360, "height": 740})
    open_check(page, check_results, tmp_path)
    page.get_by_role("radiogroup").get_by_text("Failing").click()
    plot, caption = page.locator("figure.plot"), page.locator("figure.plot figcaption a")
    plot.scroll_into_view_if_needed()
    dot = plot.locator("circle.own").nth(23).bounding_box()
    x, y = dot["x"] + dot["width"] / 2, dot["y"]
    if device == "mouse":
        page.mouse.move(x, y)
    elif device == "touch":
        page.touchscreen.tap(x, y)
    else:
        plot.press("ArrowLeft")
        plot.press("ArrowLeft")
    assert caption.inner_text() == "24 layer23 (Add)"
    if device == "mouse":
        page.mouse.click(x, y)
    elif device == "touch":
        caption.tap()
    else:
        page.keyboard.press("Enter")
    page.wait_for_url("**#node-23")
    row = page.locator("#node-23 th").bounding_box()
    assert (
        page.evaluate(
            "([x, y]) => document.elementFromPoint(x, y).closest('tr').id", [row["x"] + 9, row["y"] + 9]
        )
        == "node-23"
    )
    assert page.evaluate("document.activeElement.id") == "node-23"


@pytest.mark.parametrize("width", [360, 1200])
def test_a_very_long_name_leaves_the_table_readable(page, check_results, tmp_path, width):
    check = check_results.checks[0]
    node = check.nodes[25]
    node.name = "/model/" + "a" * 489 + "/Add"
    check.message = node.message = f"Node {node.name!r} reaches 172,225."
    page.set_viewport_size({"width": width, "height": 740})
    open_check(page, check_results, tmp_path)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.locator("#node-25").bounding_box()["height"] < 160
    assert page.locator("#nodes").bounding_box()["width"] < 1200
    assert page.locator(".message").evaluate("box => box.scrollHeight <= box.clientHeight")
    assert page.locator("#node-25 th").get_attribute("title") == node.name


def test_merged_checks_link_to_their_own_reproducers(page, check_results, tmp_path):
    parts = [copy.deepcopy(check_results) for _ in range(3)]
    for number, part in enumerate(parts):
        part.runs = [Run()]
        part.checks[0].model, part.findings[0].script = f"net{number}.onnx", f"print({number})"
    index = render_report(merge_results([merge_results(parts[:2]), parts[2]]), tmp_path)
    for number in range(3):
        page.goto(index.as_uri())
        page.get_by_role("link", name=f"net{number}.onnx").click()
        page.get_by_role("link", name="Open the minimal reproducer").click()
        assert page.locator("[aria-label='Copy the script'] + pre").text_content() == f"print({number})"
