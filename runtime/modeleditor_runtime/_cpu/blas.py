"""Limits the threads of NumPy's BLAS while sessions run, and gives them back afterwards."""

from __future__ import annotations

import functools
import os
import threading
from typing import Any

_lock = threading.Lock()
_limits: list[int] = []  # of the runs in progress
_original: list[int] = []


@functools.cache
def _libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


class BlasLimit:
    """The setting belongs to the process, so the lowest limit among concurrent runs holds."""

    def __init__(self, threads: int) -> None:
        self._threads = threads

    def __enter__(self) -> None:
        with _lock:
            if not _limits:
                _original[:] = [library.get_num_threads() for library in _libraries()]
            _limits.append(self._threads)
            _apply()

    def __exit__(self, *exception: object) -> None:
        with _lock:
            _limits.remove(self._threads)
            _apply()


def _forget_other_threads() -> None:
    if _limits:
        _limits.clear()
        _apply()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)


def _apply() -> None:
    for library, threads in zip(_libraries(), _original, strict=True):
        if threads > 1:
            library.set_num_threads(min([threads, *_limits]))
