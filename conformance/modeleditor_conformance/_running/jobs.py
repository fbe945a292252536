"""The units of work. Each gives the same answer on any worker, whatever that worker did before."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import time
import traceback
from dataclasses import dataclass, field

from modeleditor_reports import Finding, Results, Verdict

from .._baselines import INTERMITTENT, Entry
from .._case_files import decode_trial
from .._drawing import Drawn, Origin, draw
from .._errors import TargetUnavailable
from .._examining import Examination, OracleFailure, Subject, examine
from .._findings import describe
from .._rewriting import is_float, tensors_of
from .._shrinking import Shrinker
from .._targets import Target, open_target
from .._trial import Variation

_CAUSE_EFFORT = 120
# A failure that is not cut down to its cause gets a key that no baseline lists.
_CAUSE_GRACE_SECONDS = 20
_QUICK_REPRODUCER_ELEMENTS = 20_000
_HANG_SHARE = 0.1


@dataclass(frozen=True)
class Settings:
    targets: tuple[str, ...]
    timeout: float
    effort: int
    seconds: float = math.inf
    """Time left. After it, searches draw no more cases and shrinking stops."""
    stop_unless_known: frozenset[tuple[str, str]] | None = None
    """If given, a search ends at the first failure whose target and key are not among these."""


class Bench:
    """A worker's targets, each started when first needed."""

    def __init__(self, settings: Settings) -> None:
        self._targets: dict[str, Target | TargetUnavailable] = {}
        self.begin(settings)

    def begin(self, settings: Settings) -> None:
        self.settings = settings
        self.deadline = time.monotonic() + settings.seconds

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def target(self, name: str) -> Target:
        if name not in self._targets:
            try:
                # Cases are small, and workers already fill the cores: thread pools would only fight.
                self._targets[name] = open_target(name, timeout=self.settings.timeout, threads=1)
            except TargetUnavailable as error:
                self._targets[name] = error
        target = self._targets[name]
        if isinstance(target, TargetUnavailable):
            raise target
        return target

    def close(self) -> None:
        for target in self._targets.values():
            if isinstance(target, Target):
                target.close()


@dataclass(frozen=True)
class Suspect:
    """A failure whose cause is known, and the case that shows it best."""

    finding: Finding
    origin: Origin
    before: tuple[Origin, ...]
    """The cases of its batch that ran before it."""
    size: tuple[int, int]


@dataclass
class Product:
    """What a job found."""

    results: Results = field(default_factory=Results)
    suspects: list[Suspect] = field(default_factory=list)
    renamed: list[tuple[str, str, str]] = field(default_factory=list)
    """A target, the key that a finding had, and the key that it has now."""
    problems: list[str] = field(default_factory=list)
    """Faults of the suite itself."""
    unavailable: str = ""


@dataclass(frozen=True)
class Search:
    """Draw a batch of one label's cases and run them on every target."""

    seed: int
    label: str
    indices: range
    large: int
    """How many cases may be big enough to pass a device limit."""

    def run(self, bench: Bench, product: Product) -> None:
        if bench.seconds_left <= 0:
            return
        targets = [bench.target(name) for name in bench.settings.targets]
        product.results.targets = {target.name: target.info for target in targets}
        seen: dict[tuple[str, str], Suspect] = {}
        origins: list[Origin] = []
        large = self.large
        for index in self.indices:
            known = bench.settings.stop_unless_known
            if bench.seconds_left <= 0 or (known is not None and seen.keys() - known):
                break
            origin = Origin(self.seed, self.label, index, large > 0)
            try:
                drawn = draw(origin)
                subject = Subject(drawn.trial)
                for examination, target in _run_everywhere(drawn, subject, targets, seen, product.results):
                    _note_failure(examination, target, origin, tuple(origins), seen, bench.deadline)
                origins.append(origin)
                large -= "large" in drawn.case.features and subject.is_large
            except TargetUnavailable:
                raise
            except Exception as error:
                where = traceback.extract_tb((error.__cause__ or error).__traceback__)[-1]
                what = f"{type(error).__name__}: {error} ({where.filename}:{where.lineno})"
                product.problems.append(f"case {index} of {self.label}: {what}")
            finally:
                product.suspects = list(seen.values())


def _run_everywhere(
    drawn: Drawn,
    subject: Subject,
    targets: list[Target],
    seen: dict[tuple[str, str], Suspect],
    results: Results,
) -> list[tuple[Examination, Target]]:
    """Count the case's verdicts, and return its failures."""
    case, features, failures = drawn.case, set(drawn.case.features), []
    hanging = {suspect.finding.target for suspect in seen.values() if suspect.finding.verdict == "timeout"}
    examinations = [
        examine(target, subject, max(target.timeout * _HANG_SHARE, 1) if target.name in hanging else None)
        for target in targets
    ]
    for examination, target in zip(examinations, targets, strict=True):
        judgement = examination.judgement
        floats = judgement and any(is_float(array.dtype) for array in tensors_of(examination.outcome.outputs))
        results.record_verdict(
            case.label,
            target.name,
            examination.verdict,
            dtype=case.dtype,
            opset=case.opset,
            reason=examination.message,
            ratio=judgement.worst_ratio if judgement and floats else None,
        )
        for name, value in examination.outcome.variation.changes().items():
            features.add(f"{name}:{value}" if isinstance(value, str) else name.replace("cpu_nodes", "split"))
        if examination.failed:
            failures.append((examination, target))
    results.record_case(case.label, sorted(features))
    return failures


def _note_failure(
    failure: Examination,
    target: Target,
    origin: Origin,
    before: tuple[Origin, ...],
    seen: dict[tuple[str, str], Suspect],
    deadline: float,
) -> None:
    if failure.verdict in ("crash", "timeout") and failure.size[0] == 1:
        # Another run would cost another worker, only to confirm a cause that this batch has already shown.
        plain = failure.subject.varied(dataclasses.replace(failure.trial, variation=Variation()))
        if known := seen.get((target.name, dataclasses.replace(failure, subject=plain).cause.key)):
            known.finding.occurrences += 1
            return
    reduced = Shrinker(
        target, failure, effort=_CAUSE_EFFORT, deadline=deadline + _CAUSE_GRACE_SECONDS
    ).find_cause()
    identity = target.name, reduced.cause.key
    known = seen.get(identity)
    if known is None or reduced.size < known.size:
        # This stands in the report if the run ends before the shrinking.
        finding = describe(
            target, reduced, origin.label, reproducer=reduced.size[1] <= _QUICK_REPRODUCER_ELEMENTS
        )
        seen[identity] = Suspect(finding, origin, before, reduced.size)
    seen[identity].finding.occurrences = known.finding.occurrences + 1 if known else 1


@dataclass(frozen=True)
class Shrink:
    """Turn a suspect into a small finding that a fresh process shows too."""

    suspect: Suspect
    share: float = 1.0
    """Of the time that is left when it starts, so that later findings get theirs."""

    def run(self, bench: Bench, product: Product) -> None:
        if bench.seconds_left <= 0:
            return
        rough = self.suspect.finding
        target = bench.target(rough.target)
        failure = self._smallest(bench, target, time.monotonic() + self.share * bench.seconds_left)
        if failure is None:
            note = "it did not happen again in a fresh process"
            finding = dataclasses.replace(rough, variation=rough.variation | {INTERMITTENT: note})
        else:
            finding = describe(target, failure, self.suspect.origin.label)
            finding.occurrences = rough.occurrences
            finding.agreement = _agreement(bench, failure, target)
        product.results.findings.append(finding)
        product.renamed.append((rough.target, rough.key, finding.key))

    def _smallest(self, bench: Bench, target: Target, deadline: float) -> Examination | None:
        drawn = draw(self.suspect.origin)

        def afresh(subject: Subject) -> Examination | None:
            target.stop()
            result = examine(target, subject)
            return result if result.verdict == self.suspect.finding.verdict else None

        def shrinker(failure: Examination, isolated: bool = False) -> Shrinker:
            return Shrinker(
                target, failure, effort=bench.settings.effort, deadline=deadline, isolated=isolated
            )

        subject = Subject(drawn.trial)
        failure = examine(target, subject)
        if failure.verdict == self.suspect.finding.verdict:
            small = shrinker(failure).shrink(drawn)
            if confirmed := afresh(small.subject):
                return confirmed
            # The process remembered something, such as a shader. A neighbour may put it there again.
            variation = dataclasses.replace(small.trial.variation, neighbour=True)
            if confirmed := afresh(Subject(dataclasses.replace(small.trial, variation=variation))):
                return confirmed
            if confirmed := afresh(subject):
                return shrinker(confirmed, isolated=True).shrink()

        cases = [draw(origin).case for origin in self.suspect.before]
        earlier = tuple((case.model, case.feeds) for case in cases if "large" not in case.features)
        if confirmed := afresh(subject.varied(dataclasses.replace(drawn.trial, earlier=earlier))):
            search = shrinker(confirmed, isolated=True)
            search.find_history()
            return search.find_cause()
        return None


@dataclass(frozen=True)
class Replay:
    """Run the cases of some baseline entries, to tell known findings from fixed ones."""

    target: str
    entries: tuple[Entry, ...]

    def run(self, bench: Bench, product: Product) -> None:
        target = bench.target(self.target)
        product.results.targets[target.name] = target.info
        for entry in self.entries:
            assert entry.case is not None
            subject = Subject(decode_trial(entry.case))
            if subject.trial.earlier or subject.trial.variation.neighbour:
                target.stop()
            result = examine(target, subject)
            finding = describe(target, result, entry.label, reproducer=result.failed)
            finding.agreement = _agreement(bench, result, target)
            if result.verdict == entry.verdict:
                # The key follows an error's wording, which a new version of the target may change.
                finding.status, finding.note = "known", entry.note
                if finding.key != entry.key:
                    product.renamed.append((target.name, entry.key, finding.key))
                product.results.findings.append(finding)
                continue
            if result.failed:
                product.results.findings.append(finding)
            message = f"{entry.message}\nIts verdict is now: {result.verdict.replace('_', ' ')}."
            product.results.findings.append(
                dataclasses.replace(
                    finding,
                    key=entry.key,
                    verdict=entry.verdict,
                    status="fixed",
                    message=message,
                    note=entry.note,
                )
            )


def _agreement(bench: Bench, failure: Examination, target: Target) -> dict[str, Verdict]:
    verdicts = {target.name: failure.verdict}
    for name in bench.settings.targets:
        if name != target.name and bench.seconds_left > 0:
            with contextlib.suppress(OracleFailure):
                verdicts[name] = examine(bench.target(name), failure.subject).verdict
    return verdicts


Job = Search | Shrink | Replay


def carry_out(job: Job, bench: Bench, product: Product) -> None:
    """Fill `product`. If this is interrupted, it holds what was done so far."""
    try:
        job.run(bench, product)
    except TargetUnavailable as error:
        product.unavailable = str(error)
    except Exception:
        product.problems.append(traceback.format_exc())
