"""The units of work. Each gives the same answer on any worker, whatever that worker did before."""

from __future__ import annotations

import contextlib
import dataclasses
import time
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from modeleditor_reports import Verdict
from modeleditor_reports.internal import JUDGED

from .._cases.case_files import decode_trial
from .._cases.variants import is_float, tensors_of
from .._errors import TargetUnavailable
from .._findings.baselines import INTERMITTENT, Entry
from .._findings.examining import Examination, OracleFailure, Subject, examine
from .._findings.findings import describe
from .._findings.passes import CaseName, mark_of
from .._findings.shrinking import Shrinker
from .._generators.drawing import Drawn, Origin, draw
from .._targets import Target
from .bench import Bench, Product, Regression, Settings, Suspect
from .following import follow_up, forget_chance_matches
from .profiles import PROFILES

RECHECKS_PAST_THE_BUDGET = 20
_HANGS_AWAITED, _HANG_SHARE = 3, 0.1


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
        large, period = self.large, PROFILES[bench.settings.profile].network_period
        for index in self.indices:
            if bench.seconds_left <= 0 or (
                bench.settings.stop_at_first and _has_news(product, bench.settings)
            ):
                break
            origin = Origin(self.seed, self.label, index, large > 0, period)
            with _noting_problems(origin, product):
                drawn = draw(origin)
                subject = Subject(drawn.trial)
                for examination, target in _run_everywhere(drawn, subject, targets, bench.settings, product):
                    follow_up(examination, target, origin, tuple(origins), bench.settings, product)
                origins.append(origin)
                large -= drawn.case.features & {"large", "real-size"} == {"large"} and subject.is_large
        forget_chance_matches(product, product.redrawn)


@dataclass(frozen=True)
class Recheck:
    """Run the cases that a baseline records as passed, of the types in which others have just not passed."""

    target: str
    label: str
    types: frozenset[str]
    cases: tuple[CaseName, ...]

    def run(self, bench: Bench, product: Product) -> None:
        target, redrawn = bench.target(self.target), 0
        for number, case in enumerate(self.cases):
            if number >= RECHECKS_PAST_THE_BUDGET and bench.seconds_left <= 0:
                break
            (profile, seed), _, index = case
            mark = bench.settings.baselines[self.target].passes.mark(case)
            period = PROFILES[profile].network_period if profile in PROFILES else 0
            origins = [Origin(seed, self.label, index, large, period) for large in (False, True)]
            with _noting_problems(origins[0], product):
                drawn = next((drawn for drawn in map(draw, origins) if mark_of(drawn.trial) == mark), None)
                redrawn += drawn is None
                if drawn and drawn.case.dtype in self.types:
                    examination = examine(target, Subject(drawn.trial))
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
    drawn: Drawn, subject: Subject, targets: list[Target], settings: Settings, product: Product
) -> list[tuple[Examination, Target]]:
    """Run the case and count its verdicts. Gives those that are to be followed up."""
    case, features, results = drawn.case, set(drawn.case.features), product.results
    hurried = [target for target in targets if _is_hurried(target, drawn.origin, settings, product)]
    examinations = [
        examine(target, subject, max(target.timeout * _HANG_SHARE, 1) if target in hurried else None)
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
    # A case that had little time may only be slow.
    pairs = zip(examinations, targets, strict=True)
    return [(done, target) for done, target in pairs if done.verdict != "timeout" or target not in hurried]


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
            effort = PROFILES[bench.settings.profile].effort
            return Shrinker(target, failure, effort=effort, deadline=deadline, isolated=isolated)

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
