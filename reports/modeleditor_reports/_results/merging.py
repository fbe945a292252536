"""Merging the results of workers and shards."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import replace

from .format import Check, Coverage, Finding, Results
from .joining import join_findings
from .storage import ResultsError

_FACT_SEPARATOR = " | "


def merge_results(parts: Iterable[Results]) -> Results:
    """Add up parts of one run, which stay unchanged. Findings of one target that share a key become one."""
    merged = Results()
    labels: set[str] = set()
    drawn: list[Finding] = []
    checked: list[tuple[Finding, list[Check]]] = []
    done: set[object] = set()
    for part in parts:
        _refuse_repeats(merged, part, done)
        merged.runs += part.runs
        checks = [replace(check) for check in part.checks]
        merged.checks += checks
        labels.update(part.labels)
        for target, facts in part.targets.items():
            _merge_facts(merged.targets.setdefault(target, {}), facts)
        for label, target, dtype, opset, tally in part._rows():
            merged._tally(label, target, dtype, opset).add(tally)
        for label, coverage in part.coverage.items():
            total = merged.coverage.setdefault(label, Coverage())
            total.cases += coverage.cases
            total.unwitnessed += coverage.unwitnessed
            for group, values in coverage.possible.items():
                total.possible[group] = list(dict.fromkeys([*total.possible.get(group, ()), *values]))
            for feature, count in coverage.features.items():
                total.features[feature] = total.features.get(feature, 0) + count
        for finding in part.findings:
            if own := [c for c in checks if (c.target, c.finding) == (finding.target, finding.key)]:
                checked.append((finding, own))
            else:
                drawn.append(finding)
    merged.labels = sorted(labels)
    merged.findings = join_findings(drawn)
    _add_apart(merged.findings, checked)
    merged.findings.sort(key=lambda finding: (finding.target, finding.key))
    return merged


def _add_apart(findings: list[Finding], checked: list[tuple[Finding, list[Check]]]) -> None:
    """A checked model keeps its own finding and reproducer, though another has the same cause."""
    taken = {(finding.target, key) for finding in findings for key in finding.keys}
    for finding, checks in checked:
        keys = itertools.chain([finding.key], (f"{finding.key}#{number}" for number in itertools.count(2)))
        key = next(key for key in keys if (finding.target, key) not in taken)
        taken.add((finding.target, key))
        findings.append(replace(finding, key=key))
        for check in checks:
            check.finding = key


def _refuse_repeats(merged: Results, part: Results, done: set[object]) -> None:
    seen = {run.id for run in merged.runs}
    for run in part.runs:
        if run.id in seen:
            shard = f"shard {run.shard} of " if run.shard else ""
            raise ResultsError(
                f"The results of {shard}the run started {run.started:%Y-%m-%d %H:%M:%S} are given twice, "
                "and would be counted twice. Give either the shards or their merged results."
            )
        if run.shard or run.plan:
            # A whole run may be repeated on another machine, which then says something new.
            plan = run.seed, run.profile, repr(run.plan or sorted(part.targets))
            where = repr((part.targets, run.facts))
            work = (plan, run.shard or where)
            if (plan, where, not run.shard) in done:
                raise ResultsError(
                    f"The run of seed {run.seed} is given both whole and in shards, and would be counted "
                    "twice. Give one of the two."
                )
            if work in done:
                raise ResultsError(
                    f"{f'Shard {run.shard}' if run.shard else 'The run'} of seed {run.seed} was run again at "
                    f"{run.started:%Y-%m-%d %H:%M:%S}, and would be counted twice. Give one of the two."
                )
            done.update([work, (plan, where, bool(run.shard))])


def _merge_facts(merged: dict[str, str], facts: dict[str, str]) -> None:
    """Shards may run on different adapters or versions, and the report must not hide that."""
    for name, value in facts.items():
        values = _FACT_SEPARATOR.join([merged.get(name, value), value]).split(_FACT_SEPARATOR)
        merged[name] = _FACT_SEPARATOR.join(dict.fromkeys(values))
