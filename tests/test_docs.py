"""Runs the manual's Python samples, a page at a time, and checks its links."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def samples(page):
    return re.findall(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if samples(page)])
def test_samples_run(name, tmp_path):
    (tmp_path / "samples.py").write_text("\n".join(samples(PAGES[name])), "utf-8")
    result = subprocess.run([sys.executable, "samples.py"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", PAGES[name].read_text("utf-8"), flags=re.S)
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [link for link in links if not (PAGES[name].parent / link).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES["README.md"].read_text("utf-8")
    assert [name for name in PAGES if name != "README.md" and f"docs/{name}" not in readme] == []


def test_the_support_table_is_current():
    render = runpy.run_path(str(ROOT / "scripts" / "support_table.py"))["render"]
    assert PAGES["operators.md"].read_text("utf-8") == render(), "run scripts/support_table.py"
