"""The `inspect` and `diff` commands."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import click
from rich.console import Console
from rich.filesize import decimal
from rich.table import Column, Table
from rich.text import Text

from modeleditor import diff, load
from modeleditor._files.saving import named_tensors
from modeleditor._graph.graphs import all_graphs, fed_inputs
from modeleditor._graph.specs import dtype_name, spec_of, spec_of_tensor
from modeleditor._model import summary
from modeleditor._terminal import printable

_MODEL = click.Path(exists=True, dir_okay=False, path_type=Path)
_STYLES = {"-": "red", "+": "green", "~": "yellow"}


def _table(console: Console, headers: list[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(*(Column(header, overflow="fold") for header in headers), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    if table.row_count:
        console.print(table, "")


@click.command("inspect")
@click.argument("path", metavar="MODEL", type=_MODEL)
@click.option(
    "--weights", default=10, show_default=True, type=click.IntRange(0), help="How many weights to list."
)
def inspect_command(path: Path, weights: int) -> None:
    """Show a model's inputs, outputs, operators and weight sizes."""
    loaded, console = load(path), Console()
    model = loaded._state.model
    counts = summary.operator_counts(model)
    sizes: Counter[str] = Counter()
    for _, tensor in named_tensors(model):
        sizes[dtype_name(tensor.dtype)] += tensor.nbytes
    facts = {
        "opsets": summary.opsets_text(model),
        "IR version": model.ir_version,
        "producer": f"{model.producer_name or ''} {model.producer_version or ''}".strip(),
        "nodes": counts.total(),
        "functions": len(model.functions),
        "weights": decimal(sizes.total()),
    }
    _table(console, ["Model", ""], [("file", path), *((key, fact) for key, fact in facts.items() if fact)])
    _table(console, ["Metadata", ""], ((key, text[:200]) for key, text in model.metadata_props.items()))
    inputs = [
        (v.name, f"{spec_of(v)}{' (has a default)' if v.is_initializer() else ''}")
        for v in fed_inputs(model.graph)
    ]
    _table(console, ["Input", "Type"], inputs)
    _table(console, ["Output", "Type"], ((value.name, spec_of(value)) for value in model.graph.outputs))
    _table(console, ["Operator", "Nodes"], counts.most_common())
    _table(console, ["Weight type", "Size"], ((name, decimal(size)) for name, size in sizes.most_common()))
    tensors = [item for graph in all_graphs(model.graph) for item in graph.initializers.tensor_items()]
    largest = sorted(tensors, key=lambda item: -item[1].nbytes)[:weights]
    _table(
        console,
        ["Largest weights", "Type", "Size"],
        ((n, spec_of_tensor(t), decimal(t.nbytes)) for n, t in largest),
    )


@click.command("diff")
@click.argument("first", metavar="A", type=_MODEL)
@click.argument("second", metavar="B", type=_MODEL)
def diff_command(first: Path, second: Path) -> None:
    """List what differs between two models. Exits with 1 if anything does."""
    lines = diff(load(first), load(second))
    for line in lines:
        click.secho(printable(line), fg=_STYLES[line[0]])
    if lines:
        raise SystemExit(1)
    click.echo("The models are the same.")
