"""A target as its users see it: a worker process that is replaced whenever it dies."""

from __future__ import annotations

import contextlib
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ..._cases.trial import Feeds, Trial, Variation
from ..._errors import TargetUnavailable
from ..backend import THREADS_VARIABLE, Arithmetic, Outcome, Script
from ..catalogue import parse_spec
from .forking import CAN_FORK, ForkedWorker, ForkServer, safe_to_preload

if TYPE_CHECKING:
    from onnx import ModelProto

    from ..._claims.claims import Claims

    Worker = subprocess.Popen[bytes] | ForkedWorker

DEFAULT_TIMEOUT = 60.0
_POOL_VARIABLES = (THREADS_VARIABLE, "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_START_SECONDS = 300.0
_GRACE_SECONDS = 3.0
_LOG_TAIL_BYTES = 1500
_FRAME = re.compile(r"\s+(\d+: +0x|at )|stack backtrace:")  # of Rust, which would push the cause out


class _Died(Exception):
    """The worker ended, or was ended, before it answered."""


class Target:
    """One backend in a worker process. Use it from one thread at a time."""

    name: str
    info: dict[str, str]
    arithmetic: Arithmetic
    claims: Claims | None = None
    """It gets no trial outside them, and may decline none within."""
    can_rerun = True

    def __init__(self, spec: str, timeout: float, threads: int | None) -> None:
        self._spec = parse_spec(spec)
        self.name = str(self._spec)
        self.timeout = timeout
        self.starts = 0
        self._process: Worker | None = None
        self._server: ForkServer | None = None
        self._preloadable: list[str] = []
        self._folder = tempfile.TemporaryDirectory(prefix="modeleditor-", ignore_cleanup_errors=True)
        # A worker that is killed cannot remove its temporary files, so they go where this object will.
        self._environment = _environment(threads) | dict.fromkeys(("TMPDIR", "TEMP"), self._folder.name)
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115 - closed by close()
        try:
            self._ensure_started()
        except BaseException:
            self.close()
            raise

    def run(self, model: ModelProto, feeds: Feeds, variation: Variation | None = None) -> Outcome:
        return self.attempt(Trial(model, feeds, variation or Variation()))

    def attempt(self, trial: Trial, timeout: float | None = None) -> Outcome:
        seconds = timeout or self.timeout
        self._ensure_started()
        started = time.monotonic()
        try:
            outcome: Outcome = self._ask(("run", trial, seconds), seconds + _GRACE_SECONDS)
        except _Died as death:
            how, log = death.args
            if time.monotonic() - started >= seconds:
                message = f"no answer within {seconds:g} s\n{log}".strip()
                return Outcome(None, "timeout", message, "timeout", variation=trial.variation)
            message = f"the process ended with {how}\n{log}".strip()
            return Outcome(None, "crash", message, "died", variation=trial.variation)
        if outcome.spent:
            self.stop()
        return outcome

    def script(self, trial: Trial) -> tuple[Trial, Script, Script]:
        """The trial as the target runs it, its script for that, and its script for earlier models."""
        self._ensure_started()
        try:
            return self._ask(("script", trial, _START_SECONDS), _START_SECONDS)
        except _Died as death:
            raise TargetUnavailable(f"target {self.name} wrote no script: {' '.join(death.args)}") from None

    def stop(self) -> None:
        """End the worker. The next run gets a fresh one."""
        process, self._process = self._process, None
        if process is None:
            return
        assert process.stdin and process.stdout
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            process.stdin.close()
            process.wait(_GRACE_SECONDS)
        _kill(process)
        process.wait()
        process.stdout.close()

    def close(self) -> None:
        self.stop()
        if self._server:
            self._server.close()
        self._log.close()
        self._folder.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _spawn(self) -> Worker:
        if CAN_FORK and self._preloadable:
            if self._server is None or not self._server.is_alive:
                self._server = ForkServer(self._preloadable, self._environment, self._log)
            return self._server.fork()
        # A session of its own keeps Ctrl-C from the worker, where it would look like a crash.
        return subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__package__}.worker import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=self._environment,
            start_new_session=True,
        )

    def _ensure_started(self) -> None:
        if self._process is not None:
            return
        self.starts += 1
        self._process = self._spawn()
        try:
            answer = self._ask((self._spec, str(Path(self._folder.name, "case")), sys.path), _START_SECONDS)
        except _Died as death:
            answer = "its process ended with " + "\n".join(death.args)
        if isinstance(answer, str):
            self.stop()
            raise TargetUnavailable(f"target {self.name} cannot start: {answer.strip()}")
        self.info, self.arithmetic, modules = answer
        self._preloadable = safe_to_preload(modules)

    def _ask(self, request: Any, seconds: float) -> Any:
        process = self._process
        assert process and process.stdin and process.stdout
        message = pickle.dumps(request, pickle.HIGHEST_PROTOCOL)
        self._log.truncate(0)
        watchdog = threading.Timer(seconds, _kill, [process])
        watchdog.daemon = True
        watchdog.start()
        try:
            process.stdin.write(message)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.stop()
            raise _Died(_how_it_ended(process.wait()), self._log_tail()) from None
        except BaseException:
            # An interrupted exchange would leave its answer in the pipe.
            _kill(process)
            self.stop()
            raise
        finally:
            watchdog.cancel()

    def _log_tail(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 16 * _LOG_TAIL_BYTES))
        text = (
            self._log.read().replace(b"\0", b"").decode(errors="replace").partition("\nExtension modules:")[0]
        )
        ours = (str(Path(__file__).parents[2]), '"<string>"')
        lines = [
            line
            for line in text.splitlines()
            if line.strip() and not _FRAME.match(line) and not any(part in line for part in ours)
        ]
        return "\n".join(lines)[-_LOG_TAIL_BYTES:]


def _environment(threads: int | None) -> dict[str, str]:
    if threads is None:
        return dict(os.environ)
    # One thread is for tiny runs. Lavapipe then does best with no pool, and without optimising its shaders.
    lavapipe = (
        {"LP_NUM_THREADS": str(threads)} if threads > 1 else {"LP_NUM_THREADS": "0", "GALLIVM_PERF": "nopt"}
    )
    return lavapipe | dict(os.environ) | dict.fromkeys(_POOL_VARIABLES, str(threads))


def _kill(process: Worker) -> None:
    """End the worker and whatever it started, such as a browser."""
    if sys.platform == "win32":
        process.kill()
    else:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)


def _how_it_ended(status: int) -> str:
    with contextlib.suppress(ValueError):
        return signal.Signals(-status).name
    return f"exit status {status}"


def open_target(spec: str, *, timeout: float = DEFAULT_TIMEOUT, threads: int | None = None) -> Target:
    """Start a target, such as "ort-cpu" or "webgpu[core_only=1]", in a worker process.

    `timeout` is in seconds for each run. `threads` limits the thread pools of the worker's libraries.
    Raises `TargetUnavailable` if the target cannot start.
    """
    return Target(spec, timeout, threads)
