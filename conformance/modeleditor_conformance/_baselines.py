"""Baselines: for each target, one file of its known findings and their cases."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from modeleditor._files import atomic_write
from modeleditor_reports import Finding, Verdict

from ._case_files import CASE_FILE, decode_trial, document_bytes, read_document, reading
from ._errors import ConformanceError

FORMAT = "modeleditor-baseline"
INTERMITTENT = "intermittent"
_MESSAGE_LENGTH = 300
# Absolute paths in a message say where it was run, which does not belong in a committed file.
_FOLDERS = re.compile(r"(?<![\w.)\]])(?:[A-Za-z]:)?(?:[/\\][\w.@+-]+)+[/\\]")


@dataclass(frozen=True, kw_only=True)
class Entry:
    key: str
    label: str
    verdict: Verdict
    message: str = ""
    note: str = ""
    """For the maintainer's own words, such as a link to the bug report. Updates keep it."""
    case: dict[str, Any] | None = None
    """None if no stored case shows the fault every time. Such an entry is never taken for fixed."""


@dataclass
class Baseline:
    path: Path
    target: str
    entries: dict[str, Entry] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path, target: str) -> Baseline:
        """The target's baseline, which is empty if it has no file."""
        baseline = cls(folder / (re.sub(r"[^\w.=,-]+", "_", target).strip("_") + ".json"), target)
        if not baseline.path.exists():
            return baseline
        document = read_document(baseline.path, FORMAT)
        with reading(baseline.path):
            if document["target"] != target:
                raise ConformanceError(
                    f"{baseline.path} is the baseline of {document['target']}, not {target}"
                )
            entries = msgspec.convert(document["findings"], list[Entry])
        for entry in entries:
            if entry.case is not None:
                with reading(f"the case of {entry.key} in {baseline.path}"):
                    decode_trial(entry.case)
            baseline.entries[entry.key] = entry
        return baseline

    def update(self, findings: Iterable[Finding], renamed: dict[str, str], facts: dict[str, str]) -> None:
        """Add the new findings and drop the fixed. Other entries keep their cases, so diffs stay small."""
        for old, new in renamed.items():
            self.entries.setdefault(new, dataclasses.replace(self.entries.pop(old), key=new))
        for finding in findings:
            if finding.status == "fixed":
                self.entries.pop(finding.key, None)
            elif finding.key not in self.entries:
                self.entries[finding.key] = _entry_for(finding)
        stored = [
            {name: value for name, value in dataclasses.asdict(entry).items() if value is not None}
            for _, entry in sorted(self.entries.items())
        ]
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(self.path) as file:
            file.write(
                document_bytes(FORMAT, {"target": self.target, "seen_with": facts, "findings": stored})
            )


def _entry_for(finding: Finding) -> Entry:
    case = None
    if CASE_FILE in finding.files and INTERMITTENT not in finding.variation:
        case = json.loads(finding.files[CASE_FILE])
        for name in ("format", "version", "target", "verdict", "message"):
            del case[name]
    message = _FOLDERS.sub("", finding.message.partition("\n")[0])
    if len(message) > _MESSAGE_LENGTH:
        message = f"{message[: _MESSAGE_LENGTH // 3]} ... {message[-2 * _MESSAGE_LENGTH // 3 :]}"
    return Entry(key=finding.key, label=finding.label, verdict=finding.verdict, message=message, case=case)
