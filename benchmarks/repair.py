"""Counts the faults that `repair` gets round: onnxruntime's in the baselines, and the planted ones.

A fault counts as repaired only if its case fails on the target, and the repaired model, run in the same
circumstances, gives the original's results within the original's bounds. Every other entry is a miss.
A planted fault's case is the first of the `ci` profile that shows it, as drawn and not shrunk.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import click

from modeleditor_conformance import NotRepairable, ResultsChanged, Target, open_target, repair
from modeleditor_conformance._cases.case_files import decode_trial
from modeleditor_conformance._cases.trial import Trial
from modeleditor_conformance._findings.baselines import Baseline
from modeleditor_conformance._findings.examining import OracleFailure, Subject, examine
from modeleditor_conformance._generators.drawing import Origin, draw
from modeleditor_conformance._oracle import judge
from modeleditor_conformance._running.profiles import PROFILES

HERE = Path(__file__).parent
SHARE_TO_REPAIR = 0.8
MOST_CIRCUMSTANTIAL = 5


def miss(target: Target, trial: Trial | None) -> tuple[str, str]:
    """Why the fault was not repaired, or else how it was."""
    if trial is None:
        return "no case shows it", ""
    subject = Subject(trial)
    if not examine(target, subject).failed:
        return "its case passes here", ""
    try:
        done = repair(trial.model, target, inputs=trial.feeds)
    except (NotRepairable, ResultsChanged) as refusal:
        return " ".join(str(refusal).split()), ""
    except Exception as error:
        return f"could not run: {error!r}", ""
    outcome = target.attempt(dataclasses.replace(trial, model=done.model.to_proto()))
    is_run = outcome.outputs is not None and outcome.verdict in (None, "fell_back")
    if is_run and judge(subject.expectation, outcome.outputs, arithmetic=target.arithmetic).worst_ratio <= 1:
        how = "; ".join(dict.fromkeys(" > ".join(change.forms) for change in done.changes))
        return "", how + " (partly on the CPU)" * bool(done.left)
    if done.changes:
        return f"still fails: {outcome.message or 'wrong'}", ""
    needs = ", ".join([*trial.variation.changes(), *["earlier models"] * bool(trial.earlier)])
    return f"check does not see it{f', as it needs {needs}' if needs else ''}", ""


def baseline_faults(words: tuple[str, ...], timeout: float) -> Iterator[tuple[str, Target, Trial | None]]:
    for name in ("ort-cpu", "ort-webgpu"):
        entries = Baseline.read(HERE.parent / "conformance" / "baselines", name).entries
        with open_target(name, timeout=timeout) as target:
            for key, entry in entries.items():
                if is_chosen(f"{name} {key}", words):
                    yield f"{name} {key}", target, entry.case and decode_trial(entry.case)


def planted_faults(words: tuple[str, ...], timeout: float) -> Iterator[tuple[str, Target, Trial | None]]:
    """Those of a single operator. The others need several nodes, and are drawn from whole graphs."""
    planted = str(HERE / "planted")
    sys.path.insert(0, planted)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [planted, os.environ.get("PYTHONPATH")]))
    from mutation_faults import FAULTS
    from mutation_written import target_with

    for name, fault in FAULTS.items():
        if fault.labels == fault.operators and is_chosen(name, words):
            with open_target(target_with(fault, name), timeout=timeout) as target:
                trial = first_failure(target, fault.labels)
                target.stop()
                yield name, target, trial


def first_failure(target: Target, labels: tuple[str, ...]) -> Trial | None:
    """One that shows in a plain run, or else one that needs other circumstances."""
    profile, circumstantial = PROFILES["ci"], []
    for label in labels:
        large = profile.large * profile.most // profile.cases
        for index in range(profile.most):
            trial = draw(Origin(0, label, index, large > 0, profile.network_period)).trial
            subject = Subject(trial)
            large -= subject.is_large
            with contextlib.suppress(OracleFailure):
                if examine(target, subject).failed:
                    target.stop()
                    if examine(target, Subject(plain := Trial(trial.model, trial.feeds))).failed:
                        return plain
                    circumstantial.append(trial)
            if len(circumstantial) == MOST_CIRCUMSTANTIAL:
                return circumstantial[0]
    return next(iter(circumstantial), None)


def is_chosen(name: str, words: tuple[str, ...]) -> bool:
    return not words or any(word in name for word in words)


@click.command(help=__doc__)
@click.argument("words", nargs=-1, metavar="[PART OF A FAULT'S NAME]...")
@click.option("--only", type=click.Choice(["baselines", "planted"]), help="Count one sort of fault.")
@click.option("--timeout", default=10.0, show_default=True, help="Seconds for a run.")
def main(words: tuple[str, ...], only: str | None, timeout: float) -> None:
    os.environ.setdefault("GALLIVM_PERF", "nopt")  # as when the faults were found
    met = []
    for sort, faults in (("baselines", baseline_faults), ("planted", planted_faults)):
        if only not in (None, sort):
            continue
        repaired = total = 0
        for name, target, trial in faults(words, timeout):
            started = time.monotonic()
            reason, how = miss(target, trial)
            repaired, total = repaired + (not reason), total + 1
            result = f"MISSED: {reason[:400]}" if reason else how
            click.echo(f"{name:<64}{time.monotonic() - started:>6.1f} s  {result}")
        click.echo(f"Repaired {repaired} of {total} in {sort} (at least {SHARE_TO_REPAIR:.0%} wanted).\n")
        met.append(repaired >= SHARE_TO_REPAIR * total)
    raise SystemExit(int(not all(met)))


if __name__ == "__main__":
    main()
