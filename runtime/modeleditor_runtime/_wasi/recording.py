"""Saves a guest's models and inputs as ONNX's test data, which `modeleditor check` takes."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import shutil
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx

import modeleditor

MOST_SETS = 100


class Recording:
    """One model's folder."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._sets = folder, 0

    def add(self, feeds: Mapping[str, np.ndarray]) -> None:
        """`feeds` are in the order of the model's inputs."""
        self._sets += 1
        if self._sets == MOST_SETS + 1:
            warnings.warn(
                f"{self._folder} has the first {MOST_SETS} sets of inputs, and takes no more", stacklevel=1
            )
        if self._sets <= MOST_SETS and feeds:
            with _whole(self._folder / f"test_data_set_{self._sets - 1}") as folder:
                for position, (name, array) in enumerate(feeds.items()):
                    onnx.save_tensor(
                        onnx.numpy_helper.from_array(array, name), folder / f"input_{position}.pb"
                    )


class Recorder:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._recordings: dict[object, Recording] = {}

    def of(self, model: bytes | Path) -> Recording | None:
        """A model that is loaded twice is saved once. What an earlier run left is kept."""
        key = hashlib.sha256(model).digest() if isinstance(model, bytes) else model
        if key not in self._recordings:
            names = (self._folder / f"model_{number}" for number in itertools.count())
            with _whole(free := next(path for path in names if not path.exists())) as folder:
                if isinstance(model, bytes):
                    (folder / "model.onnx").write_bytes(model)
                else:
                    modeleditor.load(model).save(folder / "model.onnx")
                self._recordings[key] = Recording(free)
        return self._recordings.get(key)


@contextlib.contextmanager
def _whole(folder: Path) -> Iterator[Path]:
    """It appears complete or not at all. A full disk is no failure of the guest's."""
    scratch = folder.with_name(f".{folder.name}")
    try:
        scratch.mkdir(exist_ok=True)
        yield scratch
        scratch.rename(folder)
    except OSError as error:
        shutil.rmtree(scratch, ignore_errors=True)
        warnings.warn(f"{folder} was not recorded: {error}", stacklevel=1)
