"""`modeleditor wasm`."""

from __future__ import annotations

import importlib.util
import logging
import os
import signal
import warnings
from pathlib import Path
from typing import Any

import click

from .._errors import Fail

_TRAPPED = 134  # as for an abort, and in wasmtime's own command


def _folders(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    return _unique([(guest or host, host) for host, _, guest in (text.partition("::") for text in given)])


def _pairs(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    for text in given:
        if "=" not in text[1:]:
            raise click.BadParameter(f"write {option.metavar}, not {text!r}")
    return _unique([(name, value) for name, _, value in (text.partition("=") for text in given)])


def _unique(pairs: list[tuple[str, str]]) -> dict[str, str]:
    names = [name for name, _ in pairs]
    for name in names:
        if names.count(name) > 1:
            raise click.BadParameter(f"{name!r} is given twice")
    return dict(pairs)


_FOLDERS: Any = {"multiple": True, "metavar": "HOST::GUEST", "callback": _folders}


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Only whole words are ours. click would find `-d` in a guest's `-id`, and so grant a folder."""
        options = {
            name: param for param in self.params if isinstance(param, click.Option) for name in param.opts
        }
        ours, theirs, words = list[str](), list[str](), iter(args)
        for word in words:
            if word == "--":
                theirs += words
            elif word in options:
                value = [] if options[word].is_flag else [next(words, None)]
                if None in value:
                    raise click.BadOptionUsage(word, f"Option {word!r} requires an argument.", ctx)
                ours += [word, *map(str, value)]
            elif (word.startswith("--") and word.partition("=")[0] in options) or (
                word in ctx.help_option_names and not theirs
            ):
                ours.append(word)
            else:
                theirs.append(word)
        return super().parse_args(ctx, [*ours, "--", *theirs])


@click.command("wasm", cls=_Command)
@click.argument("guest", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
@click.option("--dir", "-d", "folders", help="A folder that the guest may read and write.", **_FOLDERS)
@click.option("--read-only", help="A folder that the guest may only read.", **_FOLDERS)
@click.option("--env", multiple=True, metavar="NAME=VALUE", callback=_pairs, help="A variable for the guest.")
@click.option("--model", multiple=True, metavar="NAME=PATH", callback=_pairs, help="One for load-by-name.")
@click.option("--provider", help="Default: MODELEDITOR_PROVIDER, else the guest's execution target.")
@click.option(
    "--no-fallback", is_flag=True, help="Fail a load that would use the CPU in the provider's place."
)
@click.option(
    "--record",
    type=click.Path(file_okay=False, path_type=Path),
    help="Save the guest's models and inputs there, for `modeleditor check`.",
)
@click.option(
    "--max-memory", type=click.IntRange(1), default=4096, show_default=True, help="MiB of tensors and models."
)
@click.option("--show-errors", is_flag=True, help="Print why each failed call of wasi-nn failed.")
def wasm(
    guest: Path,
    args: tuple[str, ...],
    folders: dict[str, str],
    read_only: dict[str, str],
    env: dict[str, str],
    model: dict[str, str],
    provider: str | None,
    no_fallback: bool,
    record: Path | None,
    max_memory: int,
    show_errors: bool,
) -> None:
    """Run GUEST, a WebAssembly command that uses wasi-nn. What follows `--` is the guest's alone.

    Exits with the guest's status, with 134 if it traps, and with 2 if it cannot be started.
    """
    if not importlib.util.find_spec("wasmtime"):
        raise Fail("wasmtime is not installed: pip install wasmtime, or install the `wasm` extra")
    import wasmtime

    from .failures import LOG
    from .holdings import Limits
    from .host import Host
    from .running import run

    if show_errors:
        LOG.setLevel(logging.INFO)
    # The shell does not expand a tilde that follows other text.
    models = {name: os.path.expanduser(path) for name, path in model.items()}  # noqa: PTH111
    limits = Limits(memory=max_memory << 20)
    with (
        warnings.catch_warnings(),
        Host(
            models=models, provider=provider, fallback=not no_fallback, record=record, limits=limits
        ) as host,
    ):
        warnings.showwarning = lambda message, *_: click.echo(f"modeleditor: {message}", err=True)
        # Python's handlers would have to wait until the guest next calls the host.
        for number in signal.Signals:
            if callable(signal.getsignal(number)):
                signal.signal(number, signal.SIG_DFL)
        try:
            status = run(guest, args, host=host, folders=folders, read_only=read_only, environment=env)
        except (wasmtime.Trap, wasmtime.WasmtimeError) as trap:
            click.echo(f"modeleditor: {guest} trapped: {Fail(trap)}", err=True)
            status = _TRAPPED
    raise click.exceptions.Exit(status)
