"""The `inspect` and `diff` commands."""

import click

commands: list[click.Command] = []
