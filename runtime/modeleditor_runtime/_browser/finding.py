"""Finds a browser to drive."""

from __future__ import annotations

import importlib.util
import os
import shutil

from .._errors import ProviderUnavailable

BROWSER_VARIABLE = "MODELEDITOR_CHROMIUM"
NO_PLAYWRIGHT = "Playwright is not installed: pip install playwright"
NO_BROWSER = (
    "no browser was found: install Chrome or Edge, "
    f"set {BROWSER_VARIABLE} to a browser's path, or run: playwright install chromium"
)
CHROMIUM = ("chromium", "chromium-browser")
CHROME_OR_EDGE = (
    "google-chrome",
    "google-chrome-stable",
    "microsoft-edge",
    "microsoft-edge-stable",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Microsoft Edge.app/Contents/MacOS/Microsoft Edge",
    r"%ProgramFiles%\Google\Chrome\Application\chrome.exe",
    r"%LocalAppData%\Google\Chrome\Application\chrome.exe",
    r"%ProgramFiles(x86)%\Microsoft\Edge\Application\msedge.exe",
)


def has_playwright() -> bool:
    return importlib.util.find_spec("playwright") is not None


def find_browser(commands: tuple[str, ...] = (*CHROMIUM, *CHROME_OR_EDGE)) -> str | None:
    """The browser that the user named, else the first of `commands`. None leaves the choice to Playwright."""
    if named := os.environ.get(BROWSER_VARIABLE):
        if not (found := shutil.which(named)):
            raise ProviderUnavailable(f"{BROWSER_VARIABLE} is {named!r}, which is not a program")
        return found
    return next(filter(None, map(shutil.which, map(os.path.expandvars, commands))), None)
