import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from modeleditor_conformance._cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command in a maintainer's folder, and checks its exit status."""
    shutil.copy(Path(__file__).with_name("limited_runtime.py"), tmp_path)
    monkeypatch.chdir(tmp_path)

    def invoke(command, *arguments, status=0):
        workers = ["--workers", "1"] * (command in ("conformance", "probe", "judge"))
        result = CliRunner().invoke(main, [command, *workers, *map(str, arguments)])
        assert result.exit_code == status, result.output
        return " ".join(result.output.split())

    return invoke
