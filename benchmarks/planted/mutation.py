"""Plants faults, one at a time, and counts how many the conformance suite finds.

Written faults are mistakes that runtimes really make. Drawn faults are mechanical slips in our own source.
Each gets the `ci` profile's own cases, but only of labels that can reach it and only until the first find,
so the count is a lower bound. A find counts only if its case passes without the fault.
"""

from __future__ import annotations

import click
import mutation_drawn
import mutation_written
from mutation_faults import FAULTS


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(FAULTS)), metavar="[FAULT]...")
@click.option("--only", type=click.Choice(["written", "drawn"]), help="Plant one sort of fault.")
@click.option("--count", default=200, type=click.IntRange(1), show_default=True, help="Drawn faults.")
@click.option("--seed", default=0, show_default=True)
@click.option("--timeout", default=10.0, show_default=True, help="Seconds for a case.")
def main(names: tuple[str, ...], only: str | None, count: int, seed: int, timeout: float) -> None:
    met = []
    if only != "drawn":
        met.append(mutation_written.run(names or tuple(FAULTS), seed, timeout))
    if only != "written" and not names:
        met.append(mutation_drawn.run(count, seed, timeout))
    raise SystemExit(int(not all(met)))


if __name__ == "__main__":
    main()
