"""The process's browser, behind a thread of its own: Playwright serves one thread, and sessions serve any."""

from __future__ import annotations

import atexit
import contextlib
import itertools
import os
import queue
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from .._browser.page import WEBNN_FLAGS, Page, PageCrash, WebError
from .._errors import DeviceLost, EPFail

Result = TypeVar("Result")
Release = Callable[[], object]

LINGER_SECONDS = 5.0
"""How long it outlives its last user, so that sessions made one after another share its start."""
_TICK_SECONDS = 0.25
_EXIT_SECONDS = 10

_running: dict[str | None, Browser] = {}
_lock = threading.Lock()


class Browser:
    def __init__(self, executable: str | None) -> None:
        self._executable, self._process = executable, os.getpid()
        self._tasks: queue.SimpleQueue[tuple[Callable[[Page], Any], Future[Any]] | None] = queue.SimpleQueue()
        self._released: deque[int] = deque()
        self._numbers = itertools.count(1)
        self._in_use: set[int] = set()
        self.contexts: dict[Any, Any] = {}
        self.end: Exception | None = None
        """Why it serves no more."""
        self._thread = threading.Thread(target=self._serve, name="modeleditor-webnn", daemon=True)
        self._thread.start()

    @classmethod
    def shared(cls, executable: str | None, user: object) -> tuple[Browser, Release]:
        """It stays until the release, or the end of `user`."""
        if (known := _running.get(executable)) and known.contexts:
            with contextlib.suppress(DeviceLost):  # If it died while idle, this retires it.
                known.call("release", [])
        with _lock:
            browser = _running.get(executable) or _running.setdefault(executable, cls(executable))
            return browser, browser.hold(user)[1]

    def hold(self, owner: object, *, keeps_open: bool = True) -> tuple[int, Release]:
        """A number for something in the page, and the call that destroys it, as the end of `owner` does."""
        number = next(self._numbers)
        if keeps_open:
            self._in_use.add(number)
        release = weakref.finalize(owner, self._released.append, number)
        release.atexit = False
        return number, release

    def call(self, name: str, request: Any, parts: Sequence[Any] = ()) -> tuple[Any, bytearray]:
        """Raises `WebError` if WebNN refuses."""
        return self.on_page(lambda page: self._call(page, name, request, parts))

    def on_page(self, task: Callable[[Page], Result]) -> Result:
        if self._process != os.getpid():
            raise EPFail("a WebNN session or tensor cannot be used after a fork; make it in this process")
        future: Future[Result] = Future()
        with _lock:
            if self.end is not None:
                raise type(self.end)(*self.end.args)
            self._tasks.put((task, future))
        return future.result()

    def stop(self) -> None:
        """Return when its processes are gone."""
        self._retire()
        self._tasks.put(None)
        self._thread.join(_EXIT_SECONDS)

    def _call(self, page: Page, name: str, request: Any, parts: Sequence[Any] = ()) -> tuple[Any, bytearray]:
        released = [self._released.popleft() for _ in range(len(self._released))]
        self._in_use.difference_update(released)
        return page.call(name, {"request": request, "released": released}, parts)

    def _serve(self) -> None:
        waiting: list[Future[Any]] = []
        end: Exception = DeviceLost("the WebNN browser has been closed")
        try:
            page = Page(self._executable, WEBNN_FLAGS, [Path(__file__).with_name("harness.mjs")])
            try:
                page.load()
                self._take_tasks(page, waiting)
            finally:
                self._retire()
                page.close()
        except PageCrash as error:
            end = DeviceLost(f"the WebNN browser failed ({error}); make a new session, which starts another")
        except Exception as error:
            end = error
        self._retire()
        with _lock:
            self.end = end
        while not self._tasks.empty():
            waiting += [task[1]] if (task := self._tasks.get()) else []
        for future in waiting:
            future.set_exception(type(end)(*end.args))

    def _take_tasks(self, page: Page, under_way: list[Future[Any]]) -> None:
        last_used = time.monotonic()
        while True:
            try:
                task = self._tasks.get(timeout=_TICK_SECONDS)
            except queue.Empty:
                if self._released:
                    self._call(page, "release", [])
                with _lock:
                    if self._in_use:
                        last_used = time.monotonic()
                    elif time.monotonic() - last_used > LINGER_SECONDS:
                        _running.pop(self._executable, None)
                        return
                continue
            if task is None:
                return
            under_way.append(task[1])
            try:
                task[1].set_result(task[0](page))
            except WebError as error:
                task[1].set_exception(error.with_traceback(None))
            # What the task refers to must be free to go.
            del task, under_way[0]
            last_used = time.monotonic()

    def _retire(self) -> None:
        with _lock:
            if _running.get(self._executable) is self:
                del _running[self._executable]


@atexit.register
def stop_all() -> None:
    for browser in list(_running.values()):
        browser.stop()


def _forget_all() -> None:
    global _lock
    _lock = threading.Lock()
    _running.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)
