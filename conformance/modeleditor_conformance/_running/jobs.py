"""The units of work. Each gives the same answer on any worker, whatever that worker did before."""

from __future__ import annotations

import contextlib
import dataclasses
import time
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from modeleditor_reports import Verdict
from modeleditor_reports.internal import JUDGED

from .._cases.case_files import decode_trial
from .._cases.exports import read_export
from .._cases.trial import Trial
from .._cases.variants import is_float, tensors_of
from .._claims.claims import Claims
from .._errors import TargetUnavailable
from .._findings.baselines import INTERMITTENT, Entry
from .._findings.examining import NOT_CLAIMED, Examination, OracleFailure, Subject, examine, hang_timeout
from .._findings.findings import describe
from .._findings.passes import CaseName, mark_of
from .._findings.shrinking import Shrinker
from .._findings.study import Study, explain, key_of, study, study_of_unrepeatable
from .._generators.drawing import Drawn, NoClaimedCase, Origin, draw
from .._generators.registry import operators
from .._targets import Target
from .bench import Bench, Product, Regression, Settings, Suspect
from .following import follow_up, forget_chance_matches
from .profiles import PROFILES

RECHECKS_PAST_THE_BUDGET = 20
_HANGS_AWAITED, _MOST_MISSES = 3, 3


@dataclass(frozen=True)
class Search:
    """Draw a batch of one label's cases and run them on every target."""

    seed: int
    label: str
    indices: range
    large: int
    """How many cases may be big enough to pass a device limit."""

    @property
    def units(self) -> int:
        return len(self.indices)

    def is_claimed(self, claims: Claims | None) -> bool:
        return not (claims and self.label in operators() and claims.limits_of(self.label) is None)

    def cases(self, profile: str, claims: Claims | None, product: Product | None = None) -> Iterator[Drawn]:
        """A fault of a generator goes into `product`, or without one is raised."""
        if not self.is_claimed(claims):
            return
        large, misses = self.large, 0
        for index in self.indices:
            origin = Origin(self.seed, self.label, index, large > 0, PROFILES[profile].network_period, claims)
            drawn = None
            noting = _noting_problems(origin, product) if product else contextlib.nullcontext()
            with noting, contextlib.suppress(NoClaimedCase):
                drawn = draw(origin)
                is_past_limits = drawn.case.features & {"large", "real-size"} == {"large"}
                large -= is_past_limits and Subject(drawn.trial).is_large
            if (misses := 0 if drawn else misses + bool(claims)) == _MOST_MISSES:
                return
            yield from [drawn] if drawn else ()

    def run(self, bench: Bench, product: Product) -> None:
        if bench.seconds_left <= 0:
            return
        settings = bench.settings
        targets = [bench.target(name) for name in settings.targets]
        product.results.targets = {target.name: target.info for target in targets}
        # A target's cases depend on its own claims alone, so its baseline holds in any company.
        for claims in dict.fromkeys(target.claims for target in targets):
            group = [target for target in targets if target.claims is claims]
            origins: list[Origin] = []
            cases = (
                self._exported(settings.export)
                if settings.export
                else self.cases(settings.profile, claims, product)
            )
            for drawn in cases:
                if bench.seconds_left <= 0 or (settings.stop_at_first and _has_news(product, settings)):
                    break
                with _noting_problems(drawn.origin, product):
                    for examination, target in _run_everywhere(drawn, group, settings, product):
                        follow_up(examination, target, drawn.origin, tuple(origins), settings, product)
                    origins.append(drawn.origin)
            else:
                if claims and not origins:
                    product.unclaimed.add(self.label)
        forget_chance_matches(product, product.redrawn)

    def _exported(self, folder: Path) -> Iterator[Drawn]:
        export = read_export(folder)
        for index in self.indices:
            if (self.label, index) in export.cases:
                case = export.case(self.label, index)
                yield Drawn(
                    Origin(self.seed, self.label, index, False), case, (), Trial(case.model, case.feeds)
                )


@dataclass(frozen=True)
class Recheck:
    """Run the cases that a baseline records as passed, of the types in which others have just not passed."""

    target: str
    label: str
    types: frozenset[str]
    cases: tuple[CaseName, ...]
    units = 1

    def run(self, bench: Bench, product: Product) -> None:
        target, redrawn = bench.target(self.target), 0
        for number, case in enumerate(self.cases):
            if number >= RECHECKS_PAST_THE_BUDGET and bench.seconds_left <= 0:
                break
            (profile, seed), _, index = case
            mark = bench.settings.baselines[self.target].passes.mark(case)
            period = PROFILES[profile].network_period if profile in PROFILES else 0
            origins = [
                Origin(seed, self.label, index, large, period, target.claims) for large in (False, True)
            ]
            with _noting_problems(origins[0], product), contextlib.suppress(NoClaimedCase):
                marked = (drawn for drawn in map(draw, origins) if mark_of(drawn.trial) == mark)
                drawn = next(marked, None)
                redrawn += drawn is None
                if drawn and drawn.case.dtype in self.types:
                    examination = examine(target, Subject(drawn.trial))
                    # One time in 62 both draws have the mark, and the record may be of the second.
                    others = (examine(target, Subject(other.trial)).verdict for other in marked)
                    if examination.verdict != "pass" and "pass" in others:
                        continue
                    settings = dataclasses.replace(bench.settings, profile=profile)
                    follow_up(examination, target, drawn.origin, (), settings, product)
        forget_chance_matches(product, redrawn)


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


def _is_hurried(target: Target, origin: Origin, settings: Settings, product: Product) -> bool:
    """Whether the target keeps hanging in this batch, so that one more timeout would be no news."""

    def hangs(found: Mapping[tuple[str, str], Suspect | Regression]) -> int:
        findings = (seen.finding for seen in found.values())
        return sum(f.occurrences for f in findings if (f.target, f.verdict) == (target.name, "timeout"))

    case = (settings.profile, origin.seed), origin.label, origin.index
    has_passed = settings.baselines and settings.baselines[target.name].passes.mark(case)
    return hangs(product.regressions if has_passed else product.suspects) >= _HANGS_AWAITED


def _run_everywhere(
    drawn: Drawn, targets: list[Target], settings: Settings, product: Product
) -> list[tuple[Examination, Target]]:
    """Run the case and count its verdicts. Gives those that are to be followed up."""
    case, features, results = drawn.case, set(drawn.case.features), product.results
    subject = Subject(drawn.trial)
    hurried = [target for target in targets if _is_hurried(target, drawn.origin, settings, product)]
    examinations = [
        examine(target, subject, hang_timeout(target) if target in hurried else None) for target in targets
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
    # A case that had little time may only be slow.
    pairs = zip(examinations, targets, strict=True)
    return [(done, target) for done, target in pairs if done.verdict != "timeout" or target not in hurried]


@dataclass(frozen=True)
class Shrink:
    """Turn a suspect into a small finding that a fresh process shows too."""

    suspect: Suspect
    share: float = 1.0
    """Of the time that is left when it starts, so that later findings get theirs."""
    units = 1

    def run(self, bench: Bench, product: Product) -> None:
        if bench.seconds_left <= 0:
            return
        rough, origin = self.suspect.finding, self.suspect.origin
        target = bench.target(rough.target)
        deadline = time.monotonic() + self.share * bench.seconds_left
        if target.can_rerun:
            failure = self._smallest(bench, target, deadline)
        else:
            case = read_export(bench.settings.export or Path()).case(origin.label, origin.index)
            failure = examine(target, Subject(Trial(case.model, case.feeds)))
        if failure is None:
            note = "it did not happen again in a fresh process"
            finding = dataclasses.replace(rough, variation=rough.variation | {INTERMITTENT: note})
            finding = study_of_unrepeatable(finding).applied_to(finding)
        else:
            finding = study(target, failure, bench.deadline, origin.label).applied_to(
                describe(target, failure, origin.label)
            )
            finding.occurrences = rough.occurrences
            finding.key = rough.key if key_of(finding.explanation) == rough.key else finding.key
            finding.agreement = _agreement(bench, failure, target)
        product.results.findings.append(finding)

    def _smallest(self, bench: Bench, target: Target, deadline: float) -> Examination | None:
        drawn = draw(self.suspect.origin)

        def afresh(subject: Subject) -> Examination | None:
            target.stop()
            result = examine(target, subject)
            return result if result.verdict == self.suspect.finding.verdict else None

        def is_explained_alike(other: Examination) -> bool:
            return not self.suspect.labels or key_of(explain(other)) == self.suspect.finding.key

        def shrinker(failure: Examination, isolated: bool = False) -> Shrinker:
            effort = PROFILES[bench.settings.profile].effort
            return Shrinker(
                target, failure, effort=effort, deadline=deadline, isolated=isolated, keeps=is_explained_alike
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

    @property
    def units(self) -> int:
        return len(self.entries)

    def run(self, bench: Bench, product: Product) -> None:
        target = bench.target(self.target)
        product.results.targets[target.name] = target.info
        for entry in self.entries:
            assert entry.case is not None
            subject = Subject(decode_trial(entry.case))
            if subject.trial.earlier or subject.trial.variation.neighbour:
                target.stop()
            result = examine(target, subject)
            if result.verdict != entry.verdict and result.message != NOT_CLAIMED:
                # The known faults before it may have spoilt the process's memory.
                target.stop()
                result = examine(target, subject)
            finding = describe(target, result, entry.label, reproducer=result.failed)
            finding.agreement = _agreement(bench, result, target)
            # An error in other words is another error.
            is_same = result.verdict == entry.verdict and result.symptom in ("", *entry.key.split(":"))
            is_same = is_same or key_of(explain(result)) == entry.key
            if result.failed and not (is_same and entry.study):
                finding = study(target, result, bench.deadline, entry.label).applied_to(finding)
            if result.failed and not is_same:
                product.results.findings.append(finding)
            now = f"{entry.message}\nIts verdict is now: {result.verdict.replace('_', ' ')}."
            now = f"{entry.message}\nIts case is no longer claimed." if result.message == NOT_CLAIMED else now
            product.results.findings.append(
                dataclasses.replace(
                    finding if is_same and not entry.study else (entry.study or Study()).applied_to(finding),
                    key=entry.key,
                    verdict=entry.verdict,
                    status="fixed" if result.verdict == "pass" or result.message == NOT_CLAIMED else "known",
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
