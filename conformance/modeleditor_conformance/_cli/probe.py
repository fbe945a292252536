"""`modeleditor probe`."""

from __future__ import annotations

from pathlib import Path

import click

from . import options
from .terminal import echo


@click.command("probe")
@click.option("--target", required=True, metavar="T")
@options.patterns()
@click.option(
    "--cases",
    type=click.IntRange(1),
    default=40,
    show_default=True,
    help="For each operator, in each of two rounds.",
)
@options.workers()
@options.timeout(help="Seconds for a case. One that hangs gets a tenth.")
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), default="claims.toml", show_default=True
)
def command(
    target: str, patterns: tuple[str, ...], cases: int, workers: int | None, timeout: float, out: Path
) -> None:
    """Try every operator on a target, and write a first draft of its claims file."""
    from modeleditor.internal import atomic_write, require_writable_place
    from modeleditor_reports.internal import plural

    from .._claims.files import claims_text
    from .._errors import ConformanceError
    from .._running.plan import Plan
    from .._running.probing import probe
    from .._targets.catalogue import parse_spec
    from .display import showing_progress

    if out.exists():
        raise ConformanceError(f"{out} exists, and may hold your edits; remove it or choose another --out")
    out.parent.mkdir(parents=True, exist_ok=True)
    require_writable_place(out)
    name = str(parse_spec(target))
    plan = Plan(targets=(name,), patterns=patterns, gateways=options.gateways(workers), timeout=timeout)
    with showing_progress() as progress:
        claims, notes, facts = probe(plan, cases, progress)
    claimed = [of for of in claims.operators.values() if of]
    if not claimed:
        raise ConformanceError(f"{name} ran no case. {next(iter(notes.values()), 'Select operators.')}")
    versions = ", ".join(" ".join(fact) for fact in facts.items() if fact[0] != "device")
    heading = (
        f"What {name} supports, as probed with {versions}.\n"
        "The comments quote its refusals. A limit that it should not have hides a fault: remove it."
    )
    with atomic_write(out) as file:
        file.write(claims_text(claims, heading, notes).encode())
    echo(
        f"{name} runs {len(claimed)} of {plural(len(claims.operators), 'operator')}. Read and correct {out}."
    )
