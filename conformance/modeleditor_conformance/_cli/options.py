"""Options that several commands have. Each command adds what differs, such as the help."""

from functools import partial
from pathlib import Path

import click

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)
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
