"""Limits the threads of NumPy's BLAS while sessions run, and gives them back afterwards."""

from __future__ import annotations

import functools
import os
import threading
from typing import Any

from .._interface.fused import FUSIBLE
from .._interface.node import Node
from .views import VIEWS

# Setting the limit takes longer than a small model of these does.
_WITHOUT_BLAS = FUSIBLE | VIEWS | {
    "And", "Cast", "Concat", "Elementwise", "Equal", "Greater", "Less", "Not", "Or", "Shape", "Softmax",
    "Where", "TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor", "ZipMap",
}  # fmt: skip
_lock = threading.Lock()
_limits: list[int] = []  # of the runs in progress
_original: list[int] = []


def may_use_blas(node: Node) -> bool:
    return node.op_type not in _WITHOUT_BLAS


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
