"""Carries out a plan: replay the baselines, search, shrink what is new, and gather it all."""

from __future__ import annotations

import dataclasses
import itertools
import math
import platform
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from importlib import metadata
from typing import Any, TypeVar

from modeleditor_reports import Finding, Results, Run, Sighting, merge_results
from modeleditor_reports.internal import DECLINED, FAILURES, JUDGED

from .._claims.claims import Claims
from .._errors import ConformanceError
from .._findings.baselines import Baseline
from .._findings.passes import CaseName
from .._findings.study import Study, with_causes_of_parts
from .._generators import labels
from .._generators.possible import possible
from .._targets.catalogue import parse_spec
from .bench import Job, Product, Regression, Settings, Suspect
from .crew import Crew
from .jobs import RECHECKS_PAST_THE_BUDGET, Recheck, Replay, Search, Shrink
from .plan import GRAPH_LABEL, Plan, case_counts, searches, select_labels

Progress = Callable[[str, int, int, int], None]  # stage, done, total, findings that no baseline lists

_REPLAY_BATCH = 20
_SEARCH_SHARE, _RECHECK_SHARE = 0.85, 0.92
ACCEPTED = "This run added it to the baseline."
_UNSHRUNK = {"not shrunk": "the run ended first"}

_Seen = TypeVar("_Seen", Suspect, Regression)


class Suite:
    """After `run`, however it ended, `results` has all that was done."""

    def __init__(self, plan: Plan, progress: Progress = lambda *state: None) -> None:
        self.plan = plan
        self.targets = (
            plan.targets if plan.export else tuple(dict.fromkeys(str(parse_spec(t)) for t in plan.targets))
        )
        # With one file, the targets share their cases.
        shared = None if plan.claims and plan.claims.is_dir() else plan.claims_of(None)
        claims = {target: shared or plan.claims_of(target) for target in self.targets}
        self.selected = select_labels(plan.patterns)
        self.redrawn = 0
        self.updated: list[str] = []
        self.baselines: dict[str, Baseline] = {}
        if plan.baseline is not None:
            if not plan.baseline.is_dir() and (plan.baseline.exists() or not plan.update_baseline):
                raise ConformanceError(
                    f"{plan.baseline} is not a folder of baselines. --update-baseline makes a new one"
                )
            self.baselines = {target: Baseline.read(plan.baseline, target) for target in self.targets}
        self.record = Run(
            seed=plan.seed,
            profile=plan.profile,
            shard="{}/{}".format(*plan.shard) if plan.shard != (1, 1) else "",
            plan=plan.identity(claims, self.selected, [of.digest for of in self.baselines.values()])
            | {"modeleditor": metadata.version("modeleditor")},
            planned=sorted({search.label for search in self._searches(claims.values())}),
            facts={name: metadata.version(name) for name in ("modeleditor", "onnx", "numpy")}
            | {"python": platform.python_version(), "platform": platform.platform()},
        )
        self._settings = Settings(
            self.targets,
            plan.timeout,
            plan.profile,
            baselines=self.baselines,
            stop_at_first=plan.stop_at_first,
            claims=claims,
            export=plan.export,
        )
        self._crew = Crew(
            plan.gateways, lambda stage, done, total: progress(stage, done, total, self._news())
        )
        self._labels: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self._causes: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        self._hints: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        self._parts: list[Results] = []
        self._suspects: dict[tuple[str, str], Suspect] = {}
        self._shrunk: dict[tuple[str, str], str] = {}
        self._regressions: dict[tuple[str, str], Regression] = {}
        self._marks: dict[str, dict[CaseName, str]] = defaultdict(dict)
        self._started = time.monotonic()

    def run(self) -> None:
        """Raises `ConformanceError` if a target or the workers cannot be used. Ctrl-C just ends the run."""
        try:
            for round_number in itertools.count():
                jobs = self._searches(self._settings.claims.values(), round_number)
                replays = self._replays() if round_number == 0 else []
                self._carry_out("Testing", [*replays, *jobs], self._seconds_left(_SEARCH_SHARE))
                if not self.plan.in_rounds and self._seconds_left(_SEARCH_SHARE) <= 0:
                    drawn = sum(of.cases for part in self._parts for of in part.coverage.values())
                    self.record.skipped = max(sum(job.units for job in jobs) - drawn, 0)
                # The first round of several has few cases.
                if round_number <= 1 and self.baselines and not self.plan.export and not self._found_enough():
                    self._carry_out("Rechecking", self._rechecks(), self._seconds_left(_RECHECK_SHARE))
                self._carry_out("Shrinking", self._shrinks(), self._seconds_left(1.0))
                more_rounds = self.plan.in_rounds and jobs
                if not more_rounds or self._seconds_left(_SEARCH_SHARE) <= 0 or self._found_enough():
                    break
        except KeyboardInterrupt:
            self.record.interrupted = True
        except ConformanceError:
            self.record.interrupted = True
            raise
        finally:
            self.record.seconds = round(time.monotonic() - self._started, 1)
            self._crew.close()

    def results(self) -> Results:
        """With a finding for each key. `join_findings` makes one of those that have one cause."""
        head = Results(runs=[self.record], targets={target: {} for target in self.targets}, labels=labels())
        merged = merge_results([head, *self._parts])
        merged.is_one_shard = bool(self.record.shard)
        for label, coverage in merged.coverage.items():
            coverage.possible = possible(
                label, {t for types in merged.tallies[label].values() for t in types}
            )
        findings: dict[tuple[str, str], Finding] = {}
        for finding in merged.findings:
            finding = self._as_listed(finding, finding.key)
            other = findings.get((finding.target, finding.key))
            if other is None or other.status == "fixed":
                findings[finding.target, finding.key] = finding
        counts: Counter[tuple[str, str]] = Counter()
        for identity, suspect in self._suspects.items():
            # A suspect whose cause has a proper case already adds only its count.
            rough = self._as_listed(suspect.finding, self._shrunk.get(identity, identity[1]))
            if rough.status == "new":
                rough.variation = rough.variation | _UNSHRUNK
            identity = rough.target, rough.key
            counts[identity] += rough.occurrences
            if identity not in findings or findings[identity].status == "fixed":
                findings[identity] = rough
        for identity, regression in self._unexplained_regressions().items():
            findings[identity], counts[identity] = regression.finding, regression.finding.occurrences
        merged.findings = [
            dataclasses.replace(finding, occurrences=max(counts[identity], 1), **self._joined_by(finding))
            for identity, finding in sorted(findings.items())
        ]
        for finding in merged.findings:
            others = sorted(self._labels[finding.target, finding.key].items())
            finding.also = [
                Sighting(key=finding.key, label=label, verdict=finding.verdict, occurrences=count)
                for label, count in others
                if label != finding.label
            ]
        merged.findings = with_causes_of_parts(merged.findings)
        return merged

    def update_baselines(self, results: Results) -> None:
        """Accept the results: the baselines take in their new findings, which are known from here on."""
        totals = results.totals()
        for target, baseline in self.baselines.items():
            if not any(totals[target][verdict] for verdict in JUDGED):
                continue  # A missing driver must not wipe the record of passes.
            findings = [finding for finding in results.findings if finding.target == target]
            aliases = defaultdict(list)
            for (shrunk_target, rough), key in self._shrunk.items():
                if shrunk_target == target:
                    aliases[entry.key if (entry := baseline.find(key)) else key].append(rough)
            baseline.passes.record(self._marks[target])
            # A regression is accepted by the marks of its cases.
            entries = (finding for finding in findings if (target, finding.key) not in self._regressions)
            baseline.update(entries, aliases, results.targets[target])
            self.updated.append(target)
            for finding in findings:
                if finding.status == "new":
                    finding.status, finding.note = "known", ACCEPTED

    def _joined_by(self, finding: Finding) -> dict[str, Any]:
        identity = finding.target, finding.key
        stored = ((entry := self._settings.entry(*identity)) and entry.study) or Study()
        return {
            "causes": list(self._causes.get(identity) or stored.causes),
            "hints": list(self._hints.get(identity) or stored.hints),
        }

    def _as_listed(self, finding: Finding, key: str) -> Finding:
        entry = self._settings.entry(finding.target, key)
        if entry is None or finding.status != "new":
            return dataclasses.replace(finding, key=key)
        return dataclasses.replace(finding, key=entry.key, status="known", note=entry.note)

    def _unexplained_regressions(self) -> dict[tuple[str, str], Regression]:
        """The others are cases of a finding that is new anyway."""
        return {
            (target, key): regression
            for (target, key), regression in self._regressions.items()
            if (cause := regression.cause) is None
            or self._settings.entry(target, self._shrunk.get((target, cause), cause))
        }

    def _unlisted(self) -> list[tuple[str, str]]:
        """The suspects that no baseline accounts for."""
        return sorted(identity for identity in self._suspects if self._settings.entry(*identity) is None)

    def _news(self) -> int:
        return len(self._unlisted()) + len(self._unexplained_regressions())

    def _searches(self, claims: Collection[Claims | None], round_number: int = 0) -> list[Search]:
        batches = searches(self.plan, self.selected, round_number)
        return [search for search in batches if any(search.is_claimed(of) for of in claims)]

    def _rechecks(self) -> list[Recheck]:
        """Only the recorded cases can show that a known fault has grown, or that support is lost."""
        rechecks, counts = [], case_counts(self.plan, self.selected)
        for label, by_target in merge_results(self._parts).tallies.items():
            for target, baseline in self.baselines.items():
                types = frozenset(
                    dtype
                    for dtype, tallies in by_target.get(target, {}).items()
                    if any(tally.verdicts.keys() & {*FAILURES, *DECLINED} for tally in tallies.values())
                )
                cases = [case for case in baseline.passes.of_label(label) if case not in self._marks[target]]
                if types and cases:
                    most = max(counts.get(label, 0), RECHECKS_PAST_THE_BUDGET)
                    rechecks.append(Recheck(target, label, types, tuple(cases[:most])))
        return rechecks

    def _shrinks(self) -> list[Shrink]:
        suspects, workers = self._unexplained(), max(len(self.plan.gateways), 1)
        return [
            Shrink(suspect, min(workers / (len(suspects) - position), 1))
            for position, suspect in enumerate(suspects)
        ]

    def _unexplained(self) -> list[Suspect]:
        return [self._suspects[identity] for identity in self._unlisted() if identity not in self._shrunk]

    def _found_enough(self) -> bool:
        return self.plan.stop_at_first and self._news() > 0

    def _replays(self) -> list[Replay]:
        replays = []
        for target, baseline in self.baselines.items():
            entries = [
                entry
                for entry in baseline.entries.values()
                if entry.case is not None
                and (
                    entry.label in self.selected
                    or (entry.label not in labels() and GRAPH_LABEL in self.selected)
                )
            ]
            starts = range(0, len(entries), _REPLAY_BATCH)
            replays += [Replay(target, tuple(entries[start : start + _REPLAY_BATCH])) for start in starts]
        number, shards = self.plan.shard
        return replays[number - 1 :: shards]

    def _seconds_left(self, share: float) -> float:
        return (self.plan.seconds or math.inf) * share - (time.monotonic() - self._started)

    def _carry_out(self, stage: str, jobs: Sequence[Job], seconds: float) -> None:
        def receive(job: Job, product: Product) -> bool:
            self._absorb(job, product)
            return not (isinstance(job, Search) and self._found_enough())

        if seconds > 0 or stage != "Shrinking":
            self._crew.carry_out(stage, jobs, dataclasses.replace(self._settings, seconds=seconds), receive)

    def _absorb(self, job: Job, product: Product) -> None:
        self._parts.append(product.results)
        self.record.problems += product.problems
        for finding in product.results.findings if isinstance(job, Shrink) else ():
            if (baseline := self.baselines.get(finding.target)) and (
                entry := baseline.find_stray_crash(finding)
            ):
                finding.key, finding.hints = entry.key, []
        # Findings are joined by their causes only at the end, as the baselines list each key.
        for finding in product.results.findings:
            self._causes[finding.target, finding.key] |= dict.fromkeys(finding.causes)
            self._hints[finding.target, finding.key] |= dict.fromkeys(finding.hints)
            finding.causes, finding.hints = [], []
        self.redrawn += product.redrawn
        self.record.planned = [label for label in self.record.planned if label not in product.unclaimed]
        for target, marks in product.marks.items():
            self._marks[target].update(marks)
        if isinstance(job, Shrink):
            for finding in product.results.findings:
                self._shrunk[finding.target, job.suspect.finding.key] = finding.key
        for identity, suspect in product.suspects.items():
            self._labels[identity] += suspect.labels
        _keep_best(self._suspects, product.suspects, _preference)
        _keep_best(self._regressions, product.regressions, lambda regression: regression.rank)


def _keep_best(
    kept: dict[tuple[str, str], _Seen], found: dict[tuple[str, str], _Seen], rank: Callable[[_Seen], Any]
) -> None:
    for identity, seen in found.items():
        if (other := kept.get(identity)) is not None:
            occurrences = seen.finding.occurrences + other.finding.occurrences
            seen = min(seen, other, key=rank)
            seen.finding.occurrences = occurrences
        kept[identity] = seen


def _preference(suspect: Suspect) -> tuple[object, ...]:
    """An operator's own generator shrinks its failures best. The rest makes the order total."""
    origin, (nodes, is_slight, elements) = suspect.origin, suspect.rank
    return nodes, is_slight, origin.label != suspect.finding.label, elements, origin.label, origin.index
