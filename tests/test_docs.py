"""Runs the manual's samples, a page at a time, and holds its links, paths and lists against the source.

A page's Python blocks make one script, and its `$` lines are commands. A block whose first line is a comment
with a path goes into that file, in a copy of the packages: Python at the end, and a diff where it fits.
"""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from modeleditor_conformance._cli import main

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
PACKAGES = ["modeleditor", "runtime", "conformance", "reports"]
SOURCES = [
    path
    for folder in [*PACKAGES, "benchmarks", "examples", "scripts", "tests"]
    for path in (ROOT / folder).rglob("*")
    if path.is_file() and "__pycache__" not in path.parts
]
BLOCK = re.compile(r"^```(\w*)\n(?:# (\S+\.py)\n)?(.*?)^```", re.M | re.S)


def samples(name):
    return [block for block in BLOCK.findall(PAGES[name]) if block[0] in ("python", "diff", "console")]


def apply(language, text, file):
    old = file.read_text("utf-8") if file.exists() else ""
    if language == "diff":
        lines = text.splitlines(keepends=True)
        before, after = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
        assert old.count(before) == 1, f"the diff does not fit {file.name}"
        file.write_text(old.replace(before, after), "utf-8")
    else:
        file.write_text(f"{old}\n\n{text}", "utf-8")


@pytest.mark.parametrize("name", [name for name in PAGES if samples(name)])
def test_samples_run(name, tmp_path):
    environment = dict(os.environ)
    if any("/" in path for _, path, _ in samples(name)):
        for package in PACKAGES:
            shutil.copytree(ROOT / package, tmp_path / package)
        environment["PYTHONPATH"] = os.pathsep.join(str(tmp_path / part) for part in [".", *PACKAGES[1:]])
    script, commands = "", []
    for language, path, text in samples(name):
        if path:
            apply(language, text, tmp_path / path)
        elif language == "python":
            script += text
        else:
            lines = re.findall(r"^\$ modeleditor (.*)", text, re.M)
            assert lines, f"neither a file's block nor a command: {text}"
            commands += [["-m", "modeleditor_conformance", *shlex.split(line)] for line in lines]
    (tmp_path / "samples.py").write_text(script, "utf-8")
    for arguments in [["samples.py"], *commands]:
        command = [sys.executable, *arguments]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text("utf-8")), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", PAGES[name]))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        file = (ROOT / name).parent / path if path else ROOT / name
        assert file.exists(), path
        assert not anchor or anchor in anchors(file), f"{path}#{anchor}"


@pytest.mark.parametrize("name", PAGES)
def test_source_paths_exist(name):
    """A path may leave out its leading folders."""
    words = " ".join(re.findall(r"`([^`]*)`", BLOCK.sub("", PAGES[name]))).split()
    paths = {word for word in words if re.fullmatch(r"(\w+/)+(\w+\.(py|wgsl|toml))?", word)}
    known = "\n".join(path.as_posix() for path in SOURCES)
    of_a_report = {"findings/"}
    assert [path for path in paths - of_a_report if f"/{path}" not in known] == []


@pytest.mark.parametrize("name", PAGES)
def test_commands_have_the_options_that_are_shown(name):
    for command, arguments in re.findall(r"(?:^|`|\$ )modeleditor ([a-z]+)([^`#\n]*)", PAGES[name], re.M):
        known = {option for parameter in main.get_command(None, command).params for option in parameter.opts}
        assert set(re.findall(r"--[\w-]+", arguments)) <= known


def source_text():
    files = [ROOT / "noxfile.py", *(path for path in SOURCES if path.suffix == ".py")]
    return "\n".join(path.read_text("utf-8") for path in files)


def test_every_command_is_listed():
    listed = re.findall(r"^\| `modeleditor (\w+)", PAGES["docs/commands.md"], re.M)
    assert sorted(listed) == sorted(main.list_commands(None))


def test_every_environment_variable_is_listed():
    variable = re.compile(r"\bMODELEDITOR_[A-Z][A-Z_]*")
    assert set(variable.findall(PAGES["docs/commands.md"])) == set(variable.findall(source_text()))


def test_pages_that_the_source_names_exist():
    assert set(re.findall(r"(?<!/)docs/[\w/-]+\.md", source_text())) <= set(PAGES)


def test_the_readme_lists_every_page():
    assert [name for name in PAGES if name != "README.md" and f"({name})" not in PAGES["README.md"]] == []


def test_the_support_table_is_current():
    render = runpy.run_path(str(ROOT / "scripts" / "support_table.py"))["render"]
    assert PAGES["docs/operators.md"] == render(), "run scripts/support_table.py"
