import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import execnet
import psutil
import pytest
from click.testing import CliRunner

from modeleditor_conformance._cli import _COMMANDS, main
from modeleditor_reports import read_results

HERE = Path(__file__).parent
MODELEDITOR = [sys.executable, "-m", "modeleditor_conformance"]
TAIL = "faulty_targets:Session[fault=tail]"
SEARCH = ["conformance", "--target", TAIL, "--op", "Neg", "--op", "Abs", "--cases", "24", "--seed", "3"]


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A user's folder, whose pytest set-up would ruin the run if it applied."""
    shutil.copy(HERE / "faulty_targets.py", tmp_path)
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option\n")
    (tmp_path / "conftest.py").write_text("raise SystemExit(9)\n")
    monkeypatch.setenv("PYTEST_ADDOPTS", "--collect-only")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    out = tmp_path_factory.mktemp("alone")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(HERE)
        return invoke(*SEARCH, "--workers", 1, "--out", out), out


def substance(folder):
    results = read_results(folder)
    return (
        results.totals(),
        results.coverage,
        [(f.key, f.occurrences, f.files, f.script) for f in results.findings],
    )


def test_a_faulty_target_gives_exit_1_and_the_shrunk_case_in_the_report(alone):
    run, out = alone
    assert run.exit_code == 1, run.output
    assert f"Report: {out / 'index.html'}" in run.output
    findings = read_results(out).findings
    assert {(f.label, f.verdict, f.graph.node_count) for f in findings} == {("Neg", "wrong", 1)}
    for case in out.glob("findings/*/case.json"):
        assert f"findings/{case.parent.name}" in (out / "index.html").read_text()
        assert "[5]" in (case.parent / "index.html").read_text()
        assert (case.parent / "reproduce.py").exists()
    assert len(list(out.glob("findings/*/case.json"))) == len(findings)


def test_replay_tells_whether_a_case_still_fails(alone, project):
    folder = next(alone[1].glob("findings/*/case.json")).parent
    assert invoke("replay", folder, "--target", TAIL).exit_code == 1
    run = invoke("replay", folder / "model.onnx", "--target", "faulty_targets:Session")
    assert (run.exit_code, run.output) == (0, "faulty_targets:Session: pass\n")
    run = invoke("replay", folder)
    assert run.exit_code == 2
    assert "repeat it with --target" in run.output


def test_two_workers_give_the_same_results_whatever_the_users_pytest_setup(alone, project):
    run = subprocess.run([*MODELEDITOR, *SEARCH, "--workers", "2"], capture_output=True, text=True)
    assert run.returncode == 1, run.stderr
    assert substance(project / "conformance-report") == substance(alone[1])
    assert not list(project.glob(".*"))


def test_a_remote_worker_needs_no_shared_disk(alone, tmp_path):
    remote, local = tmp_path / "remote", tmp_path / "local"
    remote.mkdir()
    local.mkdir()
    shutil.copy(HERE / "faulty_targets.py", remote)
    serve = f"""
import runpy, socket
server = runpy.run_path({str(Path(execnet.__file__).parent / "script" / "socketserver.py")!r})
from execnet.gateway_base import get_execmodel
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
server["startserver"].__globals__["execmodel"] = get_execmodel("main_thread_only")
server["startserver"](listener, loop=True)
"""
    with subprocess.Popen(
        [sys.executable, "-c", serve], cwd=remote, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            address = f"socket=127.0.0.1:{int(server.stdout.readline())}"
            run = subprocess.run(
                [*MODELEDITOR, *SEARCH, "--tx", address], cwd=local, capture_output=True, text=True
            )
        finally:
            server.kill()
    assert run.returncode == 1, run.stderr
    assert substance(local / "conformance-report") == substance(alone[1])


def test_shards_merge_into_the_whole_run(alone, project):
    statuses = [invoke(*SEARCH, "--workers", 1, "--shard", f"{n}/2", "--out", n).exit_code for n in (1, 2)]
    assert sorted(statuses) == [0, 1]
    assert invoke("report", 1, 2, "--out", "merged").exit_code == 1
    assert substance("merged") == substance(alone[1])


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal to a process group")
@pytest.mark.parametrize("workers", ["1", pytest.param("2", marks=pytest.mark.slow)])
def test_ctrl_c_keeps_the_results_so_far(project, workers):
    arguments = ["--target", "faulty_targets:Session", "--op", "Abs", "--cases", "1000", "--workers", workers]
    with subprocess.Popen(
        [*MODELEDITOR, "conformance", *arguments],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        next(line for line in run.stderr if "100 of" in line)
        family = psutil.Process(run.pid).children(recursive=True)
        os.killpg(run.pid, signal.SIGINT)
        assert "Traceback" not in run.stderr.read()
    results = read_results("conformance-report")
    assert (run.returncode, results.runs[0].interrupted, results.findings) == (2, True, [])
    assert 100 <= results.coverage["Abs"].cases < 1000
    assert all(process.status() == "zombie" for process in psutil.wait_procs(family, 10)[1])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--target", "nowhere:f", "--workers", 1], "cannot import 'nowhere:f'"),
        (["--target", "gpu"], "there is no target 'gpu'"),
        (["--op", "Sofmax"], "Did you mean Softmax"),
        (["--shard", "0/2"], "I from 1 to N"),
        (["--budget", "soon"], "not a time"),
        (["--update-baseline"], "needs --baseline"),
        (["--baseline", "missing"], "not a folder of baselines"),
        (["--out", "conftest.py/report"], "conftest.py"),
    ],
)
def test_what_cannot_run_exits_with_2(project, arguments, words):
    run = invoke("conformance", *arguments)
    assert run.exit_code == 2
    assert words in run.output
    assert not list(project.glob("*/results.json"))


def test_doctor_lists_adapters_and_tries_targets(project):
    run = invoke("doctor", "--target", "webgpu", "--target", "nowhere:f")
    assert run.exit_code == 2
    lines = [line.split()[:2] for line in run.output.splitlines()]
    assert ["webgpu", "ok"] in lines
    assert ["nowhere:f", "unusable"] in lines
    assert "\n  0: " in run.output


def test_help_imports_nothing_heavy():
    code = """
import sys
from modeleditor_conformance._cli import main
for arguments in (["--help"], ["conformance", "--help"], ["check", "--help"]):
    main(arguments, standalone_mode=False)
assert not {"numpy", "onnx", "pytest", "rich"} & sys.modules.keys()
"""
    assert "--update-baseline" in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_every_command_loads():
    assert [name for name in _COMMANDS if invoke(name, "--help").exit_code] == []


@pytest.mark.parametrize(("fault", "status", "replayed"), [("tail", "known", 1), ("none", "fixed", 0)])
def test_files_of_format_version_1_still_work(project, monkeypatch, fault, status, replayed):
    monkeypatch.setenv("PLANTED_FAULT", fault)
    target = ["--target", "faulty_targets:from_environment"]
    assert invoke("replay", HERE / "version_1", *target).exit_code == replayed
    invoke(
        "conformance", *target, "--op", "Neg", "--cases", 1, "--workers", 1, "--baseline", HERE / "version_1"
    )
    findings = {finding.key: finding for finding in read_results("conformance-report").findings}
    finding = findings["Neg:wrong:value:float"]
    assert (finding.status, finding.note) == (status, "The tail is not written.")
