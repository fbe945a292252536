"""Plants slips drawn from a seed in a copy of the runtime, and runs `modeleditor conformance` on each."""

from __future__ import annotations

import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import click
import psutil
from mutation_corpus import Corpus, record
from mutation_sources import AREAS, Mutant, mutants
from mutation_written import confirm

from modeleditor_conformance._generators import labels
from modeleditor_conformance._running.plan import Plan, case_counts
from modeleditor_conformance._targets import open_target
from modeleditor_reports import read_results

SHARE_TO_FIND = 0.97
PROVIDERS = {"shared": "cpu", "passes": "cpu", "wgsl": "webgpu"}
TURNS = ("shared", "wgsl", "shared", "passes", "wgsl")
MOST_REPLAYS = {"cpu": 300, "webgpu": 40}
MOST_LABELS = 10
REPLAY_SECONDS, HUNT_SECONDS = 60, 900


@dataclass
class Fate:
    area: str
    mutant: Mutant
    change: str = ""
    """How a result of the corpus changed: "value", "error" or "crash". Empty if none did."""
    label: str = ""
    """That of the case whose result changed."""
    verdict: str = ""
    """That of the find. Empty if it survived."""


def _run(arguments: list[str], planted: Path, seconds: float) -> tuple[int | None, str]:
    path = os.pathsep.join([str(planted), os.environ.get("PYTHONPATH", "")])
    with psutil.Popen(
        [sys.executable, *arguments],
        cwd=planted,
        env=os.environ | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as process:
        try:
            output = process.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            for member in [process, *process.children(recursive=True)]:
                member.kill()
            return None, process.communicate()[0]
        return process.returncode, output


def _try(area: str, mutant: Mutant, corpus: Corpus, seed: int, timeout: float) -> Fate:
    fate, provider, cases = Fate(area, mutant), PROVIDERS[area], corpus.cases_for(mutant)
    if not cases:
        return fate
    sample = random.Random(seed).sample(cases, min(len(cases), MOST_REPLAYS[provider]))
    with tempfile.TemporaryDirectory() as folder:
        planted = Path(folder)
        mutant.plant(planted)
        script = str(Path(__file__).with_name("mutation_corpus.py"))
        # With no output the runtime did not even start, which nobody could overlook.
        if lines := _run([script, provider, *map(str, sample)], planted, REPLAY_SECONDS)[1].splitlines():
            changed, fate.change = json.loads(lines[-1])
        if fate.change:
            fate.label = corpus.labels[Path(changed)]
            commonest = Counter(corpus.labels[case] for case in cases).most_common(MOST_LABELS)
            likely = dict.fromkeys([fate.label, *dict(commonest)])
            hunts = (_hunt(planted, provider, label, seed, timeout) for label in likely if label in labels())
            fate.verdict = next(filter(None, hunts), "")
    return fate


def _hunt(planted: Path, provider: str, label: str, seed: int, timeout: float) -> str:
    """Run the cases that a whole `ci` run has for this label."""
    cases, out = case_counts(Plan(targets=(), profile="ci"), labels())[label], planted / "report"
    options = {"target": provider, "op": label, "profile": "ci", "cases": cases, "seed": seed}
    options |= {"timeout": timeout, "workers": 1, "out": out}
    command = ["-m", "modeleditor_conformance", "conformance", "--fail-fast"]
    command += [f"--{name}={value}" for name, value in options.items()]
    if _run(command, planted, HUNT_SECONDS)[0] != 1:
        return ""
    with open_target(provider) as sound:
        finds = (confirm(finding, sound) for finding in read_results(out / "results.json").findings)
        return next((find.verdict for find in finds if find), "")


def _drawn(seed: int) -> Iterator[tuple[str, Mutant]]:
    shuffled = {area: mutants(area) for area in AREAS}
    for candidates in shuffled.values():
        random.Random(seed).shuffle(candidates)
    while any(shuffled.values()):
        yield from ((area, shuffled[area].pop()) for area in TURNS if shuffled[area])


def run(count: int, seed: int, timeout: float) -> bool:
    """Plant until `count` slips have changed a result. True if enough of them were found."""
    fates: list[Fate] = []
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor() as recorders:
            providers = sorted({*PROVIDERS.values()})
            corpora = {name: recorders.submit(record, name, seed + 1, Path(folder)) for name in providers}

        def attempt(drawn: tuple[str, Mutant]) -> Fate:
            return _try(*drawn, corpora[PROVIDERS[drawn[0]]].result(), seed, timeout)

        drawn = _drawn(seed)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            while batch := list(itertools.islice(drawn, count - sum(bool(fate.change) for fate in fates))):
                for fate in pool.map(attempt, batch):
                    fates.append(fate)
                    if fate.change:
                        click.echo(
                            f"{fate.change:<7}{fate.verdict or 'SURVIVED':<10}{fate.mutant} ({fate.label})"
                        )

    click.echo(f"\n{'area':<8}{'planted':>8}{'changed a result':>18}{'a value':>9}{'found':>7}")
    for area in (*AREAS, "all"):
        own = [fate for fate in fates if area in (fate.area, "all")]
        changes, found = Counter(fate.change for fate in own), sum(bool(fate.verdict) for fate in own)
        changed = len(own) - changes[""]
        click.echo(f"{area:<8}{len(own):>8}{changed:>18}{changes['value']:>9}{found:>7}")
    click.echo(f"Found {found / changed:.1%} (at least {SHARE_TO_FIND:.0%} wanted).")
    return found >= SHARE_TO_FIND * changed
