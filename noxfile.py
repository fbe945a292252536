"""Project tasks. `nox -l` lists them."""

from __future__ import annotations

import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import nox

nox.options.sessions = ["tests", "lint"]

PROJECT = nox.project.load_toml("pyproject.toml")
TARGET_EXTRAS = ("ort", "web", "openvino", "tract", "opencv")
LIST_ADAPTERS = """
import json
from modeleditor_runtime.providers import find_provider
print(json.dumps(find_provider("webgpu").devices()))
"""


def install(session: nox.Session, extras: str = "", groups: tuple[str, ...] = ()) -> None:
    session.install("-e", f".[{extras}]" if extras else ".", *nox.project.dependency_groups(PROJECT, *groups))


def adapters(session: nox.Session) -> list[dict[str, object]]:
    printed = session.run("python", "-c", LIST_ADAPTERS, silent=True, stderr=None, log=False)
    return json.loads(str(printed).splitlines()[-1])


def provide_adapter(session: nox.Session) -> None:
    """Use a hardware adapter, else a current lavapipe from conda-forge, else what the system has."""
    # Mesa complains on every start without it.
    session.env.setdefault("XDG_RUNTIME_DIR", os.environ.get("XDG_RUNTIME_DIR", tempfile.gettempdir()))
    if "VK_DRIVER_FILES" in os.environ or not all(adapter["software"] for adapter in adapters(session)):
        return
    installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    prefix = (session.cache_dir / "lavapipe").resolve()
    if installer and not any(prefix.glob("**/lvp_icd*.json")):
        packages = ("mesa-lavapipe", "libvulkan-loader")
        create = (
            installer,
            "create",
            "-y",
            "-q",
            "-p",
            str(prefix),
            "--override-channels",
            "-c",
            "conda-forge",
        )
        session.run(*create, *packages, external=True, silent=True, success_codes=range(256))
    driver = next(prefix.glob("**/lvp_icd*.json"), None)
    if driver is None:
        session.warn(
            "lavapipe from conda-forge is not to be had, so the system's adapter is used, if it has one"
        )
        return
    session.env["VK_DRIVER_FILES"] = str(driver)
    # Only the loader goes on the library path: conda's other libraries would shadow the system's.
    for loader in prefix.glob("lib/libvulkan.so.1"):
        folder = prefix / "loader"
        folder.mkdir(exist_ok=True)
        if not (folder / loader.name).exists():
            (folder / loader.name).symlink_to(loader)
        session.env["LD_LIBRARY_PATH"] = os.pathsep.join(
            filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")])
        )


@nox.session(reuse_venv=True)
def conformance(session: nox.Session) -> None:
    """Cross-check providers and write the report. Arguments after `--` go to `modeleditor conformance`."""
    arguments = " ".join(session.posargs)
    install(
        session,
        ",".join(extra for extra in TARGET_EXTRAS if re.search(rf"\b{extra}\b", arguments)),
    )
    provide_adapter(session)
    session.run("modeleditor", "conformance", *session.posargs)


@nox.session(reuse_venv=True)
def tests(session: nox.Session) -> None:
    """Run the tests. Arguments after `--` go to pytest."""
    install(session, "ort,web,wasm,examples,openvino,tract,opencv", ("test",))
    provide_adapter(session)
    session.run("pytest", "-n", "auto", "--dist", "worksteal", *session.posargs)


@nox.session(reuse_venv=True)
def slow(session: nox.Session) -> None:
    """Run the tests on real models, huge files and installed packages."""
    install(session, "ort,web,wasm,examples", ("slow",))
    provide_adapter(session)
    session.run("pytest", "-m", "slow and not exports", *session.posargs)


@nox.session(reuse_venv=True)
def exports(session: nox.Session) -> None:
    """Run the slow tests on torch's exports. They need a newer transformers than optimum accepts."""
    install(session, "ort,examples", ("test", "exports"))
    provide_adapter(session)
    session.run("pytest", "-m", "exports", *session.posargs)


@nox.session(reuse_venv=True)
def lint(session: nox.Session) -> None:
    """Run ruff, mypy and import-linter."""
    install(session, "ort,web,wasm", ("lint",))
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports", "--no-logo")


@nox.session(reuse_venv=True)
def bench(session: nox.Session) -> None:
    """Measure beside the peers. `-- NAME [ARGUMENTS]` runs only benchmarks/NAME.py."""
    names = session.posargs[:1] or [
        "runtime",
        "dispatches",
        "context",
        "editor",
        "report",
        "simplify",
        "webnn",
        "wasi",
    ]
    # The exporters take gigabytes, so they are installed only for what imports them.
    needs_exports = any(
        "import exports" in Path("benchmarks", f"{name}.py").read_text("utf-8") for name in names
    )
    install(session, "ort,web,wasm,examples", ("bench", "exports") if needs_exports else ("bench",))
    # Only its model file is wanted, and not the torch that it asks for.
    session.install("--no-deps", "silero-vad>=6.3,<7")
    provide_adapter(session)
    for name in names:
        session.run("python", str(Path("benchmarks", f"{name}.py")), *session.posargs[1:])


@nox.session(reuse_venv=True)
def gpu(session: nox.Session) -> None:
    """Test and time this machine's GPU, and write gpu-report.zip. `-- REGEX` picks the timed rows."""
    install(session, "ort,examples", ("bench",))
    provide_adapter(session)
    folder = Path(session.create_tmp(), "gpu-report")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    rows = [f"--only={pattern}" for pattern in session.posargs[:1]]
    commands = {
        "doctor": ["modeleditor", "doctor"],
        "conformance": ["modeleditor", "conformance", "--target", "webgpu", "--out", folder / "conformance"],
        "speed": [
            "python",
            "benchmarks/runtime.py",
            "--provider",
            "webgpu",
            "--html",
            folder / "speed.html",
            *rows,
        ],
        "dispatches": ["python", "benchmarks/dispatches.py", "--html", folder / "dispatches.html", *rows],
    }
    failed = []
    for name, command in commands.items():
        # A failure is what the report is for, so the rest goes on.
        with (folder / f"{name}.txt").open("w", encoding="utf-8") as log:
            try:
                session.run(*map(str, command), stdout=log, stderr=log)
            except nox.command.CommandFailed:
                failed.append(name)
    session.log(f"Report: {shutil.make_archive('gpu-report', 'zip', folder)}")
    if failed:
        session.error(f"see {' and '.join(f'{name}.txt' for name in failed)} in it")


@nox.session(reuse_venv=True)
def mutation(session: nox.Session) -> None:
    """Plant faults, written and drawn, and count how many the conformance suite finds."""
    install(session, groups=("bench",))
    provide_adapter(session)
    session.run("python", "benchmarks/planted/mutation.py", *session.posargs)
