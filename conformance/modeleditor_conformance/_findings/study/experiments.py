"""Asks whether a failure still shows in a changed trial."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable

from onnx import ModelProto, checker

from ..._cases.trial import Trial
from ..._cases.variants import copy_model, identical
from ..._targets import Target
from ..examining import (
    VALUE_SYMPTOMS,
    Examination,
    OracleFailure,
    Subject,
    examine,
    hang_timeout,
    symptom_kind,
)
from ..shrinking.graphs import checked
from .explanations import explain

_MOST_HANGS = 4


class Experiments:
    def __init__(self, target: Target, failure: Examination, deadline: float) -> None:
        self.target, self.failure, self.trial = target, failure, failure.trial
        self.deadline, self._hangs = deadline, 0
        self._is_explained = bool(explain(failure))

    def examine(self, trial: Trial | None) -> Examination | None:
        """None if the trial is invalid, or there is no time for it."""
        if trial is None or self._hangs >= _MOST_HANGS or time.monotonic() > self.deadline:
            return None
        subject, hung = Subject(trial), self.failure.verdict == "timeout"
        try:
            subject.expectation  # noqa: B018
            if not hung:
                subject.require_valid(like=self.failure.subject)
            result = examine(self.target, subject, hang_timeout(self.target) if hung else None)
        except OracleFailure:
            return None
        self._hangs += result.verdict == "timeout"
        return result

    def shows(self, trial: Trial | None) -> bool | None:
        """None if the trial tells nothing: it is invalid, declined, or fails otherwise."""
        if (result := self.examine(trial)) is None:
            return None
        if result.verdict == "pass" or (result.verdict == "unspecified" and result.judgement):
            return False
        if not self._is_explained and result.symptom in VALUE_SYMPTOMS and explain(result):
            return False  # right, but for a fault that every operator has
        is_alike = symptom_kind(result.symptom) == symptom_kind(self.failure.symptom)
        return (result.verdict == self.failure.verdict and is_alike) or None

    def repeats(self) -> bool:
        """False if the trial gives something else by now, as it does with memory that was never written."""
        again = self.examine(self.trial) if self.failure.verdict == "wrong" else None
        return again is None or identical(again.outcome.outputs, self.failure.outcome.outputs)

    def edited(self, edit: Callable[[ModelProto], object]) -> Trial | None:
        """The trial with its model edited, which may change the outputs' shapes."""
        model = copy_model(self.trial.model)
        edit(model)
        read = {name for node in model.graph.node for name in node.input}
        unread = {name for node in self.trial.model.graph.node for name in node.input} - read
        for values in (model.graph.input, model.graph.initializer):
            for value in [value for value in values if value.name in unread]:
                values.remove(value)
        names = {value.name for value in model.graph.input}
        feeds, warmup = (
            {name: value for name, value in given.items() if name in names}
            for given in (self.trial.feeds, self.trial.warmup_feeds or {})
        )
        trial = dataclasses.replace(self.trial, model=model, feeds=feeds, warmup_feeds=warmup or None)
        for value in model.graph.output:
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
        try:
            valid = checked(trial)
            checker.check_model(model)
        except checker.ValidationError:
            return None
        return valid
