"""`modeleditor repair`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._errors import NotRepairable, ResultsChanged
from . import options
from .destination import require_harmless
from .terminal import echo, showing_steps

if TYPE_CHECKING:
    from .._mending.repairing.repairing import Change


@click.command("repair")
@click.argument("model", type=options.FILE)
@options.targets(required=True, help="The target to be right on; repeatable.")
@click.option(
    "--out",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write; not MODEL.",
)
@options.inputs()
@options.dims(help="Size a dimension of made-up inputs.")
@options.tolerance(help="How much of its range an output may be off, as 0.01 or 1%. Default: 1%.")
@options.steps()
@options.input_seed()
@options.timeout(type=click.FloatRange(0, min_open=True), default=600, help="Seconds for each run.")
def command(model: Path, targets: tuple[str, ...], out: Path, **same: Any) -> None:
    """Rewrite the nodes of MODEL that a target gets wrong, and widen those whose type is too narrow.

    Exits with 0 if the model was written, 1 if nothing helps, and 2 if the command could not run.
    """
    from .._mending.repairing.repairing import repair

    require_harmless(out, model, same["inputs"], may_replace=False)
    try:
        with showing_steps() as progress:
            done = repair(model, targets, progress=progress, **same)
    except (NotRepairable, ResultsChanged) as failure:
        echo(f"Not repaired, so {out} was not written: {failure}", err=True)
        raise click.exceptions.Exit(1) from None
    done.model.save(out)
    for line in _summary(done.changes):
        echo(line)
    where = " and ".join(dict.fromkeys(targets))
    echo(
        f"The result is right on {where}"
        if done.changes
        else f"Already right on {where}; nothing was changed"
    )
    for heading, lines in (
        ("Caution", done.cautions),
        ("Still falls back", done.left),
        ("Verified", done.confirmed),
        ("NOT checked", done.unverified),
    ):
        for line in lines:
            echo(f"{heading}: {line}")
    echo(f"Wrote {out}")


def _summary(changes: list[Change]) -> list[str]:
    from .._mending.repairing.repairing import some_nodes

    alike: dict[tuple[str, str, str], list[str]] = {}
    for change in changes:
        alike.setdefault((change.op_type, change.fault, change.description), []).append(change.node)
    return [
        f"Changed {some_nodes(op_type, names)} ({fault}): {how}"
        for (op_type, fault, how), names in alike.items()
    ]
