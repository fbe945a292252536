"""The main job, outside the checkout, in a new environment."""

import json
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_main_job_runs_once_installed(source, tmp_path):
    venv.create(tmp_path / "env", with_pip=True)
    programs = tmp_path / "env" / ("Scripts" if sys.platform == "win32" else "bin")
    subprocess.run([programs / "pip", "install", "-q", "--no-compile", source(tmp_path)], check=True)
    operators = [argument for name in ("Add", "Conv", "MatMul", "Softmax") for argument in ("--op", name)]
    subprocess.run(
        [programs / "modeleditor", "conformance", *operators, "--out", "out"], cwd=tmp_path, check=True
    )
    assert json.loads((tmp_path / "out" / "results.json").read_bytes())["targets"].keys() == {"cpu", "webgpu"}
    assert "Softmax" in (tmp_path / "out" / "index.html").read_text("utf-8")
