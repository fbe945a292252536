"""How the commands meet the terminal: its signals, its control codes, and the user's folders."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import psutil
import pytest
from click.testing import CliRunner

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_conformance._cli import main

CODE = "\x1b]0;title\x07\x9b2J"
SLOW = """
import os, time
def make(model):
    open("starting", "w").write(str(os.getpid()))
    os.rename("starting", "started")
    time.sleep(100)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = me.Model(opset=21, name=CODE)
    x = model.input(f"x{CODE}", np.float32, [f"n{CODE}"])
    model.output(model.op.Neg(x, name=f"node{CODE}"), f"y{CODE}")
    model.save("m.onnx")
    proto = model.to_proto()
    proto.graph.node[0].op_type = proto.graph.node[0].domain = proto.opset_import.add(version=1).domain = CODE
    onnx.save(proto, "unknown.onnx")
    return tmp_path


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
def test_a_stopped_check_leaves_no_worker_and_no_files(folder, stop):
    (folder / "slow.py").write_text(SLOW)
    (folder / "tmp").mkdir()
    command = [sys.executable, "-m", "modeleditor_conformance", "check", "m.onnx", "--target", "slow:make"]
    environment = os.environ | {"TMPDIR": str(folder / "tmp")}
    process = subprocess.Popen(
        command, env=environment, preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL)
    )
    while not (folder / "started").exists():
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(stop)
    assert process.wait(30) == 2
    assert not psutil.pid_exists(int((folder / "started").read_text())) and not any(
        (folder / "tmp").iterdir()
    )


@pytest.mark.parametrize(
    "command",
    [
        "inspect unknown.onnx",
        "diff m.onnx unknown.onnx",
        "compile unknown.onnx",
        "check unknown.onnx",
        "check m.onnx --dim other=2",
        "check m.onnx --target failing:make",
    ],
)
def test_names_reach_the_terminal_as_text(folder, command):
    (folder / "failing.py").write_text("def make(model): raise ValueError(model.graph.node[0].name)")
    output = CliRunner().invoke(main, command.split(), color=True).output
    assert r"\x1b]0;title" in output and not {"\x07", "\x9b"}.intersection(output)


def test_names_reach_a_python_prompt_as_text():
    model = me.load("unknown.onnx")
    shown = [repr(item) for item in (model, *model.nodes, *model.inputs)]
    for call in (lambda: model.input("z", CODE), lambda: rt.InferenceSession(model)):
        with pytest.raises((me.ModelError, rt.Error)) as raised:
            call()
        shown.append(str(raised.value))
    assert all(r"\x1b" in text and "\x1b" not in text for text in shown)


@pytest.mark.parametrize("command", ["check m.onnx --target none:such", "conformance --target none:such"])
def test_a_folder_with_the_users_files_is_refused_before_the_run(folder, command):
    (folder / "index.html").write_text("mine")
    result = CliRunner().invoke(main, [*command.split(), "--out", "."])
    assert result.exit_code == 2 and "would replace index.html" in result.output
    assert (folder / "index.html").read_text() == "mine"
