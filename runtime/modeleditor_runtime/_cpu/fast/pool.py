"""The threads that run native kernels. They hold the GIL only to fall asleep and to wake."""

from __future__ import annotations

import ctypes
import os
import struct
import sys
import threading
from collections.abc import Callable, Sequence

import numpy as np

from .compiler import compiled, native_lanes
from .memory import aligned
from .native import tasks
from .recording import current

Launch = Callable[..., None]

_ADDRESS, _BYTES = ctypes.c_void_p, ctypes.c_char_p
_LAUNCH = ctypes.CFUNCTYPE(None, _ADDRESS, _BYTES, _BYTES, _ADDRESS)
_pools: dict[int, Pool] = {}
_pools_lock = threading.Lock()


class _Scratch(threading.local):
    def __init__(self) -> None:
        self.array = aligned((tasks.SCRATCH_FLOATS,))
        self.address = self.array.ctypes.data


_scratch = _Scratch()


class Pool:
    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._state = np.zeros(tasks.STATE_SIZE, np.int64)
        self._address = self._state.ctypes.data
        self._launch = _LAUNCH(compiled(tasks.launch, native_lanes()))
        self._work = ctypes.CFUNCTYPE(None, _ADDRESS, _ADDRESS)(compiled(tasks.work, native_lanes()))
        self._sleepers: list[Callable[[], None]] = []
        self.reset()

    def reset(self) -> None:
        """Forget the workers, as a forked child must. Each starts when it is first woken."""
        if sys.platform == "win32":
            give_way = ctypes.windll.kernel32.SwitchToThread
        else:
            give_way = ctypes.CDLL(None).sched_yield
        self._state[:] = 0
        self._state[tasks.YIELD] = ctypes.cast(give_way, _ADDRESS).value or 0
        self._sleepers[:] = [self._start_worker] * (self._threads - 1)

    def job(self, kernel: int, count: int, parameters: Sequence[int], shared: bool) -> Launch:
        """A function of the kernel's arrays that runs all its tasks."""
        shared = shared and count > 1 and self._threads > 1
        job = struct.pack(f"{len(parameters) + 3}q", kernel, count, shared, *parameters)
        launch, address, sleepers = self._launch, self._address, self._sleepers if shared else ()

        def run(*arrays: np.ndarray | None) -> None:
            if sleepers:
                self._wake()
            if current.recording:
                current.recording.note_launch(job, arrays)
            launch(address, job, tasks.array_row(arrays), _scratch.address)

        return run

    def player(self, jobs: Sequence[bytes], words: Sequence[int]) -> Launch:
        """A function of a tape's bases that runs its launches. The caller keeps the jobs alive."""
        shared = any(struct.unpack_from("3q", job)[2] for job in jobs)
        tape = struct.pack(f"{len(words) + 2}q", len(jobs), shared, *words)
        play = _LAUNCH(compiled(tasks.play, native_lanes()))
        address, sleepers = self._address, self._sleepers if shared else ()

        def run(*bases: np.ndarray) -> None:
            if sleepers:
                self._wake()
            play(address, tape, tasks.array_row(bases), _scratch.address)

        return run

    def _wake(self) -> None:
        while True:
            try:
                wake = self._sleepers.pop()
            except IndexError:
                return
            wake()

    def _start_worker(self) -> None:
        threading.Thread(target=self._serve, name="modeleditor-cpu", daemon=True).start()

    def _serve(self) -> None:
        alarm = threading.Lock()
        alarm.acquire()
        while True:
            self._work(self._address, _scratch.address)
            self._sleepers.append(alarm.release)
            alarm.acquire()


def shared_pool(threads: int) -> Pool:
    """Sessions with the same number of threads share their workers."""
    with _pools_lock:
        if threads not in _pools:
            _pools[threads] = Pool(threads)
        return _pools[threads]


def _reset_pools() -> None:
    for pool in _pools.values():
        pool.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_pools)
