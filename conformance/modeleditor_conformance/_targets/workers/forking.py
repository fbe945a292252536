"""Replaces a dead worker quickly, by forking a process that has done the imports and touched no device.

A target that often crashes would otherwise spend nearly all its time importing.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import select
import socket
import struct
import subprocess
import sys
from collections.abc import Iterable
from typing import IO

# Elsewhere there is no fork, or the system's libraries do not survive one.
CAN_FORK = sys.platform == "linux"
_OURS = ("modeleditor", "modeleditor_runtime", "modeleditor_conformance")
_LIBRARIES = ("numpy", "onnx", "onnx_ir", "sympy", "jinja2", "ml_dtypes")
_NUMBER = struct.Struct("i")


def safe_to_preload(modules: Iterable[str]) -> list[str]:
    """Those that start no driver. Ours import wgpu and the targets' libraries only inside functions."""
    return [name for name in modules if name.partition(".")[0] in (*_OURS, *_LIBRARIES)]


class ForkedWorker:
    """The part of `Popen` that a target uses."""

    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self.returncode: int | None = None
        (their_input, our_output), (our_input, their_output) = os.pipe(), os.pipe()
        self.stdin, self.stdout = os.fdopen(our_output, "wb"), os.fdopen(our_input, "rb")
        try:
            socket.send_fds(control, [b"f"], [their_input, their_output])
        finally:
            os.close(their_input)
            os.close(their_output)
        self.pid = self._receive()

    def wait(self, timeout: float | None = None) -> int:
        if self.returncode is None:
            if not select.select([self._control], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired("worker", timeout or 0)
            self.returncode = 1  # all that is known if the server is gone too
            with contextlib.suppress(OSError):
                self.returncode = self._receive()
        return self.returncode

    def _receive(self) -> int:
        data = self._control.recv(_NUMBER.size, socket.MSG_WAITALL)
        if not data:
            raise ConnectionError("the process that starts workers has ended")
        return int(_NUMBER.unpack(data)[0])


class ForkServer:
    def __init__(self, modules: list[str], environment: dict[str, str], log: IO[bytes]) -> None:
        self._control, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve_forks; serve_forks()", *modules],
                stdin=theirs.fileno(),
                stdout=log,
                stderr=log,
                env=environment,
                start_new_session=True,
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def fork(self) -> ForkedWorker:
        return ForkedWorker(self._control)

    def close(self) -> None:
        self._control.close()
        self._process.kill()
        self._process.wait()


def serve_forks() -> None:
    from .worker import serve

    for name in sys.argv[1:]:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    del sys.argv[1:]
    control = socket.socket(fileno=os.dup(0))
    while descriptors := socket.recv_fds(control, 1, 2)[1]:
        if (pid := os.fork()) == 0:
            os.setsid()
            control.close()
            for standard, descriptor in enumerate(descriptors):
                os.dup2(descriptor, standard)
                os.close(descriptor)
            serve()
            return
        for descriptor in descriptors:
            os.close(descriptor)
        control.sendall(_NUMBER.pack(pid))
        control.sendall(_NUMBER.pack(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
