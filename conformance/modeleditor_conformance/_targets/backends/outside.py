"""The targets that `engines` drives, each with its own words for what it does not support."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

from onnx import ModelProto

from ..._cases.trial import Feeds, Variation
from ..._errors import TargetUnavailable
from ..backend import THREADS_VARIABLE, Backend, Refusal, Script
from . import engines

_DECLINED = r"unsupported|not (yet |currently |be )?(support|implement)|n't support|unimplemented"
_OPENVINO_WRAPPING = re.compile(
    r"Exception from \S+:|Check 'false' failed at \S+:|FrontEnd API failed with \w+:|Model wasn't fully.*"
    r"|-- \S+ with a message:|Summary:|-- Conversion is failed for.*|While validating (ONNX )?node '.*':"
    r"|END: node: .*CALLBACK HAS THROWN:"
)


class _Engine(Backend):
    load: Callable[..., Any]
    declined = re.compile(_DECLINED, re.IGNORECASE)

    def __init__(self, argument: str, options: dict[str, str]) -> None:
        super().__init__(argument, options)
        self.keywords: dict[str, Any] = {}
        try:
            self.start()
        except ImportError as error:
            raise TargetUnavailable(f"{error}; install modeleditor's `{argument}` extra") from None

    def start(self) -> None:
        if self.options:
            raise TargetUnavailable("it takes no options")

    def open(self, model: ModelProto, variation: Variation, folder: Path) -> Any:
        return type(self).load(model, folder, **self.keywords)

    def run(self, session: Any, feeds: Feeds, variation: Variation) -> list[Any]:
        return list(session(feeds))

    def classify(self, error: Exception) -> Refusal:
        return "unsupported" if self.declined.search(self.wording(error)) else super().classify(error)

    def script(self, model: ModelProto, variation: Variation) -> Script:
        load = type(self).load
        keywords = f", **{self.keywords!r}" if self.keywords else ""
        return Script(
            imports=["import pathlib", "import tempfile"],
            setup=["folder = tempfile.TemporaryDirectory()"],
            opening=[f"session = {load.__name__}(model, pathlib.Path(folder.name){keywords})"],
            run="session({feeds})",
            helpers=[*engines.NEEDS[load], load],
        )


class OpenVinoBackend(_Engine):
    """`device` names one, and the other options are its properties."""

    load = engines.load_in_openvino
    declined = re.compile(rf"{_DECLINED}|No conversion rule found|only support|supports? only", re.IGNORECASE)

    def start(self) -> None:
        self._core, self.keywords = engines.import_openvino().Core(), dict(self.options)
        self._device = self.options.get("device", "CPU")
        if self._device == "CPU" and THREADS_VARIABLE in os.environ:
            # Workers that each pin a thread would all choose the first core.
            threads = {"INFERENCE_NUM_THREADS": os.environ[THREADS_VARIABLE], "ENABLE_CPU_PINNING": "NO"}
            self.keywords = threads | self.keywords
        self._core.set_property(self._device, {k: v for k, v in self.options.items() if k != "device"})

    def describe(self) -> dict[str, str]:
        device = self._core.get_property(self._device, "FULL_DEVICE_NAME").strip()
        return {"openvino": metadata.version("openvino"), "device": device}

    def wording(self, error: Exception) -> str:
        """The cause alone, with the name of the file that raised it as a word."""
        text = _OPENVINO_WRAPPING.sub("", str(error))
        text = re.sub(r"Check '(.*)' failed at \S*?(\w+)\.\w+:\d+:", r"in \2, '\1' fails:", text)
        return " ".join(text.split()) or " ".join(str(error).split())


class TractBackend(_Engine):
    load = engines.load_in_tract
    declined = re.compile(
        rf"{_DECLINED}|only support|supports? only|can not be (made a TypedOp|typed)|is not a number|Unknown"
        r"|input is variable|Expects? (constant|concrete|all inputs to be const)|without a determined fact"
        r"|Mask (must|cannot) be|square of symbols|Invalid axis geometry|needs at least|Can't translate",
        re.IGNORECASE,
    )

    def start(self) -> None:
        super().start()
        os.environ["RUST_BACKTRACE"] = "0"  # Resolving one takes longer than a hundred cases.
        import tract

        self._version = tract.version()

    def describe(self) -> dict[str, str]:
        return {"tract": self._version}

    def wording(self, error: Exception) -> str:
        """The root of the chain of causes goes first, as the rest only says where it happened."""
        chain = re.split(r"\n+Caused by:\n|\n +\d+: ", str(error))
        return "\n".join(re.sub(r"^\s*(\d+: )?", "", link) for link in chain[::-1]).strip()


class OpenCvBackend(_Engine):
    load = engines.load_in_opencv
    # It states the types that a layer takes as assertions.
    declined = re.compile(
        rf"{_DECLINED}|Can't create layer|cannot be loaded by the DNN engine|only .*support|supports? only"
        r"|(== ?|\(|'s )CV_(\d|Bool)",
        re.IGNORECASE,
    )

    def start(self) -> None:
        super().start()
        import cv2

        cv2.setNumThreads(int(os.environ.get(THREADS_VARIABLE, -1)))
        self._version = cv2.__version__

    def describe(self) -> dict[str, str]:
        return {"opencv": self._version}

    def wording(self, error: Exception) -> str:
        """On one line, and with the file's name as a word, so that like assertions stay apart."""
        text = re.sub(r"OpenCV\(\S+\) \S*?(\w*)\.\w+:-?\d+: error: ", r"in \1: ", str(error))
        text = re.sub(r"in function '[^'\n]*?(\w+)\([^\n]*'", r"in \1", text)
        return " ".join(text.replace("\n>", " ").split())


class ProgramBackend(_Engine):
    """`command:PROGRAM ARGUMENTS`, which is started for each run."""

    load = engines.run_program

    def start(self) -> None:
        super().start()
        words = shlex.split(self.argument, posix=os.name != "nt")
        if not words or not shutil.which(words[0]):
            raise TargetUnavailable(
                f"{''.join(words[:1])!r} is no program on PATH, nor an executable file from {Path.cwd()}"
            )
        self.keywords = {"command": words}

    def describe(self) -> dict[str, str]:
        return {"command": self.argument}

    def applicable(self, model: ModelProto, variation: Variation) -> Variation:
        return super().applicable(model, variation).without("warmup", "neighbour")

    def classify(self, error: Exception) -> Refusal:
        return verdict_of_note(error)

    def wording(self, error: Exception) -> str:
        return str(error)


def verdict_of_note(error: Exception) -> Refusal:
    notes: dict[type, Refusal] = {
        NotImplementedError: "unsupported",
        ChildProcessError: "crash",
        TimeoutError: "timeout",
    }
    return notes.get(type(error), "error")
