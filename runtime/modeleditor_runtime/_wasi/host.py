"""`Host`: wasi-nn for one guest."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import wasmtime
import wasmtime.component

from .._errors import NoSuchFile
from .._interface.lineup import ProviderRequest
from . import components, modules
from .graphs import Service, SessionFactory
from .holdings import Holdings, Limits
from .recording import Recorder

StrPath = str | os.PathLike[str]


class Host:
    def __init__(
        self,
        *,
        models: Mapping[str, StrPath] | None = None,
        provider: ProviderRequest | None = None,
        session_factory: SessionFactory | None = None,
        fallback: bool = True,
        record: StrPath | None = None,
        limits: Limits | None = None,
    ) -> None:
        """Sessions come from `session_factory(model, target)`, where the model is bytes or a path, and the
        target is "cpu", "gpu" or "tpu". Without one they run on `provider`, else on MODELEDITOR_PROVIDER,
        else where the guest asks. `models` are those of `load-by-name`.
        """
        paths = {name: Path(path).absolute() for name, path in (models or {}).items()}
        for name, path in paths.items():
            if not path.is_file():
                raise NoSuchFile(f"model {name!r}: there is no file {path}")
        recorder = None if record is None else Recorder(Path(record).absolute())
        self._holdings = Holdings(limits or Limits())
        self._service = Service(self._holdings, paths, provider, session_factory, fallback, recorder)

    def add_to_linker(self, linker: wasmtime.Linker | wasmtime.component.Linker) -> None:
        """Define `wasi_ephemeral_nn` for a core module, or each version of `wasi:nn` for a component."""
        if isinstance(linker, wasmtime.Linker):
            modules.define(linker, self._service)
        else:
            components.define(linker, self._service)

    @property
    def handles(self) -> int:
        """How many the guest holds."""
        return len(self._holdings)

    @property
    def memory(self) -> int:
        """How many bytes of tensors and models the guest holds."""
        return self._holdings.bytes

    def close(self) -> None:
        """Free what the guest still holds. Closing its store does not."""
        self._service.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
