"""Orders a placed graph into as few runs on one provider as its dependencies allow."""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from .._interface.lineup import Lineup
from .._interface.provider import Provider


class Task(NamedTuple):
    provider: Provider | None
    """None for a node that is a step by itself."""
    is_arithmetic: bool
    """Shape arithmetic joins any run whose provider takes it."""
    needs: Sequence[int]
    """The positions of the earlier tasks whose results it reads."""


class Run(NamedTuple):
    provider: Provider | None
    positions: list[int]


def schedule(tasks: Sequence[Task], providers: Lineup) -> list[Run]:
    computing = {task.provider for task in tasks if not task.is_arithmetic}
    starts = [provider for provider in providers if provider in computing] or [providers.preferred]
    readers: list[list[int]] = [[] for _ in tasks]
    for position, task in enumerate(tasks):
        for needed in task.needs:
            readers[needed].append(position)
    runs = min(
        (_soonest(tasks, readers, start, providers) for start in starts),
        key=lambda runs: (sum(run.provider is not providers.host for run in runs), len(runs)),
    )
    return _in_file_order(runs, readers)


def _soonest(
    tasks: Sequence[Task], readers: list[list[int]], start: Provider, providers: Lineup
) -> list[Run]:
    """Each run takes all that its provider can do by then."""
    missing = [len(task.needs) for task in tasks]
    ready: defaultdict[Provider | None, list[int]] = defaultdict(list)
    arithmetic: list[int] = []
    done: set[int] = set()
    runs: list[Run] = []

    def release(position: int) -> None:
        task = tasks[position]
        (arithmetic if task.is_arithmetic else ready[task.provider]).append(position)

    def finish(position: int) -> int:
        done.add(position)
        for reader in readers[position]:
            missing[reader] -= 1
            if not missing[reader]:
                release(reader)
        return position

    def drain(provider: Provider) -> None:
        takes_shapes = provider is providers.host or provider.evaluates_shapes or provider.fixed_shapes
        positions = []
        while waiting := ready[provider] or (takes_shapes and arithmetic):
            positions.append(finish(waiting.pop()))
        if positions:
            runs.append(Run(provider, positions))

    for position in range(len(tasks)):
        if not missing[position]:
            release(position)
    drain(start)
    for position, task in enumerate(tasks):
        if task.is_arithmetic:
            continue
        # All before it is done, so it can lack only shape arithmetic, which the host takes if no other does.
        for provider in (task.provider or start, providers.host, task.provider):
            if provider is not None and position not in done and (task.provider or missing[position]):
                drain(provider)
        if position not in done:
            runs.append(Run(None, [finish(position)]))
    for provider in (start, providers.host):
        drain(provider)
    return runs


def _in_file_order(runs: list[Run], readers: list[list[int]]) -> list[Run]:
    """Move each task back among its neighbours in the file, as what is computed early is held for longer."""
    index_of = {position: index for index, run in enumerate(runs) for position in run.positions}
    reached = list(itertools.accumulate((index_of[position] for position in range(len(readers))), max))
    indices = defaultdict(list)
    for index, run in enumerate(runs):
        indices[run.provider].append(index)
    ordered = [Run(run.provider, []) for run in runs]
    for position in reversed(range(len(readers))):
        if provider := runs[index_of[position]].provider:
            latest = min([reached[position] + 1, *(index_of[reader] for reader in readers[position])])
            index_of[position] = indices[provider][bisect.bisect(indices[provider], latest) - 1]
        ordered[index_of[position]].positions.append(position)
    return [Run(run.provider, run.positions[::-1]) for run in ordered if run.positions]
