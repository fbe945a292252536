"""Showing a model in Netron."""

from __future__ import annotations

import logging
import re
import sys
import threading
import uuid
import webbrowser
from typing import Any

import onnx_ir as ir

from modeleditor._files.encoding import Encoder, Place
from modeleditor._files.saving import named_tensors

_LOOPBACK = "127.0.0.1"
_SHOWN_BYTES = 32 * 2**20


def show(model: ir.Model, block: bool | None) -> str:
    try:
        import netron
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            'show() needs Netron: pip install "modeleditor[netron]"', name="netron"
        ) from error
    # Netron puts this path in its page unescaped, and serves every file of its folder: so there is no folder.
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", model.graph.name or "model")[:64]
    path = f"{uuid.uuid4().hex}/{stem}.onnx"
    # Without a handler, Netron would configure the program's logging.
    logging.getLogger().addHandler(placeholder := logging.NullHandler())
    try:
        address = netron.serve(path, bytearray(_outline(model)), address=(_LOOPBACK, 0))
    finally:
        logging.getLogger().removeHandler(placeholder)
    _keep_content_apart(address)
    url = f"http://{_LOOPBACK}:{address[1]}"
    if block is None:
        block = not (hasattr(sys, "ps1") or sys.flags.interactive)  # IPython and its kernels set ps1 too
    print(f"Showing the model at {url}{'; press Ctrl+C to go on' if block else ''}", file=sys.stderr)
    webbrowser.open(url)
    if block:
        netron.wait()
    return url


def _outline(model: ir.Model) -> bytes:
    """The model with every inferred type, and the smallest weights. The others are never read."""
    room = _SHOWN_BYTES
    shown = set()
    for tensor in sorted((tensor for _, tensor in named_tensors(model)), key=lambda tensor: tensor.nbytes):
        if (room := room - tensor.nbytes) >= 0:
            shown.add(id(tensor))

    def place(tensor: ir.TensorProtocol) -> Place | None:
        return None if id(tensor) in shown else Place("too large to show", 0, tensor.nbytes)

    return Encoder(place).model(model).SerializeToString()


def _keep_content_apart(address: tuple[str, int]) -> None:
    """Netron's servers share one handler class, so each would show the model that was served last."""
    thread: Any = next(t for t in threading.enumerate() if getattr(t, "address", None) == address)
    shared = thread.server.RequestHandlerClass
    thread.server.RequestHandlerClass = type(shared.__name__, (shared,), {"content": shared.content})
