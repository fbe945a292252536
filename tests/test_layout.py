"""What .importlinter cannot say: no circle among files, and no flat pile."""

import graphlib
import importlib
import re
import subprocess
from collections import Counter
from pathlib import Path, PurePosixPath

import grimp

ROOT = Path(__file__).parents[1]
PACKAGES = ("modeleditor", "modeleditor_runtime", "modeleditor_reports", "modeleditor_conformance")
# A value's operators build nodes, so these name one another in annotations.
VALUE_AND_BUILDER = {f"modeleditor._building.{n}" for n in ("arithmetic", "building", "handles", "indexing")}
OPERATOR_FAMILIES = ("_operators/numpy", "_webgpu/ops", "_generators/operators", "_oracle/definitions")


def test_no_files_import_each_other_in_a_circle():
    every, executed = (
        grimp.build_graph(*PACKAGES, exclude_type_checking_imports=flag, cache_dir=None)
        for flag in (False, True)
    )
    imports = {
        module: executed.find_modules_directly_imported_by(module)
        | every.find_modules_directly_imported_by(module)
        - (VALUE_AND_BUILDER if module in VALUE_AND_BUILDER else set())
        for module in every.modules
    }
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(every.modules)


def test_no_folder_has_more_than_fifteen_files():
    listed = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    paths = map(PurePosixPath, listed.split("\0"))
    counts = Counter(str(path.parent) for path in paths if path.name not in ("__init__.py", "py.typed"))
    assert {f: n for f, n in counts.items() if n > 15 and not f.endswith(OPERATOR_FAMILIES)} == {}


def test_the_architecture_page_names_each_folder_once():
    packages = [Path(importlib.import_module(name).__file__).parent for name in PACKAGES]
    folders = [path.parent for package in packages for path in package.rglob("*/__init__.py")]
    folders += [
        path for package in packages for name in ("templates", "static") for path in package.rglob(name)
    ]
    named = re.findall(r"`(\w+)/`", (ROOT / "docs/architecture.md").read_text("utf-8"))
    assert sorted(named) == sorted(folder.name for folder in folders)
