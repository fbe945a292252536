"""`modeleditor convert`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._errors import ResultsChanged
from . import options
from .destination import require_harmless, size_on_disk
from .terminal import echo, showing_steps

if TYPE_CHECKING:
    from .._mending.halving.converting import Conversion


@click.command("convert")
@click.argument("model", type=options.FILE)
@click.option("--to", type=click.Choice(["float16", "bfloat16"]), default="float16", show_default=True)
@options.inputs(required=True)
@click.option(
    "--out",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write; not MODEL.",
)
@options.targets(help="Also verify on this target; repeatable.")
@options.tolerance(help="How much of its range an output may be off, as 0.01 or 1%. Default: 1%.")
@options.dims(help="Size a dimension of made-up inputs.")
@options.steps()
@options.input_seed()
@options.timeout(type=click.FloatRange(0, min_open=True), default=600, help="Seconds for each run.")
def command(model: Path, to: str, out: Path, **same: Any) -> None:
    """Convert as much of MODEL to a half type as is safe for inputs like those given, and verify it.

    Exits with 0 if it was written, 1 if no conversion is within the tolerance, and 2 if it could not run.
    """
    from .._mending.halving.converting import convert

    require_harmless(out, model, same["inputs"], may_replace=False)
    try:
        with showing_steps() as progress:
            done = convert(model, to, progress=progress, **same)
    except ResultsChanged as failure:
        echo(f"Verification failed, so {out} was not written: {failure}", err=True)
        raise click.exceptions.Exit(1) from None
    done.model.save(out)
    echo("\n".join(_summary(done, to, size_on_disk(model), size_on_disk(out))))
    echo(f"Wrote {out}")


def _summary(done: Conversion, to: str, before: int, after: int) -> list[str]:
    from modeleditor_reports.internal import percent, plural

    lines = [
        f"Kept in float32: {done.model.node(name).op_type} node {name!r}: {why}"
        for name, why in done.kept.items()
    ]
    lines += (f"Kept in float32: weight {name!r}: {why}" for name, why in done.kept_weights.items())
    lines.append(f"Nodes: {done.converted:,} in {to}, {len(done.kept):,} in float32")
    lines.append(f"Size: {before:,} to {after:,} bytes ({after / before:.2f})")
    errors = ", ".join(
        f"{percent(error)} {'in' if to in where else 'on'} {where}" for where, error in done.errors.items()
    )
    lines.append(f"Error on {plural(done.sets, 'set')} of inputs, of an output's range: {errors}")
    lines += (
        f"NOT checked: output {name!r} is random, or holds no finite number" for name in done.unverified
    )
    return lines + [f"NOT checked: {line}" for line in done.untested]
