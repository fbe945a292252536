"""The `web-wasm`, `web-webgpu` and `web-webnn` targets."""

from __future__ import annotations

import contextlib
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto

from modeleditor_runtime import ProviderUnavailable
from modeleditor_runtime.internal import (
    CHROME_OR_EDGE,
    CHROMIUM,
    WEBNN_FLAGS,
    Page,
    PageCrash,
    WebError,
    find_browser,
)

from ...._cases.trial import Feeds, Variation
from ...._cases.variants import movable_weights
from ...._errors import TargetUnavailable
from ...backend import Backend, Placement, Refusal, Script, probe_model
from .. import ort, recipes
from . import standalone, tensors
from .installation import PINNED_VERSION, prepare

_BUNDLES = {"wasm": "ort.wasm.min.mjs", "js": "ort.all.min.mjs", "native": "ort.webgpu.min.mjs"}
_OPTIONS = {"wasm": [], "webgpu": ["build", "adapter"], "webnn": ["device_type"]}
_OPTIMIZATION_LEVELS = {"all": "all", "basic": "basic", "none": "disabled"}
_WEIGHTS_FILE = "weights.bin"

_BUILD_FOLDER = re.compile(r"/\S+/(?=onnxruntime/(?:core|contrib_ops)/)")
_ALL_PLACED = re.compile(r"All nodes placed on \[(\w+)\]")
_SOME_PLACED = re.compile(r"Node\(s\) placed on \[(\w+)\]")
_PLACED_NODE = re.compile(r"AssignedToAnEp\]\s+(\w+) \((.*)\)(?:\x1b\[m)?\s*$", re.DOTALL)
# Status 9 is NOT_IMPLEMENTED. The others say that no provider has a kernel, and that the adapter lacks f16.
_DECLINED = re.compile(
    r"ERROR_CODE: 9,|Provider type for \w+ node .* is not set|'f16' type used without 'f16' extension"
    f"|{ort._DECLINED.pattern}",
    re.IGNORECASE,
)


@dataclass
class _Session:
    model: ModelProto
    variation: Variation
    ids: dict[Any, int] = field(default_factory=dict)
    """The page's sessions: one, or for WebNN one for each set of input shapes."""
    log: list[str] | None = None


def browser_flags(webgpu: bool, software: bool) -> list[str]:
    flags = ["--disable-quic"]
    if not webgpu:
        return [*flags, "--disable-gpu"]
    # On a software adapter, the watchdog would take a long shader for a hung GPU.
    flags += ["--enable-unsafe-webgpu", "--disable-gpu-watchdog"]
    if software:
        flags.append("--use-webgpu-adapter=swiftshader")
    elif sys.platform == "linux":
        flags += ["--enable-features=Vulkan", "--use-angle=vulkan", "--disable-vulkan-surface"]
    return flags


class WebBackend(Backend):
    """`argument` is the execution provider: wasm, webgpu or webnn."""

    def __init__(self, argument: str, options: dict[str, str]) -> None:
        super().__init__(argument, options)
        self.webgpu, self.webnn = argument == "webgpu", argument == "webnn"
        self.arithmetic = "wgsl" if self.webgpu else "ieee"
        known = ["version", "dist", *_OPTIONS[argument]]
        if unknown := sorted(options.keys() - known):
            raise TargetUnavailable(f"there is no option {unknown[0]!r}: choose from {', '.join(known)}")
        self.build = "wasm" if argument == "wasm" else self._choice("build", "js", "native")
        self.device_type = self._choice("device_type", "cpu", "gpu", "npu") if self.webnn else None
        software = self._choice("adapter", "auto", "software") == "software"
        self.flags = list(WEBNN_FLAGS) if self.webnn else browser_flags(self.webgpu, software)
        try:
            scripts = prepare(options.get("version", PINNED_VERSION), options.get("dist"))
            if not (scripts / _BUNDLES[self.build]).is_file():
                raise TargetUnavailable(f"{scripts} lacks onnxruntime-web's {_BUNDLES[self.build]}")
            browser = find_browser((*CHROME_OR_EDGE, *CHROMIUM)) if self.webnn else find_browser()
            self.page = Page(
                browser, self.flags, [*scripts.iterdir(), Path(__file__).with_name("harness.mjs")]
            )
        except ProviderUnavailable as error:
            raise TargetUnavailable(str(error)) from None
        try:
            self._load()
        except (WebError, PageCrash) as error:
            self.page.close()
            raise TargetUnavailable(f"onnxruntime-web could not start {argument}: {error}") from None

    def _choice(self, option: str, *values: str) -> str:
        if (value := self.options.get(option, values[0])) not in values:
            raise TargetUnavailable(f"{option} must be {' or '.join(values)}, not {value!r}")
        return value

    def _load(self) -> None:
        self.page.load()
        request = {"bundle": _BUNDLES[self.build], "webgpu": self.webgpu, "deviceType": self.device_type}
        self.facts, _ = self.page.call("start", request)
        self._in_doubt = False
        # While one session lives, the provider keeps its device and its compiled shaders.
        model = probe_model()
        self._probe = self.open(model, Variation(), Path())
        self._session_id(self._probe, {"x": np.ones(1, np.float32)})
        if any(node.fell_back for node in self.placement(self._probe, model, Variation())):
            raise WebError("it runs even Relu on the CPU, or does not log where nodes run")

    def is_usable(self) -> bool:
        """Some errors leave onnxruntime-web failing every later run. The next case is not to blame."""
        if self._in_doubt:
            with contextlib.suppress(WebError, PageCrash):
                self.run(self._probe, {"x": np.ones(1, np.float32)}, Variation())
                self._in_doubt = False
        return not self._in_doubt

    def describe(self) -> dict[str, str]:
        return {
            **self.facts,
            "build": _BUNDLES[self.build],
            "browser": f"Chromium {self.page.browser_version}",
        }

    def applicable(self, model: ModelProto, variation: Variation) -> Variation:
        variation = variation.without("cpu_nodes", "reload", "location", "context")
        mountable = variation.storage == "mounted" and movable_weights(model)
        return variation if mountable or variation.storage == "fed" else variation.without("storage")

    def _session_options(self, variation: Variation) -> dict[str, Any]:
        level = _OPTIMIZATION_LEVELS[variation.optimization]
        provider = {"name": "webnn", "deviceType": self.device_type} if self.webnn else self.argument
        return {"executionProviders": [provider], "graphOptimizationLevel": level}

    def open(self, model: ModelProto, variation: Variation, folder: Path) -> _Session:
        tensors.require_passable_values(model)
        session = _Session(model, variation)
        if not self.webnn:
            self._session_id(session, {})
        return session

    def _session_id(self, session: _Session, feeds: Feeds) -> int:
        """The WebNN provider leaves nearly every node to the CPU unless the sizes are fixed."""
        key = self.webnn and tuple(np.shape(value) for value in feeds.values())
        if key not in session.ids:
            model = standalone.with_sizes_of(session.model, feeds) if self.webnn else session.model
            opened = self._open(model, session.variation)
            session.ids[key], session.log = opened["id"], opened["log"]
        return session.ids[key]

    def _open(self, model: ModelProto, variation: Variation) -> Any:
        weights = b""
        if variation.storage == "mounted":
            model, weights = recipes.take_out_weights(model, movable_weights(model))
        serialized = model.SerializeToString()
        request = {
            "options": self._session_options(variation) | {"logSeverityLevel": 3 * (self.build == "wasm")},
            "modelSize": len(serialized),
            "weightsFile": _WEIGHTS_FILE if weights else None,
        }
        return self.page.call("open", request, [serialized, weights])[0]

    def run(self, session: _Session, feeds: Feeds, variation: Variation) -> list[Any]:
        if any(tensor.name in feeds for tensor in session.model.graph.initializer):
            raise NotImplementedError("onnxruntime-web takes an input's default for a constant")
        inputs, payload = tensors.encode(feeds)
        request = {"id": self._session_id(session, feeds), "inputs": inputs}
        try:
            return tensors.decode(*self.page.call("run", request, payload))
        except WebError:
            self._in_doubt = True
            raise

    def placement(self, session: _Session, model: ModelProto, variation: Variation) -> list[Placement]:
        if self.build == "wasm":
            return [Placement(node.name, node.op_type, ort._CPU) for node in model.graph.node]
        return [] if session.log is None else read_placement(session.log, model)

    def classify(self, error: Exception) -> Refusal:
        if isinstance(error, PageCrash):
            return "crash"
        if isinstance(error, WebError) and _DECLINED.search(str(error)):
            return "unsupported"
        return super().classify(error)

    def wording(self, error: Exception) -> str:
        return _BUILD_FOLDER.sub("", super().wording(error))

    def close(self, session: _Session) -> None:
        for number in session.ids.values():
            self.page.call("close", {"id": number})

    def shut_down(self) -> None:
        self.page.close()

    def script(self, model: ModelProto, variation: Variation) -> Script:
        version, bundle = self.facts["onnxruntime-web"], _BUNDLES[self.build]
        script = Script(
            setup=[f"page = start_browser({version!r}, {bundle!r}, {self.flags!r})"],
            opening=[],
            run="run_in_browser(session, {feeds})",
            helpers=[standalone.start_browser, standalone.open_in_browser, standalone.run_in_browser],
        )
        arguments = f"page, model, {self._session_options(variation)!r}"
        if variation.storage == "mounted":
            script.helpers.append(recipes.take_out_weights)
            script.opening.append(f"model, weights = take_out_weights(model, {movable_weights(model)!r})")
            arguments += ", weights"
        if self.webnn:
            script.helpers.append(standalone.with_sizes_of)
            arguments = arguments.replace("model", "with_sizes_of(model, feeds)", 1)
            script.opening.append(f"def session(feeds, model=model): return open_in_browser({arguments})")
            script.run = "run_in_browser(session({feeds}), {feeds})"
        else:
            script.opening.append(f"session = open_in_browser({arguments})")
        return script


def read_placement(log: list[str], model: ModelProto) -> list[Placement]:
    """Where nodes ran, from the verbose log of a session. What it does not vouch for fell back."""
    placed: list[tuple[str, str, str]] = []
    provider = ""
    for line in log:
        if node := _PLACED_NODE.search(line):
            placed.append((node[2], node[1], provider))
        elif some := _SOME_PLACED.search(line):
            provider = some[1]
        elif everything := _ALL_PLACED.search(line):
            provider = everything[1]
            placed += [
                (node.name, node.op_type, provider) for node in model.graph.node if node.op_type != "Constant"
            ]
    if not any("Node placements" in line for line in log):
        return [Placement("", "the model", "an unknown provider", "no placement was logged", fell_back=True)]
    expected_on_cpu = ort._shape_arithmetic(model)
    return [
        Placement(name, op_type, provider, fell_back=provider == ort._CPU and name not in expected_on_cpu)
        for name, op_type, provider in placed
        if not op_type.startswith("Memcpy")
    ]
