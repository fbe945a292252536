"""Where things lie in a report. Results may come from anywhere, so no path uses their text as it is."""

from __future__ import annotations

import hashlib
import re
from pathlib import PurePosixPath

from .._results.format import Finding

SCRIPT_NAME = "reproduce.py"
# A pages host serves these as data. Anything else could run scripts under the report's origin.
_INERT_SUFFIXES = {".onnx", ".npz", ".npy", ".pb", ".bin", ".data", ".json", ".py", ".txt"}
_MAX_FOLDER_DEPTH = 3


def _slug(*names: str, shown: int) -> str:
    digest = hashlib.sha256(repr(names).encode()).hexdigest()[:10]
    readable = (re.sub(r"[^A-Za-z0-9]+", "-", name)[:32].strip("-") for name in names[:shown])
    return "-".join([*filter(None, readable), digest])


def finding_folder(finding: Finding) -> str:
    """The folder of a finding's page and reproducer, relative to the report. It is the same in every run."""
    return f"findings/{_slug(finding.target, finding.label, finding.key, shown=2)}"


def operator_page(label: str) -> str:
    return f"operators/{_slug(label, shown=1)}.html"


def check_page(index: int) -> str:
    return f"checks/{index + 1}.html"


def reproducer_files(finding: Finding) -> dict[str, bytes]:
    """The script and the files, under names that are safe to write and to serve."""
    files = {SCRIPT_NAME: finding.script.encode(errors="replace")} if finding.script else {}
    taken = set(files)
    for name, content in finding.files.items():
        if name == SCRIPT_NAME and finding.script:
            continue
        *folders, base = re.split(r"[/\\]", name)
        # Folders lose their dots and files keep one, so that the two never collide.
        folders = [re.sub(r"[^\w-]", "_", part[:60], flags=re.ASCII) for part in folders if part.strip(".")]
        base = re.sub(r"[^\w.-]|^\.", "_", base[-100:], flags=re.ASCII) or "_"
        if PurePosixPath(base).suffix not in _INERT_SUFFIXES:
            base += ".txt"
        while (safe := "/".join([*folders[:_MAX_FOLDER_DEPTH], base])).lower() in taken:
            base = f"{len(taken)}_{base}"
        taken.add(safe.lower())
        files[safe] = content
    return files
