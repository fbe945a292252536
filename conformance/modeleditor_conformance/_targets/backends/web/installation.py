"""Finds what the browser targets need, and fetches onnxruntime-web on first use."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import platformdirs

from modeleditor_runtime.internal import NO_BROWSER, NO_PLAYWRIGHT, find_browser, has_playwright

from ...._errors import TargetUnavailable

PINNED_VERSION = "1.31.1"
CACHE_VARIABLE = "MODELEDITOR_CACHE_DIR"
_SERVED_FILE = re.compile(r"package/dist/([\w.-]+\.(?:mjs|wasm))")
_DOWNLOAD_SECONDS = 240


def prepare(version: str, own_build: str | None) -> Path:
    """The folder of onnxruntime-web's scripts. Everything known to be missing is named at once."""
    if not re.fullmatch(r"\d+\.\d+\.\d+(-[\w.-]+)?", version):
        raise TargetUnavailable(f"version must be exact, such as {PINNED_VERSION}, not {version!r}")
    cache = Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("modeleditor"))
    folder = Path(own_build).expanduser() if own_build else cache / f"onnxruntime-web-{version}"
    npm = shutil.which("npm")
    must_download = not own_build and not folder.is_dir()
    missing = []
    if must_download and not npm:
        missing.append("npm is not on PATH, and is needed once to fetch onnxruntime-web: install Node.js")
    if not has_playwright():
        missing += [NO_PLAYWRIGHT] if find_browser() else [NO_PLAYWRIGHT, NO_BROWSER]
    if missing:
        raise TargetUnavailable(". ".join(missing))
    if must_download and npm:
        _download(npm, version, folder)
    return folder.resolve()


def _download(npm: str, version: str, folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".download-") as scratch:
        # The bundles need none of the package's dependencies, and packing runs none of their scripts.
        command = [npm, "pack", f"onnxruntime-web@{version}", "--ignore-scripts", "--loglevel=error"]
        try:
            subprocess.run(command, cwd=scratch, capture_output=True, check=True, timeout=_DOWNLOAD_SECONDS)
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            said = (error.stderr or b"no answer").decode(errors="replace").strip()[:600]
            raise TargetUnavailable(f"npm could not fetch onnxruntime-web {version}: {said}") from None
        unpacked = Path(scratch, "dist")
        unpacked.mkdir()
        with tarfile.open(next(Path(scratch).glob("*.tgz"))) as archive:
            for member in archive:
                if (name := _SERVED_FILE.fullmatch(member.name)) and (content := archive.extractfile(member)):
                    (unpacked / name[1]).write_bytes(content.read())
        try:
            unpacked.rename(folder)
        except OSError:
            if not folder.is_dir():  # Otherwise another worker finished first.
                raise
