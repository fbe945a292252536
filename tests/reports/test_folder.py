"""A report replaces an earlier report, and nothing else."""

import shutil

import pytest

from modeleditor_reports import ResultsError, read_results, render_report
from modeleditor_reports._site import folder as _folder


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def test_no_file_of_the_user_is_replaced(results, tmp_path):
    render_report(results, tmp_path / "first")
    names = contents(tmp_path / "first").keys()
    assert len(names) > 15
    for number, name in enumerate(names):
        (mine := tmp_path / str(number) / name).parent.mkdir(parents=True)
        mine.write_text("mine")
        with pytest.raises(ResultsError, match=mine.name):
            render_report(results, tmp_path / str(number))
        assert mine.read_text() == "mine"
        assert contents(tmp_path / str(number)).keys() - {"results.json"} <= {name}


def test_a_page_that_the_user_has_rewritten_is_theirs(results, check_results, tmp_path):
    render_report(results, tmp_path)
    (page := next((tmp_path / "operators").iterdir())).write_text("mine")
    render_report(check_results, tmp_path)
    assert list(page.parent.iterdir()) == [page]
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(ResultsError, match=r"index\.html"):
        render_report(results, tmp_path)


@pytest.mark.parametrize("kept", ["all", "no manifest", "history alone", "a manifest of version 1"])
def test_an_earlier_report_is_replaced(results, check_results, tmp_path, kept):
    render_report(results, site := tmp_path / "site")
    earlier = contents(site)
    if kept == "no manifest":
        (site / ".report-files").unlink()
    elif kept == "history alone":
        shutil.rmtree(site)
        site.mkdir()
        (site / "history.json").write_bytes(earlier["history.json"])
    elif kept != "all":
        pages = earlier.keys() - {".report-files", "results.json"}
        (site / ".report-files").write_text("\n".join(["modeleditor-report-files 1", *pages]))
    render_report(check_results, site)
    assert read_results(site).checks and (site / "operators").exists() == (kept == "no manifest")


def test_a_report_that_was_cut_short_is_replaced(results, check_results, tmp_path, monkeypatch):
    render_report(check_results, tmp_path / "clean")
    render_report(check_results, site := tmp_path / "site")
    write = _folder.write_atomically

    def failing(path, content):
        if path.name == "badge.svg":
            raise KeyboardInterrupt
        write(path, content)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_folder, "write_atomically", failing)
        render_report(results, site)
    render_report(check_results, site)
    assert contents(site) == contents(tmp_path / "clean")
