"""Baselines: for each target, one file of its known findings, their cases, and what passed."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from modeleditor.internal import atomic_write
from modeleditor_reports import Finding, Verdict

from .._cases.case_files import CASE_FILE, decode_trial, document_bytes, read_document, reading
from .._errors import ConformanceError
from .examining import family_key, without_folders
from .passes import Passes
from .study import UNREPEATABLE, Study

FORMAT = "modeleditor-baseline"
_VERSION = 2
_FAMILY_IN_KEY = re.compile(r":(float|minifloat|integer|complex)\b")
INTERMITTENT = "intermittent"
_MESSAGE_LENGTH = 300


def file_stem(target: str) -> str:
    return re.sub(r"[^\w.=,-]+", "_", target).strip("_")


@dataclass(frozen=True, kw_only=True)
class Entry:
    key: str
    label: str
    verdict: Verdict
    message: str = ""
    note: str = ""
    """For the maintainer's own words, such as a link to the bug report."""
    aliases: tuple[str, ...] = ()
    """The keys that its failures had before they were shrunk."""
    whole_family: bool = False
    """Its key names a family of types, or the heading of several errors, and stands for each of them."""
    study: Study | None = None
    case: dict[str, Any] | None = None
    """None if no stored case shows the fault every time. Such an entry is never taken for fixed."""


@dataclass
class Baseline:
    path: Path
    target: str
    entries: dict[str, Entry] = field(default_factory=dict)
    passes: Passes = field(default_factory=Passes)
    _stored: dict[str, Any] = field(default_factory=dict)
    """The file as it was read, so that an update keeps whatever its maintainer has added."""

    @classmethod
    def read(cls, folder: Path, target: str) -> Baseline:
        """The target's baseline, which is empty if it has no file."""
        baseline = cls(folder / f"{file_stem(target)}.json", target)
        if not baseline.path.exists():
            return baseline
        document = baseline._stored = read_document(baseline.path, FORMAT, _VERSION)
        with reading(baseline.path):
            if document["target"] != target:
                raise ConformanceError(
                    f"{baseline.path} is the baseline of {document['target']}, not {target}"
                )
            entries = msgspec.convert(document["findings"], list[Entry])
            baseline.passes = Passes.decode(document.get("passed", {}))
        for entry, stored in zip(entries, document["findings"], strict=True):
            if entry.key in baseline.entries:
                raise ConformanceError(f"{baseline.path} lists {entry.key} twice")
            if entry.case is not None:
                with reading(f"the case of {entry.key} in {baseline.path}"):
                    decode_trial(entry.case)
            is_heading = entry.verdict == "error" and entry.message.rstrip().endswith(":")
            if document["version"] == 1 and (is_heading or _FAMILY_IN_KEY.search(entry.key)):
                entry, stored["whole_family"] = dataclasses.replace(entry, whole_family=True), True
            baseline.entries[entry.key] = entry
        return baseline

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self._stored, sort_keys=True).encode()).hexdigest()[:12]

    def find(self, key: str) -> Entry | None:
        """The entry that lists a failure with this key."""
        if key in self.entries:
            return self.entries[key]
        family = family_key(key)
        listing = (
            e for e in self.entries.values() if key in e.aliases or (e.whole_family and e.key == family)
        )
        return next(listing, None)

    def find_stray_crash(self, finding: Finding) -> Entry | None:
        """Spoilt memory ends another case in each run, so one listed crash of that kind stands for all."""
        causes = {cause for cause in finding.causes if cause.startswith(UNREPEATABLE)}
        return next(
            (e for e in self.entries.values() if e.study and causes.intersection(e.study.causes)), None
        )

    def update(
        self, findings: Iterable[Finding], aliases: Mapping[str, Iterable[str]], facts: dict[str, str]
    ) -> None:
        """Add the new findings and drop the fixed. All else stays as it is, so diffs stay small."""
        stored = {entry["key"]: entry for entry in self._stored.get("findings", ())}
        for finding in findings:
            if finding.status == "fixed":
                del stored[finding.key]
                continue
            entry = stored.setdefault(finding.key, _entry_for(finding))
            if finding.causes and "study" not in entry:
                entry["study"] = {
                    f.name: of for f in dataclasses.fields(Study) if (of := getattr(finding, f.name))
                }
                entry |= {"case": entry.pop("case")} if "case" in entry else {}  # the long part goes last
            if others := {*entry.get("aliases", ()), *aliases.get(finding.key, ())} - {finding.key}:
                entry["aliases"] = sorted(others)
        added = {name: value for name, value in self._stored.items() if name not in ("format", "version")}
        content = added | {
            "target": self.target,
            "seen_with": facts,
            "findings": [stored[key] for key in sorted(stored)],
            "passed": self.passes.encode(),
        }
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(self.path) as file:
            file.write(document_bytes(FORMAT, content, _VERSION))


def _entry_for(finding: Finding) -> dict[str, Any]:
    case = None
    if CASE_FILE in finding.files and INTERMITTENT not in finding.variation:
        case = json.loads(finding.files[CASE_FILE])
        for name in ("format", "version", "target", "verdict", "message", "precision"):
            case.pop(name, None)
    message = without_folders(finding.message.partition("\n")[0])
    if len(message) > _MESSAGE_LENGTH:
        message = f"{message[: _MESSAGE_LENGTH // 3]} ... {message[-2 * _MESSAGE_LENGTH // 3 :]}"
    entry = {"key": finding.key, "label": finding.label, "verdict": finding.verdict, "message": message}
    return entry | {"note": ""} | ({"case": case} if case else {})
