"""Wraps a component, so that its lists of bytes go round the wasmtime package's conversion.

That converts a `list<u8>` element by element, at about 1 MB/s, and traps above 2.7 MB.
"""

from __future__ import annotations

import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

import jinja2
import wasmtime
from wasmtime.component import Component

from . import binary
from .components import CROSSING, VERSIONS
from .crossing import CHUNK
from .tensors import MOST_AXES, TYPES

_SELF = '(param "self" (borrow $tensor))'
_GRAPH = "(result (result (own $graph) (error (own $error))))"
_DECLARATIONS: dict[str, Any] = {
    "resources": ["error", "tensor", "graph-execution-context", "graph"],
    "enums": {
        "tensor-type": list(TYPES),
        "graph-encoding": [
            "openvino",
            "onnx",
            "tensorflow",
            "pytorch",
            "tensorflowlite",
            "ggml",
            "autodetect",
        ],
        "execution-target": ["cpu", "gpu", "tpu"],
    },
    "lists": {"tensor-dimensions": "(list u32)", "tensor-data": "(list u8)", "graph-builder": "(list u8)"},
    "functions": {
        "[constructor]tensor": '(param "dimensions" (list u32)) (param "ty" $tensor-type) '
        '(param "data" (list u8)) (result (own $tensor))',
        "[method]tensor.dimensions": f"{_SELF} (result (list u32))",
        "[method]tensor.ty": f"{_SELF} (result $tensor-type)",
        "[method]tensor.data": f"{_SELF} (result (list u8))",
        "[method]graph.init-execution-context": '(param "self" (borrow $graph)) '
        "(result (result (own $graph-execution-context) (error (own $error))))",
        "load": '(param "builder" (list (list u8))) (param "encoding" $graph-encoding) '
        f'(param "target" $execution-target) {_GRAPH}',
        "load-by-name": f'(param "name" string) {_GRAPH}',
    },
    "carried": {"[constructor]tensor", "[method]tensor.data", "load"},
}
_ADAPTED = [f"wasi:nn/{name}@{version}" for name in ("tensor", "graph") for version in VERSIONS]


def load_component(engine: wasmtime.Engine, wasm: bytes) -> Component:
    """Compile a guest, with its imports and exports as they are. Its linker needs a `Host`."""
    try:
        return Component(engine, _wrapped(engine, wasm))
    except (binary.Unusual, wasmtime.WasmtimeError) as error:
        reason = str(error)
    component = Component(engine, wasm)  # An error here is the guest's own.
    warnings.warn(
        f"the guest cannot be wrapped ({reason}), so its bytes cross slowly, and over 2.7 MB in a call trap",
        stacklevel=2,
    )
    return component


def _wrapped(engine: wasmtime.Engine, wasm: bytes) -> bytes:
    if b"wasi:nn/" not in wasm:
        return wasm
    wrapper = binary.Wrapper.importing_as(wasm)
    # It has no code yet, so it compiles at once.
    imported: Any = Component(engine, bytes(wrapper)).type.imports(engine)
    arguments, crossing = dict(wrapper.imports), None
    for interface in filter(imported.__contains__, _ADAPTED):
        names = imported[interface].ty.exports(engine).keys()
        if names & _DECLARATIONS["carried"]:
            adapter = _adapter(names)
            crossing = crossing or wrapper.import_instance(
                CROSSING.encode(), next(binary.sections(adapter))[1]
            )
            inner = arguments[interface.encode()]
            arguments[interface.encode()] = wrapper.instantiate(
                adapter, {b"bytes": crossing, b"inner": inner}
            )
    guest = wrapper.instantiate(wasm, arguments)
    for name, sort in binary.exports_of(wasm):
        wrapper.export_from(guest, name, sort)
    return bytes(wrapper)


def _adapter(names: Collection[str]) -> bytes:
    """Its first section is the type of the host's side."""
    template = jinja2.Template(Path(__file__).with_name("adapter.wat").read_text("utf-8"))
    text = template.render(_DECLARATIONS, names=names, chunk=CHUNK, heap=2 * CHUNK, most_axes=MOST_AXES)
    return bytes(wasmtime.wat2wasm(text))
