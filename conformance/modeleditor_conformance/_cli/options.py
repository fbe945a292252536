"""Options that several commands have. Each command adds what differs, such as the help."""

import os
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import Any

import click

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)
_MOST_WORKERS_BY_DEFAULT = 8
_UP_TO_A_DAY = click.FloatRange(0, 86400, min_open=True)


def _parse_dims(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, int]:
    dims: dict[str, int] = {}
    for text in texts:
        name, _, size = text.rpartition("=")
        if not name.strip() or not size.strip().isdecimal():
            raise click.BadParameter(f"{text!r} is not of the form name=N")
        if dims.setdefault(name.strip(), int(size)) != int(size):
            raise click.BadParameter(f"{name.strip()!r} is given two sizes")
    return dims


def _parse_share(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    number, percent, _ = text.partition("%")
    try:
        return float(number) / (100 if percent else 1)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a share such as 0.01 or 1%") from None


def _parse_list(
    context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]
) -> tuple[str, ...]:
    return tuple(part.strip() for text in texts for part in text.split(",") if part.strip())


def _together(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda function: reduce(lambda inner, option: option(inner), reversed(options), function)


def gateways(workers: int | None, remotes: tuple[str, ...] = ()) -> tuple[str, ...]:
    if workers is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        workers = 0 if remotes else min(cores, _MOST_WORKERS_BY_DEFAULT)
    return () if workers == 1 and not remotes else (*remotes, *["popen"] * workers)


workers = partial(
    click.option,
    "--workers",
    type=click.IntRange(1),
    help="Local workers. Default: one for each core, up to 8.",
)
patterns = partial(
    click.option,
    "--op",
    "patterns",
    multiple=True,
    callback=_parse_list,
    metavar="OP",
    help="Such as Conv, 'Reduce*' or graph. Repeatable.",
)
drawing = _together(
    patterns(),
    click.option(
        "--seed", type=click.IntRange(0, 2**53), help="Default: 0, and a random one for a deep run."
    ),
    click.option("--profile", type=click.Choice(["quick", "ci", "deep"]), default="quick", show_default=True),
    click.option(
        "--cases", type=click.IntRange(1), help="The total number of cases, in place of the profile's."
    ),
    click.option(
        "--claims",
        type=click.Path(exists=True, path_type=Path),
        help="What the targets support: a TOML file, or a folder with TARGET.toml for each.",
    ),
    click.option(
        "--without",
        multiple=True,
        callback=_parse_list,
        metavar="NAME",
        help="A variation or feature to switch off, such as fed or empty_tensors. Repeatable.",
    ),
)
baselines = _together(
    click.option(
        "--baseline", type=click.Path(path_type=Path), metavar="DIR", help="The folder of known findings."
    ),
    click.option("--update-baseline", is_flag=True, help="Add the new findings to it, and drop the fixed."),
)
targets = partial(click.option, "--target", "targets", multiple=True, metavar="T")
timeout = partial(click.option, "--timeout", type=_UP_TO_A_DAY, default=30, show_default=True)
out = partial(click.option, "--out", type=_FOLDER, show_default=True, help="Where the report goes.")
inputs = partial(
    click.option,
    "--inputs",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    help="A .npz file, or a folder of them or of ONNX's test data. Repeatable. What is lacking is made up.",
)
tolerance = partial(click.option, "--tolerance", callback=_parse_share, metavar="SHARE")
steps = partial(
    click.option,
    "--steps",
    type=click.IntRange(0, 4096),
    default=3,
    show_default=True,
    help="Tokens that a language model decodes after each set of inputs.",
)
dims = partial(click.option, "--dim", "dims", multiple=True, callback=_parse_dims, metavar="NAME=N")
input_seed = partial(
    click.option, "--seed", type=click.IntRange(0), default=0, show_default=True, help="For made-up inputs."
)
