"""What keeps results from settling the question, and what is only worth a remark."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from .._results.format import FAILURES, JUDGED, Check, Results
from .wording import file_name, first_line, plural, some, words

_MOST_NAMED = 5


def cautions(results: Results) -> list[str]:
    found = [*_about_runs(results), *_about_shards(results), *_about_targets(results)]
    found += [
        f"{file_name(check.model)} earned no pass on {check.target}: {words(check.verdict)}."
        for check in results.checks
        if not (check.verdict == "pass" or check.failed or _partly_fell_back(check))
    ]
    # A run with more shards than batches leaves some with nothing to do.
    is_idle = results.is_one_shard and not any(run.planned for run in results.runs)
    return found if found or results.tallies or results.checks or is_idle else ["No case was run."]


def remarks(results: Results) -> list[str]:
    found = [
        f"Part of {file_name(check.model)} fell back from {check.target}, and says nothing of it."
        for check in results.checks
        if _partly_fell_back(check)
    ]
    cases = sum(coverage.cases for coverage in results.coverage.values())
    if skipped := sum(run.skipped for run in results.runs):
        found.append(f"The budget ended the search after {cases:,} of {plural(cases + skipped, 'case')}.")
    if unwitnessed := sum(coverage.unwitnessed for coverage in results.coverage.values()):
        found.append(
            f"{unwitnessed:,} of {plural(cases, 'case')} had no witness beside the runtime's kernels."
        )
    return found


def _partly_fell_back(check: Check) -> bool:
    return check.verdict == "fell_back" and any(node.provider and not node.fell_back for node in check.nodes)


def _about_runs(results: Results) -> Iterator[str]:
    if any(run.interrupted for run in results.runs):
        yield "The run was interrupted. These are its results so far."
    elif unreached := sorted(
        {label for run in results.runs for label in run.planned} - results.tallies.keys()
    ):
        yield f"The run ended before it had any case of {some(unreached)}."
    problems = [problem for run in results.runs for problem in run.problems]
    for problem in problems[:_MOST_NAMED]:
        gist = problem.strip().rpartition("\n")[2] if problem.startswith("Traceback") else problem
        yield f"The suite could not do its work: {first_line(gist)}"
    if len(problems) > _MOST_NAMED:
        yield f"results.json lists all {len(problems):,} such problems."
    disputed = {label for label, *_, tally in results._rows() if tally.verdicts.get("disputed")}
    if disputed:
        yield f"The oracle's opinions differ on {some(sorted(disputed))}, which is a fault of the suite."


def _about_shards(results: Results) -> Iterator[str]:
    runs: dict[tuple[int, int | None, str, str], set[int]] = defaultdict(set)
    for run in () if results.is_one_shard else results.runs:
        if match := re.fullmatch(r"(\d{1,9})/(\d{1,9})", run.shard):
            runs[int(match[2]), run.seed, run.profile, repr(sorted(run.plan.items()))].add(int(match[1]))
    missing = [(len(held), count, seed) for (count, seed, *_), held in runs.items() if len(held) < count]
    for held, count, seed in missing:
        which = f" of a run at seed {seed}" if len(runs) > 1 else ""
        yield f"These results hold only {held} of {count} shards{which}."
    if len(missing) > 1:
        yield "A run's shards have the same seed, profile, targets, operators, cases, baseline and release."


def _about_targets(results: Results) -> Iterator[str]:
    totals, checked = results.totals(), {check.target for check in results.checks}
    described = {
        finding.target
        for finding in results.findings
        if finding.status != "fixed" and any(seen.verdict in FAILURES for seen in finding.sightings)
    }
    judged = {target: sum(counts[verdict] for verdict in JUDGED) for target, counts in totals.items()}
    for target, counts in totals.items():
        if (failed := sum(counts[verdict] for verdict in FAILURES)) and target not in described:
            yield f"{target} failed {plural(failed, 'case')} that no finding describes."
        # What a target computes may all be in other shards.
        is_excused = results.is_one_shard and (any(judged.values()) or not results.tallies)
        if not (judged[target] or target in checked or is_excused):
            verdicts = ", ".join(f"{count:,} {words(verdict)}" for verdict, count in counts.items() if count)
            yield f"No case passed or failed on {target}: {verdicts or 'no case was drawn'}."
