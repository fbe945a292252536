"""Carries out a plan: replay the baselines, search, shrink what is new, and gather it all."""

from __future__ import annotations

import dataclasses
import itertools
import math
import platform
import time
from collections.abc import Callable, Sequence
from importlib import metadata

from modeleditor_reports import Results, Run, merge_results

from .._baselines import Baseline
from .._errors import ConformanceError
from .._generators import labels
from .._targets.catalogue import parse_spec
from .jobs import Bench, Job, Product, Replay, Search, Settings, Shrink, Suspect, carry_out
from .plan import GRAPH_LABEL, PROFILES, Plan, searches, select_labels

Progress = Callable[[str, int, int, int], None]  # stage, done, total, findings that no baseline lists

_REPLAY_BATCH = 20
_SEARCH_SHARE = 0.85
_UNSHRUNK = {"not shrunk": "the run ended first"}


class Suite:
    """After `run`, however it ended, `results` has all that was done."""

    def __init__(self, plan: Plan, progress: Progress = lambda *state: None) -> None:
        self.plan = plan
        self.targets = tuple(dict.fromkeys(str(parse_spec(target)) for target in plan.targets))
        self.selected = select_labels(plan.patterns)
        self.problems: list[str] = []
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
            facts={name: metadata.version(name) for name in ("modeleditor", "onnx", "numpy")}
            | {"python": platform.python_version(), "platform": platform.platform()},
        )
        self._progress = progress
        self._parts: list[Results] = []
        self._suspects: dict[tuple[str, str], Suspect] = {}
        self._shrunk: dict[tuple[str, str], str] = {}
        self._renamed: dict[str, dict[str, str]] = {target: {} for target in self.targets}
        self._bench: Bench | None = None
        self._unavailable = ""
        self._started = time.monotonic()

    def run(self) -> None:
        """Raises `ConformanceError` if a target or the workers cannot be used. Ctrl-C just ends the run."""
        try:
            for round_number in itertools.count():
                jobs = searches(self.plan, self.selected, round_number)
                replays = self._replays() if round_number == 0 else []
                self._carry_out("Testing", [*replays, *jobs], self._seconds_left(_SEARCH_SHARE))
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
            if self._bench:
                self._bench.close()

    def results(self) -> Results:
        # A suspect whose cause has a proper case already adds only its count.
        rough = [
            dataclasses.replace(
                suspect.finding,
                key=self._shrunk.get(identity, identity[1]),
                variation=suspect.finding.variation | (_UNSHRUNK if self._note(*identity) is None else {}),
            )
            for identity, suspect in self._suspects.items()
        ]
        head = Results(runs=[self.record], targets={target: {} for target in self.targets}, labels=labels())
        merged = merge_results([head, *self._parts])
        findings = {(finding.target, finding.key): finding for finding in merged.findings}
        counts = dict.fromkeys(findings, 0)
        for finding in rough:
            identity = finding.target, finding.key
            counts[identity] = counts.get(identity, 0) + finding.occurrences
            if identity not in findings:
                findings[identity] = finding
        merged.findings = []
        for identity, finding in sorted(findings.items()):
            finding = dataclasses.replace(finding, occurrences=max(counts[identity], 1))
            if finding.status == "fixed" and counts[identity]:
                finding = next(f for f in rough if (f.target, f.key) == identity)
            if finding.status == "new" and (note := self._note(*identity)) is not None:
                finding = dataclasses.replace(finding, status="known", note=note)
            merged.findings.append(finding)
        return merged

    def update_baselines(self, results: Results) -> None:
        for target, baseline in self.baselines.items():
            findings = (finding for finding in results.findings if finding.target == target)
            baseline.update(findings, self._renamed[target], results.targets[target])

    def _note(self, target: str, key: str) -> str | None:
        """The baseline's note on a finding, or None if it does not list that."""
        entries = self.baselines[target].entries if self.baselines else {}
        key = next((old for old, new in self._renamed[target].items() if new == key), key)
        return entries[key].note if key in entries else None

    def _shrinks(self) -> list[Shrink]:
        suspects, workers = self._unexplained(), max(len(self.plan.gateways), 1)
        return [
            Shrink(suspect, min(workers / (len(suspects) - position), 1))
            for position, suspect in enumerate(suspects)
        ]

    def _unexplained(self) -> list[Suspect]:
        return [
            suspect
            for identity, suspect in sorted(self._suspects.items())
            if identity not in self._shrunk and self._note(*identity) is None
        ]

    def _found_enough(self) -> bool:
        return self.plan.stop_at_first and any(self._note(*identity) is None for identity in self._suspects)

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
        if not jobs or (seconds <= 0 and isinstance(jobs[0], Shrink)):
            return
        known = frozenset(
            (target, key) for target, baseline in self.baselines.items() for key in baseline.entries
        )
        effort = PROFILES[self.plan.profile].effort
        settings = Settings(
            self.targets, self.plan.timeout, effort, seconds, known if self.plan.stop_at_first else None
        )
        done, total = 0, sum(map(_units, jobs))

        def receive(job: Job, product: Product) -> bool:
            nonlocal done
            self._absorb(job, product)
            done += _units(job)
            self._progress(
                stage, done, total, sum(self._note(*identity) is None for identity in self._suspects)
            )
            return not self._unavailable and not (isinstance(job, Search) and self._found_enough())

        self._progress(stage, 0, total, len(self._unexplained()))
        if self.plan.gateways:
            from .distribution import distribute

            distribute(jobs, settings, self.plan.gateways[: len(jobs)], receive)
        else:
            self._carry_out_here(jobs, settings, receive)
        if self._unavailable:
            raise ConformanceError(self._unavailable)

    def _carry_out_here(
        self, jobs: Sequence[Job], settings: Settings, receive: Callable[[Job, Product], bool]
    ) -> None:
        from threadpoolctl import threadpool_limits

        self._bench = self._bench or Bench(settings)
        self._bench.begin(settings)
        with threadpool_limits(1):
            for job in jobs:
                product = Product()
                try:
                    carry_out(job, self._bench, product)
                finally:
                    go_on = receive(job, product)
                if not go_on:
                    return

    def _absorb(self, job: Job, product: Product) -> None:
        self._parts.append(product.results)
        self.problems += product.problems
        self._unavailable = self._unavailable or product.unavailable
        for target, old, new in product.renamed:
            if isinstance(job, Shrink):
                self._shrunk[target, old] = new
            else:
                self._renamed[target][old] = new
        for suspect in product.suspects:
            identity = suspect.finding.target, suspect.finding.key
            if (other := self._suspects.get(identity)) is not None:
                occurrences = suspect.finding.occurrences + other.finding.occurrences
                suspect = min(suspect, other, key=_preference)
                suspect.finding.occurrences = occurrences
            self._suspects[identity] = suspect


def _preference(suspect: Suspect) -> tuple[object, ...]:
    """An operator's own generator shrinks its failures best. The rest makes the order total."""
    origin = suspect.origin
    return suspect.size[0], origin.label != suspect.finding.label, suspect.size[1], origin.label, origin.index


def _units(job: Job) -> int:
    if isinstance(job, Search):
        return len(job.indices)
    return len(job.entries) if isinstance(job, Replay) else 1
