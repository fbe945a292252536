"""Merging the results of workers and shards."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable
from dataclasses import replace

from .format import Coverage, Finding, Results
from .storage import ResultsError

_FACT_SEPARATOR = " | "


def merge_results(parts: Iterable[Results]) -> Results:
    """Add up parts of one run, which stay unchanged. Findings with one target and key become one."""
    merged = Results()
    labels: set[str] = set()
    findings: dict[tuple[str, str], Finding] = {}
    done: set[object] = set()
    for part in parts:
        _refuse_repeats(merged, part, done)
        merged.runs += part.runs
        part = _with_own_keys(part, findings)
        merged.checks += part.checks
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
            identity = finding.target, finding.key
            findings[identity] = (
                _merge_findings(findings[identity], finding) if identity in findings else finding
            )
    merged.labels = sorted(labels)
    merged.findings = [findings[identity] for identity in sorted(findings)]
    return merged


def _with_own_keys(part: Results, taken: Container[tuple[str, str]]) -> Results:
    """A checked model's finding stays its own, though another model's has the same cause."""
    own = {(finding.target, finding.key) for finding in part.findings}
    keys: dict[tuple[str, str], str] = {}
    for check in part.checks:
        if (identity := (check.target, check.finding)) in taken and identity not in keys:
            numbered = ((check.target, f"{check.finding}#{number}") for number in itertools.count(2))
            own.add(free := next(other for other in numbered if other not in taken and other not in own))
            keys[identity] = free[1]
    return replace(
        part,
        checks=[replace(c, finding=keys.get((c.target, c.finding), c.finding)) for c in part.checks],
        findings=[replace(f, key=keys.get((f.target, f.key), f.key)) for f in part.findings],
    )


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


def _merge_findings(*both: Finding) -> Finding:
    # A fault that still shows on any machine is not fixed.
    open_ones = [finding for finding in both if finding.status != "fixed"] or list(both)
    smallest = min(open_ones, key=_size)
    return replace(
        smallest,
        status="new" if any(finding.status == "new" for finding in both) else smallest.status,
        occurrences=sum(finding.occurrences for finding in open_ones),
    )


def _size(finding: Finding) -> tuple[bool, int, int, str, str]:
    elements = sum(tensor.size for tensor in (*finding.inputs, *finding.graph.initializers))
    return not finding.files, len(finding.graph.nodes), elements, finding.message, finding.script
