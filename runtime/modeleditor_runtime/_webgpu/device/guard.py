"""A thread for the calls in which wgpu-native aborts the process if the driver fails.

wgpu-native turns every error of a submission or a wait into a Rust panic, which cannot leave its C interface
and so ends in `abort()`. By then wgpu holds no lock. `abort()` goes no further while its signal's handler
runs, so a handler that never returns costs this one thread instead of the process.

Python raises KeyboardInterrupt only in the main thread, so a job here is also never cut short.
"""

from __future__ import annotations

import contextlib
import ctypes
import queue
import signal
import sys
import threading
import weakref
from collections.abc import Callable

SURVIVES_ABORTS = sys.platform != "win32"
"""On Windows, Rust ends the process without a signal."""

_SIGABRT = int(signal.SIGABRT)


class Aborted(Exception):
    """wgpu-native gave up, and printed why."""


class _Job:
    __slots__ = ("done", "error", "work")

    def __init__(self, work: Callable[[], None]) -> None:
        self.work = work
        self.error: BaseException | None = None
        self.done = threading.Lock()
        self.done.acquire()


class _Worker(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="modeleditor-webgpu", daemon=True)
        self.jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._job: _Job | None = None

    def run(self) -> None:
        while True:
            self._job = self.jobs.get()
            if self._job is None:
                return
            _trap.set()
            try:
                self._job.work()
            except BaseException as error:
                self._job.error = error
            _trap.lift()
            # An idle thread must not keep the job's device alive.
            done, self._job = self._job.done, None
            done.release()

    def refuse_for_ever(self) -> None:
        while True:
            if self._job is not None:
                self._job.error = Aborted("its driver failed, as wgpu has printed on standard error")
                self._job.done.release()
            self._job = self.jobs.get()


class _Trap:
    """The handler of SIGABRT. It is in place only while jobs run, and passes on other threads' signals."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._jobs = 0
        self._libc = ctypes.PyDLL(None) if SURVIVES_ABORTS else None
        self._handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(self._on_abort)
        self._previous = (ctypes.c_uint64 * 64)()  # Room for any system's `struct sigaction`.

    def set(self) -> None:
        with self._lock:
            self._jobs += 1
            if self._libc and self._jobs == 1:
                self._libc.sigaction(_SIGABRT, None, self._previous)
                self._libc.signal(_SIGABRT, self._handler)

    def lift(self) -> None:
        with self._lock:
            self._jobs -= 1
            if not self._jobs:
                self._restore()

    def _restore(self) -> None:
        if self._libc:
            self._libc.sigaction(_SIGABRT, self._previous, None)

    def _on_abort(self, number: int) -> None:
        thread = threading.current_thread()
        if isinstance(thread, _Worker) and thread._job is not None:
            self.lift()
            thread.refuse_for_ever()
        self._restore()
        signal.raise_signal(number)


_trap = _Trap()


class Guard:
    def __init__(self) -> None:
        worker = _Worker()
        worker.start()
        self._jobs = worker.jobs
        weakref.finalize(self, worker.jobs.put, None).atexit = False

    def call(self, work: Callable[[], None]) -> None:
        """Do the work on the thread. After one `Aborted`, every call raises it."""
        if sys.is_finalizing():
            # Other threads run no more.
            return work()
        job = _Job(work)
        try:
            self._jobs.put(job)
            job.done.acquire()
        except BaseException:
            self._wait_until_idle()
            raise
        if job.error is not None:
            try:
                raise job.error
            finally:
                # Or the error and this frame would keep each other, and the run's memory, alive.
                job.error = None

    def _wait_until_idle(self) -> None:
        while True:
            with contextlib.suppress(KeyboardInterrupt):
                self._jobs.put(job := _Job(lambda: None))
                job.done.acquire()
                return
