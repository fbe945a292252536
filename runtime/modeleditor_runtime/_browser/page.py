"""One browser with one page. Only the thread that made it may use it."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from .._errors import ProviderUnavailable
from .finding import NO_BROWSER, NO_PLAYWRIGHT, has_playwright

WEBNN_FLAGS = ("--disable-quic", "--enable-features=WebMachineLearningNeuralNetwork")
# As text, since Playwright's own encoding of a graph takes longer than its build.
_CALL = "async ([name, argument]) => JSON.stringify(await harness.call(name, JSON.parse(argument)))"


class WebError(Exception):
    """A script threw."""


class PageCrash(Exception):
    """The page, its WebAssembly module or its device is gone, and no later result could be trusted."""


class Page:
    def __init__(self, executable: str | None, flags: Iterable[str], files: Iterable[Path]) -> None:
        """One of the `files` is harness.mjs, whose `call` answers `{value}` or `{error, fatal}`."""
        if not has_playwright():
            raise ProviderUnavailable(NO_PLAYWRIGHT)
        from playwright.sync_api import Error, sync_playwright

        from .server import PageServer

        self._playwright_error = Error
        with contextlib.ExitStack() as cleanup:
            self._server = PageServer(files)
            cleanup.callback(self._server.close)
            chromium = cleanup.enter_context(sync_playwright()).chromium
            self.executable = executable or chromium.executable_path
            if not Path(self.executable).exists():
                raise ProviderUnavailable(NO_BROWSER)
            try:
                # A program may go on after Ctrl-C. The browser ends with it in any case, as its pipe closes.
                browser = chromium.launch(executable_path=self.executable, args=[*flags], handle_sigint=False)
                cleanup.callback(browser.close)
                self.tab = browser.new_page()
            except Error as error:
                raise ProviderUnavailable(
                    f"{self.executable} did not start: {error.message[:1500]}"
                ) from None
            self.browser_version = browser.version
            self._cleanup = cleanup.pop_all()

    def load(self) -> None:
        """Begin with a fresh document."""
        try:
            self.tab.goto(self._server.url, timeout=0)
            self.tab.evaluate("async () => { globalThis.harness = await import('./harness.mjs'); }")
        except self._playwright_error as error:
            raise PageCrash(f"the page did not load: {error.message}") from None

    def call(self, name: str, argument: Any, parts: Sequence[Any] = ()) -> tuple[Any, bytearray]:
        """Call a command of harness.mjs. Bytes travel beside its argument and its result."""
        self._server.outgoing = parts
        try:
            answer = json.loads(self.tab.evaluate(_CALL, [name, json.dumps(argument)]))
        except self._playwright_error as error:
            raise PageCrash(f"the page is gone: {error.message}") from None
        finally:
            payload, self._server.incoming, self._server.outgoing = self._server.incoming, bytearray(), ()
        if "error" in answer:
            raise (PageCrash if answer["fatal"] else WebError)(answer["error"])
        return answer.get("value"), payload

    def close(self) -> None:
        with contextlib.suppress(self._playwright_error):
            self._cleanup.close()
