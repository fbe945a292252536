"""The answers that a program has left in an export, as a target that knows no other case."""

from __future__ import annotations

from pathlib import Path

from .._cases.exports import read_export
from .._cases.folders import read_answer
from .._cases.trial import Trial
from .backend import Outcome
from .backends.outside import verdict_of_note
from .workers.execution import refusal
from .workers.process import Target


class RecordedTarget(Target):
    can_rerun = False

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.info, self.arithmetic = name, {}, "ieee"
        self.timeout, self.starts, self._export = 1.0, 0, read_export(folder)

    def attempt(self, trial: Trial, timeout: float | None = None) -> Outcome:
        if (folder := self._export.folder_of(trial)) is None:
            return Outcome(None, "unsupported", "it was not exported")
        try:
            return Outcome(read_answer(folder, trial.model))
        except (OSError, RuntimeError, ValueError) as error:
            return refusal(verdict_of_note(error), str(error), error)

    def stop(self) -> None:
        """It has no process."""

    close = stop
