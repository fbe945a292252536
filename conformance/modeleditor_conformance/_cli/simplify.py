"""`modeleditor simplify`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._errors import ResultsChanged
from . import options
from .destination import require_harmless
from .terminal import echo

if TYPE_CHECKING:
    from .._mending.simplifying import Simplification

_FREE = re.compile(r"(.+):\s*(-?\d+)\s*=(.*\S.*)", re.DOTALL)


def _parse_free(
    context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]
) -> dict[tuple[str, int], str]:
    free = {}
    for text in texts:
        if not (match := _FREE.fullmatch(text)):
            raise click.BadParameter(f"{text!r} is not of the form INPUT:AXIS=NAME")
        free[match[1], int(match[2])] = match[3].strip()
    return free


def _parse_renames(
    context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]
) -> dict[str, str]:
    renames = {}
    for text in texts:
        old, _, new = (part.strip() for part in text.rpartition("="))
        if not old or not new:
            raise click.BadParameter(f"{text!r} is not of the form OLD=NEW")
        renames[old] = new
    return renames


@click.command("simplify")
@click.argument("model", type=options.FILE)
@click.option(
    "--out",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write; it may be MODEL.",
)
@options.dims(help="Fix a dimension. Repeatable.")
@click.option(
    "--free",
    multiple=True,
    callback=_parse_free,
    metavar="INPUT:AXIS=NAME",
    help="Let an axis take any size. Repeatable.",
)
@click.option(
    "--rename-dim",
    "rename_dims",
    multiple=True,
    callback=_parse_renames,
    metavar="OLD=NEW",
    help="Rename a dimension. Repeatable.",
)
@click.option(
    "--outputs", multiple=True, metavar="NAME,...", help="Keep only these values, which may be inner ones."
)
@click.option("--opset", type=click.IntRange(1), help="Convert to this opset.")
@click.option("--plain", is_flag=True, help="Write onnxruntime's own operators out as standard ones.")
@click.option("--skip", multiple=True, metavar="RULE", help="Leave a rule out. Repeatable.")
@click.option(
    "--verify/--no-verify", default=True, help="Compare the result with the original (the default)."
)
@options.inputs()
@options.input_seed()
def command(model: Path, out: Path, **same: Any) -> None:
    """Simplify MODEL, verify that it computes the same, and write it as standard ONNX.

    Exits with 0 if it was written, 1 if it failed verification, and 2 if the command could not run.
    """
    from modeleditor.internal import files_named_by

    from .._mending.simplifying import simplify

    def size_of(path: Path, data: set[Path]) -> int:
        return sum(file.stat().st_size for file in (path, *data) if file.is_file())

    require_harmless(out, model, same["inputs"], may_replace=True)
    bytes_before = size_of(model, files_named_by(model))
    try:
        done = simplify(model, **same)
    except ResultsChanged as failure:
        echo(f"Verification failed, so {out} was not written: {failure}", err=True)
        raise click.exceptions.Exit(1) from None
    done.model.save(out)
    echo(_table(done, bytes_before, size_of(out, files_named_by(out))))
    for line in done.confirmed:
        echo(f"{'Verified' if done.verified else 'Checked'}: {line}")
    for line in done.unverified:
        echo(f"NOT checked: {line}")
    echo(f"Wrote {out}")


def _table(done: Simplification, bytes_before: int, bytes_after: int) -> str:
    before, after = done.before, done.after
    changed = sorted(name for name in before | after if before[name] != after[name])
    rows = [(name, before[name], after[name]) for name in changed]
    rows += [("Nodes", before.total(), after.total()), ("Bytes", bytes_before, bytes_after)]
    width = max(len(name) for name, _, _ in rows)
    lines = [f"{name:{width}}{old:>16,}{new:>16,}" for name, old, new in rows]
    return "\n".join([f"{'':{width}}{'before':>16}{'after':>16}", *lines])
