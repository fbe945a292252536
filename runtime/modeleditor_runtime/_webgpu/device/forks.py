"""WebGPU in a forked process. A driver's threads do not survive a fork, so any call into it could hang."""

from __future__ import annotations

import ctypes
import os
import sys

from . import native

ADVICE = (
    "WebGPU cannot be used in a process that was forked after WebGPU had started or listed adapters. "
    'Start processes with "spawn", as in multiprocessing.get_context("spawn"), and make sessions in them'
)

inherited = False
"""Whether the driver belongs to an ancestor. Read it before taking any lock, which may never be released."""
started = False
"""Whether this package has begun to load the drivers, which listing the adapters does."""
found_hardware = False


def _disown() -> None:
    global inherited
    if inherited:
        return
    # A program that has used wgpu only by itself is refused too, but keeps its own way of ending.
    inherited = started or native.has_loaded_drivers()
    if started and native.has_loaded_drivers():
        native.disable_finalisers()
        _skip_inherited_exit_handlers()


def _skip_inherited_exit_handlers() -> None:
    """Mesa's would join threads that are gone, and hang or crash. The last one registered runs first."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):
        libc.on_exit(libc["_exit"], None)  # It is passed the exit status.
        libc["__cxa_atexit"](libc.fflush, None, None)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown)
