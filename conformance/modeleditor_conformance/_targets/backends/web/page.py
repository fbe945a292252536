"""The one browser page in which all of a worker's cases run."""

from __future__ import annotations

import contextlib
import re
import sys
from pathlib import Path
from typing import Any

from ...._errors import TargetUnavailable
from .installation import NO_CHROMIUM, find_chromium
from .server import PageServer

_CALL = "([name, argument]) => harness.call(name, argument)"
_BUILD_FOLDER = re.compile(r"/\S+/(?=onnxruntime/(?:core|contrib_ops)/)")


class WebError(Exception):
    """onnxruntime-web threw."""


class PageCrash(Exception):
    """The page, its WebAssembly module or its GPU device is gone, and no later result could be trusted."""


def browser_flags(webgpu: bool, software: bool) -> list[str]:
    flags = ["--disable-quic"]
    if not webgpu:
        return [*flags, "--disable-gpu"]
    # On a software adapter, the watchdog would take a long shader for a hung GPU.
    flags += ["--enable-unsafe-webgpu", "--disable-gpu-watchdog"]
    if software:
        flags.append("--use-webgpu-adapter=swiftshader")
    elif sys.platform == "linux":
        flags += ["--enable-features=Vulkan", "--use-angle=vulkan", "--disable-vulkan-surface"]
    return flags


class Page:
    def __init__(self, scripts: Path, flags: list[str]) -> None:
        from playwright.sync_api import Error, sync_playwright

        self._playwright_error = Error
        executable = find_chromium()
        with contextlib.ExitStack() as cleanup:
            self._server = PageServer(scripts)
            cleanup.callback(self._server.close)
            chromium = cleanup.enter_context(sync_playwright()).chromium
            executable = executable or chromium.executable_path
            if not Path(executable).exists():
                raise TargetUnavailable(NO_CHROMIUM)
            try:
                browser = chromium.launch(executable_path=executable, args=flags)
                cleanup.callback(browser.close)
                self._page = browser.new_page()
            except Error as error:
                raise TargetUnavailable(f"{executable} did not start: {error.message[:1500]}") from None
            self.browser_version = browser.version
            self._cleanup = cleanup.pop_all()

    def load(self) -> None:
        """Begin with a fresh document, which forgets every session."""
        try:
            self._page.goto(self._server.url, timeout=0)
            self._page.evaluate("async () => { globalThis.harness = await import('./harness.mjs'); }")
        except self._playwright_error as error:
            raise PageCrash(f"the page did not load: {error.message}") from None

    def call(self, name: str, argument: Any, payload: bytes = b"") -> tuple[Any, bytes]:
        """Call a function of harness.mjs. Bytes travel beside its argument and its result."""
        self._server.payload = payload
        try:
            answer = self._page.evaluate(_CALL, [name, argument])
        except self._playwright_error as error:
            raise PageCrash(f"the page is gone: {error.message}") from None
        if "error" in answer:
            raise (PageCrash if answer["fatal"] else WebError)(_BUILD_FOLDER.sub("", answer["error"]))
        payload, self._server.payload = self._server.payload, b""
        return answer.get("value"), payload

    def close(self) -> None:
        with contextlib.suppress(self._playwright_error):
            self._cleanup.close()
