"""From a target's name to the backend that serves it."""

from __future__ import annotations

import importlib
import re
from importlib import metadata
from typing import NamedTuple

from .._errors import TargetUnavailable
from .backend import Backend

ENTRY_POINT_GROUP = "modeleditor.targets"

# Name -> module in `backends`, class, and the argument that it gets.
BUILT_IN = {
    "cpu": ("runtime", "RuntimeBackend", "cpu"),
    "webgpu": ("runtime", "RuntimeBackend", "webgpu"),
    "webnn": ("runtime", "RuntimeBackend", "webnn"),
    "reference": ("reference", "ReferenceBackend", ""),
    "simplified": ("simplified", "SimplifiedBackend", ""),
    "ort-cpu": ("ort", "OrtBackend", "CPUExecutionProvider"),
    "ort-webgpu": ("ort", "OrtBackend", "WebGpuExecutionProvider"),
    "openvino": ("outside", "OpenVinoBackend", "openvino"),
    "tract": ("outside", "TractBackend", "tract"),
    "opencv": ("outside", "OpenCvBackend", "opencv"),
    "web-wasm": ("web", "WebBackend", "wasm"),
    "web-webgpu": ("web", "WebBackend", "webgpu"),
    "web-webnn": ("web", "WebBackend", "webnn"),
}
_PREFIXES = {"ort": ("ort", "OrtBackend"), "runtime": ("runtime", "RuntimeBackend")}
_NAMING_CODE = {"backend": ("standard", "StandardBackend"), "command": ("outside", "ProgramBackend")}
_SPEC = re.compile(r"\s*(?P<name>command:.*\S|[^\[\]\s]+)\s*(?:\[(?P<options>.*)\]\s*)?", re.DOTALL)


class Spec(NamedTuple):
    name: str
    options: dict[str, str]

    def __str__(self) -> str:
        options = ",".join(f"{key}={value}" for key, value in sorted(self.options.items()))
        return f"{self.name}[{options}]" if options else self.name


def target_names() -> list[str]:
    """The built-in targets, then those that installed packages add."""
    return list(dict.fromkeys([*BUILT_IN, *sorted(metadata.entry_points(group=ENTRY_POINT_GROUP).names)]))


def parse_spec(text: str) -> Spec:
    match = _SPEC.fullmatch(text)
    if not match:
        raise TargetUnavailable(f"cannot read the target {text!r}: write NAME or NAME[option=value,...]")
    options = {}
    for item in filter(str.strip, (match["options"] or "").split(",")):
        key, equals, value = (part.strip() for part in item.partition("="))
        if not key or not equals:
            raise TargetUnavailable(f"option {item.strip()!r} of target {text!r} is not option=value")
        options[key] = value
    name = match["name"]
    if name not in BUILT_IN and ":" not in name and name not in target_names():
        raise TargetUnavailable(
            f"there is no target {name!r}: choose from {', '.join(target_names())}, "
            "ort:<Provider>, runtime:<provider>, backend:<module>, command:<program> or module:callable"
        )
    return Spec(name, options)


def start_backend(spec: Spec) -> Backend:
    prefix, colon, rest = spec.name.partition(":")
    if spec.name in BUILT_IN:
        module, class_name, argument = BUILT_IN[spec.name]
    elif colon and prefix in _PREFIXES | _NAMING_CODE:
        (module, class_name), argument = (_PREFIXES | _NAMING_CODE)[prefix], rest
    else:
        module, class_name = "factory", "backend_for"
        argument = spec.name if colon else metadata.entry_points(group=ENTRY_POINT_GROUP)[spec.name].value
    start = getattr(importlib.import_module(f"{__package__}.backends.{module}"), class_name)
    backend: Backend = start(argument, dict(spec.options))
    return backend


def names_code(text: str) -> bool:
    """Whether a target's spelling chooses a module, a library or a program to run."""
    spec = parse_spec(text)
    is_import = ":" in spec.name and spec.name.partition(":")[0] not in _PREFIXES
    has_path = any(re.search(r"[/\\]", value) for value in spec.options.values())
    return is_import or has_path or "library" in spec.options
