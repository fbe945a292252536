from __future__ import annotations

import os
from pathlib import Path

from ._format import Results
from ._storage import write_results


def render_report(results: Results, out: str | os.PathLike[str]) -> Path:
    write_results(results, Path(out, "results.json"))
    return Path(out, "index.html")
