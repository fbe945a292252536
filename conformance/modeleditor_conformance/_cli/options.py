"""Options that several commands have. Each command adds what differs, such as the help."""

from functools import partial
from pathlib import Path

import click

_FOLDER = click.Path(file_okay=False, path_type=Path)
_UP_TO_A_DAY = click.FloatRange(0, 86400, min_open=True)

targets = partial(click.option, "--target", "targets", multiple=True, metavar="T")
timeout = partial(click.option, "--timeout", type=_UP_TO_A_DAY, default=30, show_default=True)
out = partial(click.option, "--out", type=_FOLDER, show_default=True, help="Where the report goes.")
