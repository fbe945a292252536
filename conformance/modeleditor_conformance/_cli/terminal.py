"""Printing what holds a model's names or a target's words."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

import click


def as_text(text: str) -> str:
    from modeleditor.internal import printable  # `--help` need not wait for the editor

    return printable(text, keep="\n")


def echo(text: str, *, err: bool = False) -> None:
    click.echo(as_text(text), err=err)


@contextlib.contextmanager
def showing_steps() -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal, beside the step that was last told."""
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("loading") as status:
        yield lambda step: status.update(Text(as_text(step)))
