"""Hunts the faults of `mutation_faults`, each in a provider of its own."""

from __future__ import annotations

import contextlib
import dataclasses
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path

import click
from mutation_faults import FAULTS, Fault

from modeleditor_conformance._cases.case_files import CASE_FILE
from modeleditor_conformance._findings.examining import Subject, examine
from modeleditor_conformance._findings.findings import read_case
from modeleditor_conformance._running.plan import Plan
from modeleditor_conformance._running.suite import Suite
from modeleditor_conformance._targets import Target, open_target
from modeleditor_reports import Finding

SHARE_TO_FIND = 0.95
MOST_NODES = 2
MOST_ELEMENTS = 16


@dataclass
class Find:
    verdict: str
    nodes: int
    elements: int
    cases: int = 0


def target_with(fault: Fault, name: str) -> str:
    return f"mutation_provider:{'Shaders' if fault.wgsl else 'Interpreter'}[fault={name}]"


def hunt(name: str, sound: Target, seed: int, timeout: float) -> Find | None:
    fault, cases = FAULTS[name], 0
    for label in fault.labels:
        plan = Plan(
            targets=(target_with(fault, name),), patterns=(label,), seed=seed, profile="ci", timeout=timeout
        )
        # If a finding proves not to be the fault's, the search starts again and goes to the end.
        for stop_at_first in (True, False):
            suite = Suite(dataclasses.replace(plan, stop_at_first=stop_at_first))
            suite.run()
            if suite.record.interrupted:
                raise click.Abort
            results = suite.results()
            drawn = sum(coverage.cases for coverage in results.coverage.values())
            if finds := [find for finding in results.findings if (find := confirm(finding, sound))]:
                smallest = min(finds, key=lambda find: (find.nodes, find.elements))
                return dataclasses.replace(smallest, cases=cases + drawn)
            if not results.findings:
                break
        cases += drawn
    return None


def confirm(finding: Finding, sound: Target) -> Find | None:
    if CASE_FILE not in finding.files:
        return None
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, CASE_FILE).write_bytes(finding.files[CASE_FILE])
        trial = read_case(Path(folder))[2]
    control = examine(sound, Subject(trial))
    return None if control.failed else Find(finding.verdict, *control.size)


def run(names: tuple[str, ...], seed: int, timeout: float) -> bool:
    """True if enough were found, with small reproducers."""
    finds = []
    click.echo(f"{'fault':<46}{'kind':<14}{'verdict':<9}{'cases':>6}{'nodes':>6}{'elements':>10}")
    with contextlib.ExitStack() as stack:
        sound: dict[str, Target] = {}
        for name in names:
            spec = target_with(FAULTS[name], "none")
            if spec not in sound:
                sound[spec] = stack.enter_context(open_target(spec))
            row = f"{name:<46}{FAULTS[name].kind:<14}"
            if (find := hunt(name, sound[spec], seed, timeout)) is None:
                click.echo(f"{row}MISSED")
                continue
            finds.append(find)
            counts = f"{find.cases:>6}{find.nodes:>6}{find.elements:>10,}"
            click.echo(f"{row}{find.verdict:<9}{counts}")

    nodes = statistics.median([find.nodes for find in finds] or [0])
    elements = statistics.median([find.elements for find in finds] or [0])
    click.echo(
        f"\nFound {len(finds)} of {len(names)} (at least {SHARE_TO_FIND:.0%} wanted).\n"
        f"Median reproducer: {nodes:g} nodes (at most {MOST_NODES}) "
        f"and {elements:g} elements of inputs and weights (at most {MOST_ELEMENTS})."
    )
    return len(finds) >= SHARE_TO_FIND * len(names) and nodes <= MOST_NODES and elements <= MOST_ELEMENTS
