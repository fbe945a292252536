"""The units of work. Each gives the same answer on any worker, whatever that worker did before."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import time
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from modeleditor_reports import Finding, Results, Verdict
from modeleditor_reports._format import DECLINED, JUDGED

from .._baselines import INTERMITTENT, Baseline, Entry
from .._case_files import decode_trial
from .._drawing import Drawn, Origin, draw
from .._errors import TargetUnavailable
from .._examining import Examination, OracleFailure, Subject, examine
from .._findings import describe
from .._passes import NOT_PASSED, CaseName, mark_of
from .._rewriting import is_float, tensors_of
from .._shrinking import Shrinker
from .._targets import Target, open_target
from .._trial import Variation

_CAUSE_EFFORT = 120
_RECHECKS_PER_TYPE = 3
REGRESSION = "regression"
_QUICK_REPRODUCER_ELEMENTS = 20_000
_HANG_SHARE = 0.1


@dataclass(frozen=True)
class Settings:
    targets: tuple[str, ...]
    timeout: float
    effort: int
    seconds: float = math.inf
    """Time left. After it, searches draw no more cases and shrinking stops."""
    baselines: Mapping[str, Baseline] = field(default_factory=dict)
    profile: str = ""
    stop_at_first: bool = False
    """Whether a search ends at the first failure that no baseline accounts for."""

    def entry(self, target: str, key: str) -> Entry | None:
        return self.baselines[target].find(key) if self.baselines else None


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
    rank: tuple[int, bool, int]
    """Lowest for the best case: its nodes, whether it is only a slight error, and its elements."""


@dataclass(frozen=True)
class Regression:
    """Cases that a baseline records as passed, and that no longer pass. It shows the smallest, as drawn."""

    finding: Finding
    cause: str | None
    """The key of their failure, or None if the target declines them."""
    rank: tuple[int, int, str, int]


@dataclass
class Product:
    """What a job found."""

    results: Results = field(default_factory=Results)
    suspects: dict[tuple[str, str], Suspect] = field(default_factory=dict)
    regressions: dict[tuple[str, str], Regression] = field(default_factory=dict)
    marks: dict[str, dict[CaseName, str]] = field(default_factory=dict)
    """For each target's baseline: how each case did."""
    redrawn: int = 0
    """Cases that a baseline records as passed, and that this release draws differently."""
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
        origins: list[Origin] = []
        large = self.large
        for index in self.indices:
            if bench.seconds_left <= 0 or (
                bench.settings.stop_at_first and _has_news(product, bench.settings)
            ):
                break
            origin = Origin(self.seed, self.label, index, large > 0)
            with _noting_problems(origin, product):
                drawn = draw(origin)
                subject = Subject(drawn.trial)
                for examination, target in _run_everywhere(drawn, subject, targets, product):
                    _follow_up(examination, target, origin, tuple(origins), bench.settings, product)
                origins.append(origin)
                large -= "large" in drawn.case.features and subject.is_large


@dataclass(frozen=True)
class Recheck:
    """Run some cases that a baseline records as passed, of the types in which others have just not passed."""

    target: str
    label: str
    types: frozenset[str]
    cases: tuple[CaseName, ...]

    def run(self, bench: Bench, product: Product) -> None:
        target, wanted = bench.target(self.target), dict.fromkeys(self.types, _RECHECKS_PER_TYPE)
        for case in self.cases:
            if not any(wanted.values()):
                return
            (profile, seed), _, index = case
            mark = bench.settings.baselines[self.target].passes.mark(case)
            origins = [Origin(seed, self.label, index, large) for large in (False, True)]
            with _noting_problems(origins[0], product):
                drawn = next((drawn for drawn in map(draw, origins) if mark_of(drawn.trial) == mark), None)
                if drawn and wanted.get(drawn.case.dtype) and "large" not in drawn.case.features:
                    wanted[drawn.case.dtype] -= 1
                    examination = examine(target, Subject(drawn.trial))
                    settings = dataclasses.replace(bench.settings, profile=profile)
                    _follow_up(examination, target, drawn.origin, (), settings, product)


@contextlib.contextmanager
def _noting_problems(origin: Origin, product: Product) -> Iterator[None]:
    try:
        yield
    except TargetUnavailable:
        raise
    except Exception as error:
        where = traceback.extract_tb((error.__cause__ or error).__traceback__)[-1]
        what = f"{type(error).__name__}: {error} ({where.filename}:{where.lineno})"
        product.problems.append(f"case {origin.index} of {origin.label}: {what}")


def _has_news(product: Product, settings: Settings) -> bool:
    return bool(product.regressions) or any(settings.entry(*known) is None for known in product.suspects)


def _run_everywhere(
    drawn: Drawn, subject: Subject, targets: list[Target], product: Product
) -> list[tuple[Examination, Target]]:
    """Run the case, and count its verdicts."""
    case, features, results = drawn.case, set(drawn.case.features), product.results
    hanging = {s.finding.target for s in product.suspects.values() if s.finding.verdict == "timeout"}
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
    is_judged = any(examination.verdict in JUDGED for examination in examinations)
    results.record_case(case.label, sorted(features) if is_judged else ())
    if any(examination.judgement for examination in examinations):
        results.coverage[case.label].unwitnessed += not subject.expectation.is_witnessed
    return list(zip(examinations, targets, strict=True))


def _follow_up(
    examination: Examination,
    target: Target,
    origin: Origin,
    before: tuple[Origin, ...],
    settings: Settings,
    product: Product,
) -> None:
    """Find a failure's cause, and compare the verdict with the one that the baseline records."""
    cause = (
        _note_failure(examination, target, origin, before, product.suspects) if examination.failed else None
    )
    if not settings.baselines:
        return
    case, mark = ((settings.profile, origin.seed), origin.label, origin.index), mark_of(examination.trial)
    product.marks.setdefault(target.name, {})[case] = mark if examination.verdict == "pass" else NOT_PASSED
    recorded = settings.baselines[target.name].passes.mark(case)
    product.redrawn += recorded not in (None, mark)
    if recorded != mark or not (examination.failed or examination.verdict in DECLINED):
        return
    entry = settings.entry(target.name, cause) if cause else None
    if entry is not None and entry.case is None:
        return  # an intermittent fault, which the case escaped by luck
    key = f"{cause or f'{origin.label}:{examination.verdict}'}:{REGRESSION}"
    rank, other = (*examination.size, origin.label, origin.index), product.regressions.get((target.name, key))
    if other is None or rank < other.rank:
        finding = describe(target, examination, origin.label, reproducer=not examination.subject.is_large)
        message = f"This case passed when the baseline was recorded. Now: {finding.message}"
        finding = dataclasses.replace(finding, key=key, label=origin.label, message=message)
        product.regressions[target.name, key] = Regression(finding, cause, rank)
    product.regressions[target.name, key].finding.occurrences = other.finding.occurrences + 1 if other else 1


def _note_failure(
    failure: Examination,
    target: Target,
    origin: Origin,
    before: tuple[Origin, ...],
    seen: dict[tuple[str, str], Suspect],
) -> str:
    if failure.verdict in ("crash", "timeout") and failure.size[0] == 1:
        # Another run would cost another worker, only to confirm a cause that this batch has already shown.
        plain = failure.subject.varied(dataclasses.replace(failure.trial, variation=Variation()))
        if known := seen.get((target.name, dataclasses.replace(failure, subject=plain).cause.key)):
            known.finding.occurrences += 1
            return known.finding.key
    # No deadline: a failure that is not cut down to its cause would get a key that no baseline lists.
    reduced = Shrinker(target, failure, effort=_CAUSE_EFFORT).find_cause()
    identity, rank = (
        (target.name, reduced.cause.key),
        (reduced.size[0], not reduced.is_gross, reduced.size[1]),
    )
    known = seen.get(identity)
    if known is None or rank < known.rank:
        # This stands in the report if the run ends before the shrinking.
        finding = describe(
            target, reduced, origin.label, reproducer=reduced.size[1] <= _QUICK_REPRODUCER_ELEMENTS
        )
        seen[identity] = Suspect(finding, origin, before, rank)
    seen[identity].finding.occurrences = known.finding.occurrences + 1 if known else 1
    return reduced.cause.key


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
            # An error in other words is another error.
            is_same = result.verdict == entry.verdict and result.symptom in ("", *entry.key.split(":"))
            if result.failed and not is_same:
                product.results.findings.append(finding)
            now = f"{entry.message}\nIts verdict is now: {result.verdict.replace('_', ' ')}."
            product.results.findings.append(
                dataclasses.replace(
                    finding,
                    key=entry.key,
                    verdict=entry.verdict,
                    status="fixed" if result.verdict == "pass" else "known",
                    message=finding.message if is_same else now,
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


Job = Search | Recheck | Shrink | Replay


def carry_out(job: Job, bench: Bench, product: Product) -> None:
    """Fill `product`. If this is interrupted, it holds what was done so far."""
    try:
        job.run(bench, product)
    except TargetUnavailable as error:
        product.unavailable = str(error)
    except Exception:
        product.problems.append(traceback.format_exc())
