"""From a trial on a target to a verdict, and from a failure to its cause."""

from __future__ import annotations

import functools
import hashlib
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from modeleditor_reports.internal import DECLINED, FAILURES, Verdict

from .._cases.trial import Trial
from .._cases.variants import is_float, tensors_of
from .._claims.traits import is_claimed, is_promised
from .._oracle import Expectation, Judgement, expect, judge
from .._targets import Outcome, Target

NOT_CLAIMED, DECLINES_A_CLAIM = "it is not claimed", "it declines what it claims"
VALUE_SYMPTOMS = frozenset({"value", "nan", "inf", "finite"})
_HANG_SHARE = 0.1
_LARGE_ELEMENTS = 500_000
_LARGE_TIME_FACTOR = 4
# A fault that needs one of these lies in the session, whichever operator shows it.
_SESSION_PROPERTIES = ("reload", "location", "context")
_COMMONEST = tuple(map(np.dtype, ("float32", "int32", "bool", "object")))
_GROSS_ERROR = 0.02  # of the value: more than any loss of precision
# Lines that end in a colon, such as "Exception from core.cpp:107:", only lead up to the error.
_HEADINGS = re.compile(r"\A\s*(?:[^\n]*:[ \t\r]*\n\s*){1,8}(?=\S)")
_FOLDERS = re.compile(r"(?<![\w.)\]])(?:[A-Za-z]:)?(?:[/\\][\w.@+-]+)+[/\\]")
_INCIDENTAL = re.compile(
    r"'[^']*'|\"[^\"]*\"|\[[^\[\]]*\]|\{[^{}]*\}|\([^()]*\)|<[^<>]*>|\S*[/\\]\S*|-?\w*\d[\w.]*"
    r"|\b(float|double|half|int|bool|string|long|short|char|unsigned|signed)\b"
)


class OracleFailure(Exception):
    """The oracle could not evaluate a model."""


class Subject:
    """A trial with its expected result, which is computed once and only if some target needs it."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial

    @functools.cached_property
    def expectation(self) -> Expectation:
        try:
            return expect(self.trial.model, self.trial.feeds)
        except Exception as error:
            raise OracleFailure(f"{type(error).__name__}: {error}") from error

    @functools.cached_property
    def elements(self) -> int:
        """The size of the inputs and weights together."""
        weights = sum(int(np.prod(tensor.dims)) for tensor in self.trial.model.graph.initializer)
        return weights + sum(array.size for array in tensors_of(list(self.trial.feeds.values())))

    @functools.cached_property
    def is_odd(self) -> bool:
        """Whether it is fed an empty tensor, NaN or an infinity, which often have faults of their own."""
        arrays = tensors_of(list(self.trial.feeds.values()))
        return any(not x.size or (is_float(x.dtype) and not np.isfinite(x).all()) for x in arrays)

    @property
    def is_large(self) -> bool:
        """Whether the inputs, or the outputs if they are known by now, take a while to compute with."""
        outputs = tensors_of(self.expectation.exact) if "expectation" in vars(self) else []
        return max(self.elements, sum(array.size for array in outputs)) > _LARGE_ELEMENTS

    @property
    def main_type(self) -> np.dtype[Any] | None:
        first = next((node.input[0] for node in self.trial.model.graph.node if node.input), "")
        return next((array.dtype for array in tensors_of(self.trial.operand(first))), None)

    def undefined(self) -> str | None:
        """Why a target may rightly refuse these inputs, if it may."""
        try:
            return self.expectation.undefined
        except OracleFailure:
            return None

    def require_valid(self, *, like: Subject) -> None:
        """Raises `OracleFailure` if the operands are in a doubt that those of `like` are not in."""
        expectation = self.expectation
        if expectation.is_refused and not like.expectation.is_refused:
            raise OracleFailure("a CPU kernel refuses the operands")
        if expectation.dispute and not like.expectation.dispute:
            raise OracleFailure(expectation.dispute)

    def varied(self, trial: Trial) -> Subject:
        """The same model and feeds in other circumstances."""
        other = Subject(trial)
        vars(other).update(vars(self), trial=trial)
        return other


class Cause(NamedTuple):
    """What failures must share to count as one finding."""

    operators: tuple[str, ...]
    verdict: str
    symptom: str
    types: str
    properties: tuple[str, ...]

    @property
    def key(self) -> str:
        parts = ("+".join(self.operators) or "session", self.verdict, self.symptom, self.types)
        return ":".join(filter(None, (*parts, "+".join(self.properties))))


@dataclass(frozen=True)
class Examination:
    subject: Subject
    outcome: Outcome
    verdict: Verdict
    message: str
    symptom: str
    judgement: Judgement | None = None

    @property
    def trial(self) -> Trial:
        return self.subject.trial

    @property
    def failed(self) -> bool:
        return self.verdict in FAILURES

    @property
    def size(self) -> tuple[int, int]:
        return len(self.trial.model.graph.node), self.subject.elements

    @property
    def is_gross(self) -> bool:
        """False if the failure is only one of precision."""
        return self.errs_by(_GROSS_ERROR)

    def errs_by(self, share: float) -> bool:
        if self.judgement is None or self.symptom != "value":
            return True
        columns = (self.subject.expectation.exact, self.outcome.outputs or (), self.judgement.offending)
        for exact, actual, mask in zip(*columns, strict=True):
            if not isinstance(mask, np.ndarray) or exact.dtype.kind not in "fiu":
                return True
            wanted, got = exact[mask].astype(np.float64), np.asarray(actual)[mask].astype(np.float64)
            if not np.isclose(got, wanted, rtol=share, atol=0).all():
                return True
        return False

    @functools.cached_property
    def cause(self) -> Cause:
        """Meaningful once the graph and the variation have been cut down to what the failure needs."""
        changes = self.trial.variation.changes()
        nodes = [node for node in self.trial.model.graph.node if node.op_type != "Constant"]
        operators = {f"{n.domain}.{n.op_type}".lstrip(".") for n in nodes} or {"Constant"}
        in_session = changes.get("storage", "fed") != "fed" or any(p in changes for p in _SESSION_PROPERTIES)
        if in_session:
            properties = tuple(name for name in ("storage", *_SESSION_PROPERTIES) if name in changes)
            return Cause((), self.verdict, self.symptom, "", properties)
        types = _types(self.subject) if self.judgement and len(nodes) == 1 else ""
        properties = tuple(name for name in ("warmup", "cpu_nodes") if name in changes)
        return Cause(tuple(sorted(operators)), self.verdict, self.symptom, types, properties)


def examine(target: Target, subject: Subject, timeout: float | None = None) -> Examination:
    """Run and judge one trial. Raises `OracleFailure` if there are outputs and nothing to compare them to."""
    claims, trial = target.claims, subject.trial
    if claims and not is_claimed(claims, trial):
        return Examination(subject, Outcome(None, "unsupported"), "unsupported", NOT_CLAIMED, "")
    seconds = (timeout or target.timeout) * (_LARGE_TIME_FACTOR if subject.is_large else 1)
    outcome = target.attempt(trial, seconds)
    if claims and outcome.verdict in DECLINED and is_promised(claims, trial):
        outcome.verdict, outcome.message = "error", f"{DECLINES_A_CLAIM}: {outcome.message}"
    if outcome.verdict is not None:
        message, symptom = outcome.message, outcome.symptom
        if outcome.verdict == "error":
            symptom = symptom or _error_symptom(message)
            message = _HEADINGS.sub(lambda headings: " ".join(headings[0].split()) + " ", message)
        if outcome.verdict in FAILURES and (undefined := subject.undefined()):
            return Examination(subject, outcome, "unspecified", undefined, "")
        return Examination(subject, outcome, outcome.verdict, message, symptom)
    assert outcome.outputs is not None
    claimed = claims.precision if claims else "float32"
    judgement = judge(subject.expectation, outcome.outputs, arithmetic=target.arithmetic, claimed=claimed)
    return Examination(subject, outcome, judgement.verdict, judgement.message, judgement.symptom, judgement)


def hang_timeout(target: Target) -> float:
    """For a run that is likely to hang."""
    return max(target.timeout * _HANG_SHARE, 1)


def _error_symptom(message: str) -> str:
    headings = _HEADINGS.match(message)
    return digest_of_wording(message) + (
        f"-{digest_of_wording(message[headings.end() :])}" if headings else ""
    )


def symptom_kind(symptom: str) -> str:
    """One fault may give a wrong number, a NaN or an infinity, by its inputs."""
    return "value" if symptom in VALUE_SYMPTOMS else symptom


def without_folders(message: str) -> str:
    """Absolute paths say where it was run, which does not belong in a committed file."""
    return _FOLDERS.sub("", message)


def digest_of_wording(message: str, *, loosely: bool = False) -> str:
    """Of the first line's wording, without the names, numbers, types and paths that vary by case."""
    wording, changed = re.split(r"\n|\\n", message.strip())[0], 1
    while changed:
        wording, changed = _INCIDENTAL.subn(" ", wording)
    # What follows a long clause's colon, or a bracket that the line does not close, is often data.
    wording = re.split(r"[(\[]|(?<=[a-z ]{24}):", wording)[0] if loosely else wording
    return hashlib.sha256(" ".join(re.findall("[A-Za-z]+", wording)).encode()).hexdigest()[:6]


def _types(subject: Subject) -> str:
    """The first operand's type and, if it differs, the result's family: "float16", "int64>float".

    A failure that the commonest type of its family shows too is moved there, so that type stands for all.
    """
    operand = subject.main_type
    given = [] if operand is None else [operand.name if operand not in _COMMONEST else _family(operand)]
    results = [_family(array.dtype) for array in tensors_of(subject.expectation.values)[:1]]
    return ">".join(given + [family for family in results if operand is None or family != _family(operand)])


def _family(dtype: np.dtype[Any]) -> str:
    if is_float(dtype):
        return "float" if dtype.itemsize > 1 else "minifloat"
    return {"O": "string", "b": "bool", "c": "complex"}.get(dtype.kind, "integer")


def family_key(key: str) -> str:
    """The key with its operand's type replaced by that type's family, or with its error's heading alone."""
    key = re.sub(r"(?<=:error:\w{6})-\w{6}", "", key)
    match = re.fullmatch(r"([^:]+:wrong:[^:]+:)([a-z]+\d\w*)(.*)", key)
    return key if match is None else f"{match[1]}{_family(np.dtype(match[2]))}{match[3]}"
