"""Makes `os.fork` wait for a moment at which no other thread holds something that the child would need.

That is more than our own locks: Python's import locks, LLVM's state, and OpenBLAS, which hangs the parent if
it forks during a product. A run stands aside between two nodes; a session being made is finished first.
"""

from __future__ import annotations

import os
import time
from threading import get_ident

from ._errors import Fail

_LONGEST_WAIT_SECONDS = 30
_POLL_SECONDS = 0.0005

# Each change is one step, so these need no lock that a fork could catch closed.
_busy: list[int] = []  # threads, once for each section that they are in
forks_waiting: set[int] = set()
_impatient: set[int] = set()  # threads whose last fork could not wait
_inherited_busy = False


class _NoFork:
    def __enter__(self) -> None:
        if _inherited_busy:
            raise Fail(
                f"this process was forked while another thread spent over {_LONGEST_WAIT_SECONDS} s in the "
                'runtime, and cannot use it; start processes with the "spawn" method'
            )
        _busy.append(get_ident())
        if forks_waiting:
            try:
                let_forks_pass()
            except BaseException:
                self.__exit__()
                raise

    def __exit__(self, *exception: object) -> None:
        _busy.remove(get_ident())


no_fork = _NoFork()
"""Other threads' forks wait for the end of this section, or for `let_forks_pass`."""


def let_forks_pass() -> None:
    """Call it in a section, at a point where nothing is held."""
    thread = get_ident()
    while forks_waiting and thread not in forks_waiting and _busy.count(thread) == 1:
        try:
            _busy.remove(thread)
            while forks_waiting:
                time.sleep(_POLL_SECONDS)
        finally:
            _busy.append(thread)


def _before() -> None:
    forks_waiting.add(get_ident())
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    _impatient.add(get_ident())
    while not forks_waiting.issuperset(_busy):
        if time.monotonic() > deadline:
            return
        time.sleep(_POLL_SECONDS)
    _impatient.discard(get_ident())


def _in_child() -> None:
    global _inherited_busy
    _inherited_busy |= get_ident() in _impatient
    _busy[:] = [thread for thread in _busy if thread == get_ident()]
    forks_waiting.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before, after_in_parent=lambda: forks_waiting.discard(get_ident()), after_in_child=_in_child
    )
