"""Where a command may write the model that it has made."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from .._errors import ConformanceError


def require_harmless(out: Path, model: Path, inputs: Sequence[Path], *, may_replace: bool) -> None:
    """Saving to `out` must spare the inputs, the model's weights and, unless `may_replace`, the model."""
    from modeleditor.internal import files_named_by, real_place, require_writable_place

    from .._check.feeding.input_files import files_of

    def is_among(path: Path, files: set[Path]) -> bool:
        if real_place(path) in {*files, *(file.resolve() for file in files)}:
            return True
        return path.exists() and any(file.exists() and file.samefile(path) for file in files)

    require_writable_place(out)
    data, given, beside = files_named_by(model), files_of(inputs), out.with_name(f"{out.name}.data")
    for written in (out, beside):
        if is_among(written, given):
            raise ConformanceError(f"{written} holds inputs, and would be overwritten; choose another --out")
    if is_among(out, data):
        raise ConformanceError(f"{out} holds the weights of {model}; choose another --out")
    if is_among(out, {model}):
        if may_replace:
            return
        raise ConformanceError(f"{out} is the model itself, which is never changed; choose another --out")
    if is_among(beside, {model, *data}):
        raise ConformanceError(
            f"{beside} belongs to {model}, and would take the weights; choose another --out"
        )


def size_on_disk(model: Path) -> int:
    from modeleditor.internal import files_named_by

    return sum(file.stat().st_size for file in (model, *files_named_by(model)) if file.is_file())
