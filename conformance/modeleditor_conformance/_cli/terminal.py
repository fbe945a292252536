"""Printing what holds a model's names or a target's words."""

from __future__ import annotations

import click


def as_text(text: str) -> str:
    from modeleditor.internal import printable  # `--help` need not wait for the editor

    return printable(text, keep="\n")


def echo(text: str, *, err: bool = False) -> None:
    click.echo(as_text(text), err=err)
