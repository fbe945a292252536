"""What a guest is told when something fails."""

from __future__ import annotations

import contextlib
import logging
import traceback
from collections.abc import Iterator
from typing import Literal

from modeleditor.internal import printable

from .. import _errors as errors

Code = Literal[
    "invalid-argument", "invalid-encoding", "runtime-error", "unsupported-operation", "too-large",
    "not-found", "security", "missing-memory",
]  # fmt: skip

LOG = logging.getLogger("modeleditor_runtime.wasi_nn")
LOG.setLevel(logging.WARNING)  # A guest may well expect its failures, so they are shown only on request.
_LONGEST_MESSAGE = 4096
# The first that fits decides. onnxruntime's errors have the same names, so an embedder's sessions fit too.
_CODES: dict[str, Code] = {
    errors.FallbackDisabled.__name__: "runtime-error",
    errors.InvalidProtobuf.__name__: "invalid-encoding",
    errors.InvalidGraph.__name__: "invalid-argument",
    errors.InvalidArgument.__name__: "invalid-argument",
    errors.NoSuchFile.__name__: "not-found",
    errors.OutOfMemory.__name__: "too-large",
    MemoryError.__name__: "too-large",
    NotImplementedError.__name__: "unsupported-operation",
    "NotImplemented": "unsupported-operation",
}


class Failure(Exception):
    def __init__(self, code: Code, message: str) -> None:
        super().__init__(code, message)
        self.code, self.message = code, printable(message[:_LONGEST_MESSAGE], keep="\n")


@contextlib.contextmanager
def as_failures(call: str) -> Iterator[None]:
    """Any other exception would end the guest."""
    try:
        yield
    except Exception as error:
        kinds = {kind.__name__ for kind in type(error).__mro__}
        code = next((code for name, code in _CODES.items() if name in kinds), "runtime-error")
        code, message = error.args if isinstance(error, Failure) else (code, str(error) or repr(error))
        # Their variables hold the guest's tensors, which would outlive their handles until a collection.
        traceback.clear_frames(error.__traceback__)
        LOG.info("%s: %s: %s", call, code, printable(message))
        raise Failure(code, message) from None
