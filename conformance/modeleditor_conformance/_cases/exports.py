"""A folder of exported cases, and its list of them."""

from __future__ import annotations

import functools
import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import onnx

from .._errors import ConformanceError
from .case import Case
from .case_files import canonical, read_document, reading
from .folders import fed_inputs, read_value
from .trial import Trial

FORMAT, INDEX_FILE = "modeleditor-export", "cases.json"


class Listed(msgspec.Struct, frozen=True):
    folder: Annotated[str, msgspec.Meta(pattern=r"^\w[\w.-]*$")]
    label: str
    index: int
    dtype: str
    opset: int
    features: tuple[str, ...]
    digest: str


def digest_of(trial: Trial) -> str:
    """The same for a case in its folder, and as a baseline stores it."""
    content = [canonical(trial.model), sorted(trial.feeds)]
    digest = hashlib.sha256(repr(content).encode())
    for chunk in trial.chunks():
        digest.update(chunk)
    return digest.hexdigest()[:20]


@dataclass(frozen=True, eq=False)
class Export:
    path: Path
    seed: int
    profile: str
    claims: str
    """The text of the file that the cases were drawn within."""
    cases: dict[tuple[str, int], Listed]

    @functools.cached_property
    def _by_digest(self) -> dict[str, Listed]:
        return {listed.digest: listed for listed in self.cases.values()}

    def folder_of(self, trial: Trial) -> Path | None:
        listed = self._by_digest.get(digest_of(trial))
        return self.path / listed.folder if listed else None

    def was_run(self, listed: Listed) -> bool:
        patterns = ("*.txt", "test_data_set_0/*.txt", "test_data_set_0/actual_*.pb")
        return any(any((self.path / listed.folder).glob(pattern)) for pattern in patterns)

    def case(self, label: str, index: int) -> Case:
        listed = self.cases[label, index]
        folder = self.path / listed.folder
        with reading(folder):
            model, feeds = read_case(folder)
        if digest_of(Trial(model, feeds)) != listed.digest:
            raise ConformanceError(f"the model or the inputs in {folder} have changed since the export")
        return Case(label, model, feeds, None, frozenset(listed.features), listed.dtype, listed.opset)


def read_case(folder: Path) -> tuple[onnx.ModelProto, dict[str, object]]:
    model = onnx.ModelProto.FromString((folder / "model.onnx").read_bytes())
    inputs = enumerate(fed_inputs(model))
    return model, {x.name: read_value(folder / "test_data_set_0" / f"input_{n}.pb", x) for n, x in inputs}


def read_export(path: Path) -> Export:
    if not (path / INDEX_FILE).is_file():
        raise ConformanceError(f"{path} has no {INDEX_FILE}; give the folder that `modeleditor export` wrote")
    stat = (path / INDEX_FILE).stat()
    return _read_export(path, (stat.st_mtime_ns, stat.st_size))


@functools.lru_cache(1)
def _read_export(path: Path, version: object) -> Export:
    document = read_document(path / INDEX_FILE, FORMAT)
    with reading(path / INDEX_FILE):
        cases = {(case.label, case.index): case for case in msgspec.convert(document["cases"], list[Listed])}
        return Export(path, int(document["seed"]), str(document["profile"]), str(document["claims"]), cases)
